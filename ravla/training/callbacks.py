"""What ravla adds to a Trainer: progress, and resume points that hold no pickle."""

import logging
from collections import deque
from collections.abc import Generator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.plugins.io import CheckpointIO
from torch import Tensor

from ravla.core.errors import CheckpointError
from ravla.core.progress import track
from ravla.core.tensors import read_tensors, write_tensors

SMOOTHING = 25  # batches whose mean loss is shown
log = logging.getLogger(__name__)


class Progress(Callback):
    """Tells `ravla.core.progress` of each batch and of the loss."""

    def __init__(self, name: str) -> None:
        self._name, self._losses = name, deque[float](maxlen=SMOOTHING)
        self._batches: Generator[int] | None = None

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        left = (trainer.max_steps - trainer.global_step) * trainer.accumulate_grad_batches
        self._batches = (n for n in track(range(left), f"Training the {self._name}", left, self._status))
        next(self._batches)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:  # type: ignore[override]
        self._losses.append(float(outputs["loss"]) * trainer.accumulate_grad_batches)
        next(self._batches or iter(()), None)

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        log.info("The %s has taken %d steps: %s.", self._name, trainer.global_step, self._status())

    def on_exception(self, *_: Any) -> None:  # type: ignore[override]
        if self._batches:
            self._batches.close()

    def _status(self) -> str:
        return f"loss {fmean(self._losses):.4g}" if self._losses else ""


class ResumePoint(Callback):
    """Saves the Trainer's state to `path` every so many steps, and after the last."""

    def __init__(self, path: Path, every: int) -> None:
        self._path, self._every = path, every

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if (batch_idx + 1) % (self._every * trainer.accumulate_grad_batches) == 0 or (
            trainer.global_step == trainer.max_steps
        ):
            trainer.save_checkpoint(self._path, weights_only=False)


class SafetensorsIO(CheckpointIO):
    """The Trainer's state as tensors and a JSON header."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        tensors: dict[str, Tensor] = {}

        def pack(value: Any) -> Any:
            if isinstance(value, Tensor):
                tensors[name := str(len(tensors))] = value
                return {"tensor": name}
            if isinstance(value, Mapping):  # as pairs, since an optimiser's keys are numbers
                return {"pairs": [[key, pack(inner)] for key, inner in value.items()]}
            return list(map(pack, value)) if isinstance(value, list | tuple) else value

        write_tensors(Path(path), tensors, {"trainer": pack(checkpoint)})

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        tensors, header = read_tensors(Path(path))
        if "trainer" not in header:
            raise CheckpointError(f"{path} is not a resume point of this ravla's. Delete it to train its stage again.")

        def unpack(value: Any) -> Any:
            if isinstance(value, dict):
                return tensors[value["tensor"]] if "tensor" in value else {k: unpack(v) for k, v in value["pairs"]}
            return list(map(unpack, value)) if isinstance(value, list) else value

        return unpack(header["trainer"])

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)
