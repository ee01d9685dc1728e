"""Batches that depend only on the seed, their number and the process, so that a resumed run is the same run."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from lightning import LightningDataModule
from torch.utils.data import DataLoader

Draw = Callable[[np.random.Generator], Any]  # chooses a batch's samples
VALIDATION_BATCHES = 8


@dataclass(frozen=True)
class Batch:
    seed: int  # for torch, which draws the step's noise and dropout
    samples: Any

    @classmethod
    def drawn(cls, draw: Draw, *seeds: int) -> "Batch":
        rng = np.random.default_rng(seeds)
        return cls(int(rng.integers(2**62)), draw(rng))


class DataModule(LightningDataModule):
    """Training batches without end, and the same few validation batches each time."""

    def __init__(self, training: Draw, validation: Draw | None, seed: int) -> None:
        super().__init__()
        self.training, self.validation, self.seed = training, validation, seed

    def train_dataloader(self) -> Iterator[Batch]:
        first = rank = 0
        if trainer := self.trainer:
            first, rank = trainer.global_step * trainer.accumulate_grad_batches, trainer.global_rank
        return (Batch.drawn(self.training, self.seed, number, rank) for number in count(first))

    def val_dataloader(self) -> Iterable[Batch]:
        if self.validation is None:
            return []
        batches: Any = [Batch.drawn(self.validation, number) for number in range(VALIDATION_BATCHES)]
        return DataLoader(batches, batch_size=None)
