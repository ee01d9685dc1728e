"""What every stage of training has in common, as a LightningModule."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from ravla.config import MAX_GRADIENT_NORM
from ravla.core.errors import ConfigError
from ravla.training.data import Batch
from ravla.training.optimisers import Muon, schedule


class Budget(Protocol):
    steps: int
    lr: float


class TrainingModule(LightningModule):
    """Trains some of its submodules, and freezes the rest. It stops the Trainer after its `steps`.

    A subclass's `forward` takes a batch's samples and returns metrics, of which one is the "loss".
    """

    def __init__(self, name: str, trained: Sequence[nn.Module], budget: Budget, section: str = "") -> None:
        """`section` is where `budget` stands among the settings, if not under `name`."""
        super().__init__()
        self.name, self.steps, self.lr = name, budget.steps, budget.lr
        self._trained, self._section = trained, section or name
        self._validated: list[Mapping[str, Tensor]] = []

    @property
    def trained(self) -> nn.Module:
        return nn.ModuleList(self._trained)

    def setup(self, stage: str) -> None:
        self.eval().requires_grad_(False)
        self.trained.train().requires_grad_(True)
        self.training = True

    def teardown(self, stage: str) -> None:
        self.eval().requires_grad_(False)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        optimiser = Muon(self.trained.parameters(), self.lr)
        scheduler = LambdaLR(optimiser, lambda step: schedule(step, self.steps))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        limit = MAX_GRADIENT_NORM if gradient_clip_val is None else gradient_clip_val
        self.clip_gradients(optimizer, limit, gradient_clip_algorithm)

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        """Samples refer to whole episodes or scenes, of which `forward` moves only what it reads."""
        return batch

    def training_step(self, batch: Batch) -> Tensor:
        torch.manual_seed(batch.seed)
        metrics = self(batch.samples)
        if not self.trainer.strategy.reduce_boolean_decision(bool(metrics["loss"].isfinite())):
            raise ConfigError(
                f"The {self.name}'s loss is not finite at step {self.global_step}. "
                f"Lower {self._section}.lr and use a new -o."
            )
        self._record("train", metrics, self.global_step + 1)
        return metrics["loss"]

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if self.global_step >= self.steps:
            self.trainer.should_stop = True  # unlike max_steps, this logs and validates once more

    def validation_step(self, batch: Batch) -> None:
        torch.manual_seed(batch.seed)
        self._validated.append(self(batch.samples))

    def on_validation_epoch_end(self) -> None:
        """A metric is NaN for a batch that holds no sample of its kind."""
        batches, self._validated = self._validated, []
        means = {name: torch.stack([batch[name] for batch in batches]).nanmean() for name in batches[0]}
        self._record("validation", means, self.global_step)

    def _record(self, split: str, metrics: Mapping[str, Tensor], step: int) -> None:
        for name, value in metrics.items():
            self.log(f"{self.name}/{split}/{name}", value, prog_bar=name == "loss", sync_dist=not self.training)
        self.log("step", float(step), sync_dist=not self.training)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Frozen weights, which may be a whole language model's, are left out."""
        checkpoint["state_dict"] = self.trained.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.trained.load_state_dict(checkpoint["state_dict"])
        checkpoint["state_dict"] = self.state_dict()
