"""One network's optimisation under Lightning Fabric, resumable from a file that holds no pickle."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from lightning import Fabric
from torch import Tensor, nn
from torch.optim import Optimizer

from ravla.errors import ConfigError
from ravla.features import fast_math
from ravla.progress import track
from ravla.tensors import read_tensors, write_tensors
from ravla.training.optimisers import new_optimisers

Metrics = Mapping[str, Tensor]  # one of them is the "loss"
VALIDATION_BATCHES = 8
LOG_EVERY = 25


@dataclass
class Run:
    fabric: Fabric
    folder: Path
    seed: int = 0
    save_every: int = 250  # steps between validations and resume points

    def resume_file(self, part: str) -> Path:
        return self.folder / f"resume-{part}.safetensors"

    def fit(
        self, part: str, network: nn.Module, objective: nn.Module, steps: int, lr: float, data: object, held_out: object
    ) -> None:
        """Train `network`, a part of `objective`, by the `Metrics` of `objective(data, rng)`. The rest is frozen.

        `held_out` is data to validate on, or None. Batch n depends only on the seed and n, so a resumed run is the
        same run.
        """
        if not steps:
            return
        objective.eval().requires_grad_(False)
        optimisers = new_optimisers(network.requires_grad_(True))
        done = self._resume(part, network, optimisers)
        wrapped = self.fabric.setup_module(objective)
        for step in track(range(done, steps), f"Training the {part}", steps - done):
            objective.training = True
            network.train()
            with fast_math(self.fabric.device):
                metrics = wrapped(data, _seeded(self.seed, step, self.fabric.global_rank))
            if not metrics["loss"].isfinite():
                raise ConfigError(f"The {part}'s loss is not finite at step {step}. Lower {part}.lr and use a new -o.")
            network.zero_grad()
            self.fabric.backward(metrics["loss"])
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = lr * schedule(step, steps)
                optimiser.step()
            last = step + 1 == steps
            if last or step % LOG_EVERY == 0:
                self.fabric.log_dict({f"{part}/train/{name}": value for name, value in metrics.items()}, step + 1)
            if (last or (step + 1) % self.save_every == 0) and self.fabric.is_global_zero:
                if held_out is not None:
                    self._validate(part, objective.eval(), held_out, step + 1)
                for logger in self.fabric.loggers:
                    logger.save()
                self._save(part, network, optimisers, step + 1)
        objective.eval().requires_grad_(False)

    @torch.no_grad()
    def _validate(self, part: str, objective: Callable[..., Metrics], data: object, step: int) -> None:
        with fast_math(self.fabric.device):
            batches = [objective(data, _seeded(batch)) for batch in range(VALIDATION_BATCHES)]
        means = {name: torch.stack([batch[name] for batch in batches]).nanmean() for name in batches[0]}
        self.fabric.log_dict({f"{part}/validation/{name}": value for name, value in means.items()}, step)

    def _save(self, part: str, network: nn.Module, optimisers: list[Optimizer], step: int) -> None:
        tensors = {f"weights/{name}": tensor for name, tensor in network.state_dict().items()}
        for number, optimiser in enumerate(optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{number}.{index}/{name}": tensor for name, tensor in state.items()}
        write_tensors(self.resume_file(part), tensors, {"step": step})

    def _resume(self, part: str, network: nn.Module, optimisers: list[Optimizer]) -> int:
        if not self.resume_file(part).is_file():
            return 0
        tensors, header = read_tensors(self.resume_file(part))
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            group, name = key.split("/")
            groups.setdefault(group, {})[name] = tensor
        network.load_state_dict(groups.pop("weights"))
        for number, optimiser in enumerate(optimisers):
            state = {int(key[2:]): tensors for key, tensors in groups.items() if key.startswith(f"{number}.")}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        return int(header["step"])


def schedule(step: int, steps: int) -> float:
    """The share of the full learning rate: a short warm-up, then half a cosine."""
    return min(1.0, (step + 1) / min(100, steps / 10)) * (1 + math.cos(math.pi * step / steps)) / 2


def _seeded(*numbers: int) -> np.random.Generator:
    rng = np.random.default_rng(numbers)
    torch.manual_seed(int(rng.integers(2**62)))
    return rng
