"""One stage's optimisation under Lightning Fabric, resumable from a file that holds no pickle."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from lightning import Fabric
from torch.optim import AdamW, Muon, Optimizer

from ravla.checkpoint import read_tensors, write_tensors
from ravla.errors import ConfigError
from ravla.features import fast_math
from ravla.progress import track
from ravla.training.objectives import Objective, Sampler

VALIDATION_BATCHES = 8
LOG_EVERY = 25
WEIGHT_DECAY = 0.05


@dataclass
class Run:
    fabric: Fabric
    folder: Path
    training: Sampler
    validation: Sampler

    def resume_file(self, part: str) -> Path:
        return self.folder / f"resume-{part}.safetensors"

    def fit(self, objective: Objective) -> None:
        """Train the objective's network. Batch n depends only on the seed and n, so a resumed run is the same run."""
        model, part, steps = objective.model, objective.part, objective.settings.steps
        if not steps:
            return
        model.eval().requires_grad_(False)
        network = getattr(model, part).requires_grad_(True)
        optimisers = new_optimisers(network)
        done = self._resume(part, network, optimisers)
        wrapped = self.fabric.setup_module(objective)
        for step in track(range(done, steps), f"Training the {part}", steps - done):
            objective.training = True
            network.train()
            with fast_math(self.fabric.device):
                metrics = wrapped(self.training, self._seed(model.config.train.seed, step, self.fabric.global_rank))
            if not metrics["loss"].isfinite():
                raise ConfigError(f"The {part}'s loss is not finite at step {step}. Lower {part}.lr and use a new -o.")
            network.zero_grad()
            self.fabric.backward(metrics["loss"])
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = objective.settings.lr * schedule(step, steps)
                optimiser.step()
            last = step + 1 == steps
            if last or step % LOG_EVERY == 0:
                self.fabric.log_dict({f"{part}/train/{name}": value for name, value in metrics.items()}, step + 1)
            if (last or (step + 1) % model.config.train.save_every == 0) and self.fabric.is_global_zero:
                self._validate(objective, step + 1)
                self._save(part, network, optimisers, step + 1)
        model.eval().requires_grad_(False)

    @staticmethod
    def _seed(*numbers: int) -> np.random.Generator:
        rng = np.random.default_rng(numbers)
        torch.manual_seed(int(rng.integers(2**62)))
        return rng

    @torch.no_grad()
    def _validate(self, objective: Objective, step: int) -> None:
        if self.validation.items:
            objective.eval()
            with fast_math(self.fabric.device):
                batches = [objective(self.validation, self._seed(batch)) for batch in range(VALIDATION_BATCHES)]
            means = {name: torch.stack([batch[name] for batch in batches]).nanmean() for name in batches[0]}
            self.fabric.log_dict({f"{objective.part}/validation/{name}": value for name, value in means.items()}, step)
        self.fabric.logger.save()

    def _save(self, part: str, network: torch.nn.Module, optimisers: list[Optimizer], step: int) -> None:
        tensors = {f"weights/{name}": tensor for name, tensor in network.state_dict().items()}
        for number, optimiser in enumerate(optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{number}.{index}/{name}": tensor for name, tensor in state.items()}
        write_tensors(self.resume_file(part), tensors, {"step": step})

    def _resume(self, part: str, network: torch.nn.Module, optimisers: list[Optimizer]) -> int:
        if not self.resume_file(part).is_file():
            return 0
        tensors, header = read_tensors(self.resume_file(part))
        groups: dict[str, dict[str, torch.Tensor]] = {}
        for key, tensor in tensors.items():
            group, name = key.split("/")
            groups.setdefault(group, {})[name] = tensor
        network.load_state_dict(groups.pop("weights"))
        for number, optimiser in enumerate(optimisers):
            state = {int(key[2:]): tensors for key, tensors in groups.items() if key.startswith(f"{number}.")}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        return int(header["step"])


def new_optimisers(network: torch.nn.Module) -> list[Optimizer]:
    """Muon for the hidden layers' matrices, and AdamW for the rest."""
    import os

    hidden = {
        p: None for p in network.parameters() if p.ndim == 2 and min(p.shape) >= 32 and not os.environ.get("ADAM")
    }
    rest = AdamW(
        [p for p in network.parameters() if p not in hidden], betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True
    )
    return [rest, Muon(list(hidden), weight_decay=WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw")] if hidden else [rest]


def schedule(step: int, steps: int) -> float:
    """The share of the full learning rate: a short warm-up, then half a cosine."""
    return min(1.0, (step + 1) / min(100, steps / 10)) * (1 + math.cos(math.pi * step / steps)) / 2
