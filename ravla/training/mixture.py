"""One training stage over several robots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.func import functional_call

from ravla.models.sharing import blocks, shared_tensors
from ravla.training.module import TrainingModule
from ravla.training.objectives import Objective
from ravla.training.pairs import Sampler

EVENNESS = 0.43  # as in π0, a robot with n segments has the weight n to this power, so that the largest does not rule


class Mixture(TrainingModule):
    """The same objective for each robot. A batch's samples are filed under the numbers of their robots."""

    def __init__(self, objectives: Sequence[Objective], weights: Mapping[str, float]) -> None:
        part = objectives[0].part
        super().__init__(part, [getattr(each.model, part) for each in objectives], objectives[0].settings)
        self.objectives, self.weights, self._registered = objectives, weights, nn.ModuleList(objectives)

    def draw(self, samplers: Sequence[Sampler], rng: np.random.Generator) -> dict[int, Any]:
        """Samples of one robot, which is drawn by weight."""
        pairs = zip(self.objectives, samplers, strict=True)
        odds = np.array([self.weights.get(each.model.spec.name, data.segments**EVENNESS) for each, data in pairs])
        robot = int(rng.choice(len(odds), p=odds / odds.sum())) if len(odds) > 1 else 0
        return {robot: self.objectives[robot].draw(samplers[robot], rng)}

    def draw_each(self, samplers: Sequence[Sampler], rng: np.random.Generator) -> dict[int, Any]:
        """Samples of every robot that has any."""
        return {robot: self.objectives[robot].draw(data, rng) for robot, data in enumerate(samplers) if data.items}

    def on_train_start(self) -> None:
        for objective in self.objectives:
            objective.batches = self.steps * self.trainer.accumulate_grad_batches

    def forward(self, samples: Mapping[int, Any]) -> dict[str, Tensor]:
        shared = shared_tensors([objective.model for objective in self.objectives])
        metrics: dict[str, Tensor] = {}
        for robot, own in samples.items():
            objective = self.objectives[robot]
            objective.training = self.training
            borrowed = {f"model.{name}": block for name, block in blocks(shared, objective.model).items()}
            found = functional_call(objective, borrowed, (own,), tie_weights=False)
            prefix = f"{objective.model.spec.name}/" * (len(self.objectives) > 1)
            metrics |= {prefix + name: value for name, value in found.items()} | {"loss": found["loss"]}
        return metrics
