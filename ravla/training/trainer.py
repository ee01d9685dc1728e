"""The one place that builds a Trainer: a resumable run of one or more stages, in a folder of its own."""

import logging
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from ravla.config import MAX_GRADIENT_NORM, TrainerConfig
from ravla.core.errors import ConfigError
from ravla.core.files import claim
from ravla.training.callbacks import Progress, ResumePoint, SafetensorsIO
from ravla.training.data import DataModule
from ravla.training.hardware import Hardware
from ravla.training.module import TrainingModule

LOGGERS: dict[str, Callable[[Path], Logger]] = {
    "tensorboard": lambda folder: TensorBoardLogger(folder, "logs", version="", default_hp_metric=False),
    "csv": lambda folder: CSVLogger(folder / "logs", "csv"),
    "wandb": lambda folder: WandbLogger(folder.name, folder, project="ravla"),
}
log = logging.getLogger(__name__)


class Run:
    """Making one checks the settings, and neither writes a file nor starts a process."""

    def __init__(self, folder: Path, settings: TrainerConfig, device: str, save_every: int) -> None:
        if "wandb" in settings.loggers and not find_spec("wandb"):
            raise ConfigError("Got trainer.logger=wandb, but wandb is not installed. Run `pip install wandb`.")
        self.folder, self._settings, self._save_every = folder, settings, save_every
        with _quiet():
            try:
                self._hardware = Hardware.of(settings, device)
                self._precision = self._hardware.precision(settings.precision)
                self._loggers = [LOGGERS[name](folder) for name in settings.loggers]
                self.strategy = self._new_trainer(1, []).strategy
            except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
                raise ConfigError(f"Lightning cannot run with these trainer.* settings: {error}") from error
        self.device, self.rank, self.processes = self.strategy.root_device, 0, self._hardware.processes

    def start(self, description: Mapping[str, Any], result: str) -> bool:
        """Claim the folder for the run of this `description`, and start or join the other processes.

        Returns False, and starts none, if the folder holds the file `result` already.
        """
        claim(self.folder, {**description, **self._changes()})
        if (self.folder / result).is_file():
            log.info("%s is already trained with these settings and data.", self.folder)
            return False
        if isinstance(self.strategy, DDPStrategy) and self.strategy.launcher:
            with _quiet():
                self.strategy.launcher.launch(self.strategy.setup_environment)
            self.rank = self.strategy.global_rank
        self.strategy.barrier()
        return True

    @contextmanager
    def rank_zero_first(self) -> Iterator[None]:
        """The other processes enter the block when the first has left it."""
        if self.rank:
            self.strategy.barrier()
        yield
        if not self.rank:
            self.strategy.barrier()

    def fit(self, module: TrainingModule, data: DataModule) -> None:
        """Train one stage, from its resume point if it has one."""
        if not module.steps:
            return
        path = self.folder / f"resume-{module.name}.safetensors"
        callbacks = [ResumePoint(path, self._save_every), _keeping_sigterm()]
        with _quiet():
            trainer = self._new_trainer(module.steps, callbacks + [Progress(module.name)] * (self.rank == 0))
            try:
                trainer.fit(module, datamodule=data, ckpt_path=path if path.is_file() else None)
            except SystemExit as ending:  # which Lightning makes of Ctrl-C
                raise ending.__context__ or ending from None

    def finish(self, save: Callable[[Path], None]) -> None:
        """Have the first process `save` the result into the folder, and delete the resume points."""
        self.strategy.barrier()
        if self.rank == 0:
            save(self.folder)
            for path in self.folder.glob("resume-*.safetensors"):
                path.unlink()
        self.strategy.barrier()

    def _changes(self) -> dict[str, Any]:
        """The Trainer's settings that make the result differ from a plain run's, and so must not change on resuming."""
        found_and_usual = {
            "processes": (self.processes, 1),
            "precision": (self._precision, self._hardware.usual_precision),
            "accumulate_grad_batches": (self._settings.accumulate_grad_batches, 1),
            "gradient_clip_val": (self._settings.gradient_clip_val, MAX_GRADIENT_NORM),
        }
        return {name: found for name, (found, usual) in found_and_usual.items() if found != usual}

    def _new_trainer(self, steps: int, callbacks: Sequence[Callback]) -> Trainer:
        settings, hardware = self._settings, self._hardware
        ddp = hardware.processes > 1 or settings.strategy == "ddp"
        return Trainer(
            accelerator=hardware.accelerator,
            devices=hardware.devices,
            num_nodes=hardware.nodes,
            strategy=DDPStrategy(forward_sync_buffers=False, find_unused_parameters=True) if ddp else "auto",
            precision=self._precision,  # type: ignore[arg-type]
            logger=self._loggers,
            log_every_n_steps=settings.log_every_n_steps,
            accumulate_grad_batches=settings.accumulate_grad_batches,
            gradient_clip_val=settings.gradient_clip_val,
            deterministic=settings.deterministic or None,
            detect_anomaly=settings.detect_anomaly,
            max_steps=steps,
            val_check_interval=self._save_every * settings.accumulate_grad_batches,
            num_sanity_val_steps=0,
            callbacks=list(callbacks),
            plugins=[SafetensorsIO(), hardware.environment],
            default_root_dir=self.folder,
            use_distributed_sampler=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            enable_autolog_hparams=False,
        )


def _keeping_sigterm() -> Callback:
    """Lightning's own handler of SIGTERM ends with status 0, as if the run had finished."""
    handler = signal.getsignal(signal.SIGTERM)
    if handler is None or threading.current_thread() is not threading.main_thread():
        return Callback()
    return LambdaCallback(on_train_start=lambda *_: signal.signal(signal.SIGTERM, handler))


@contextmanager
def _quiet() -> Iterator[None]:
    """Hold back Lightning's banners and advice."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        try:
            for logger in levels:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in levels.items():
                logger.setLevel(level)
