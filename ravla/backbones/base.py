"""The interface of a frozen encoder, and the compact form in which its output is cached and used."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ravla.errors import CheckpointError
from ravla.features import CODE_SCALE, Features, fast_dtype

GPU_BATCH = 32


class Backbone(ABC):
    """Subclass this, and name a function `(config, device) -> Backbone` as `backbone.name=module:function`."""

    revision: str = "main"  # changes whenever the weights do; caches are filed under it
    cpu_batch: int = 4  # segments encoded at once in indexing; larger batches fall out of a CPU's cache

    def __init__(self, resolution: int, device: torch.device) -> None:
        self.resolution, self.device, self.dtype = resolution, device, fast_dtype(device)

    @property
    def batch(self) -> int:
        return self.cpu_batch if self.device.type == "cpu" else GPU_BATCH

    @abstractmethod
    def forward(self, pixels: Tensor, instruction: str) -> tuple[Tensor, Tensor]:
        """Pixels (B, cameras, 3, R, R) from 0 to 1 give patches (B, cameras, G * G, D), row by row, and text (B, E)."""

    def pixels(self, frames: np.ndarray) -> Tensor:
        """uint8 (B, cameras, size, size, 3) frames as `forward` takes them."""
        return self._scaled(torch.tensor(frames, device=self.device).flatten(0, 1)).unflatten(0, frames.shape[:2])

    def _scaled(self, images: Tensor) -> Tensor:
        pixels = images.permute(0, 3, 1, 2) / 255
        if pixels.shape[-1] == self.resolution:
            return pixels
        return F.interpolate(pixels, self.resolution, mode="bilinear", antialias=True)

    @torch.no_grad()
    def encode(self, frames: np.ndarray, instruction: str) -> Features:
        """uint8 (B, cameras, size, size, 3) frames as features."""
        patches, text = self.forward(self.pixels(frames), instruction)
        return Features(quantise(patches), quantise(text))


def quantise(tokens: Tensor) -> Tensor:
    return F.layer_norm(tokens.float(), tokens.shape[-1:]).mul_(CODE_SCALE).round_().clamp_(-127, 127).to(torch.int8)


@contextmanager
def quietly() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


class Pretrained(NamedTuple):
    """A model on the Hugging Face hub."""

    name: str
    revision: str

    def at(self, revision: str) -> "Pretrained":
        return Pretrained(self.name, revision or self.revision)

    def load(self, kind: Any, **options: Any) -> Any:
        """`kind.from_pretrained`, from the local cache if it is there, so that no network is needed twice."""
        try:
            return kind.from_pretrained(self.name, revision=self.revision, local_files_only=True, **options)
        except (OSError, ValueError):
            pass
        try:
            return kind.from_pretrained(self.name, revision=self.revision, **options)
        except (OSError, ValueError) as error:
            raise CheckpointError(
                f"Cannot load {self.name} at {self.revision}: {error} It is downloaded once from huggingface.co."
            ) from error

    def model(self, device: torch.device, dtype: torch.dtype) -> Any:
        from transformers import AutoModel

        with quietly():  # the report would list the unused classifier; what matters is checked here
            model, report = self.load(AutoModel, dtype=dtype, output_loading_info=True)
        if report["missing_keys"]:
            raise CheckpointError(f"{self.name} lacks the weights {sorted(report['missing_keys'])}; download it again.")
        return model.to(device).eval().requires_grad_(False)

    def commit(self) -> str:
        """The commit that the revision of a downloaded model stands for."""
        from huggingface_hub import try_to_load_from_cache

        return Path(str(try_to_load_from_cache(self.name, "config.json", revision=self.revision))).parent.name
