"""One training stage over several robots."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor, nn
from torch.func import functional_call

from ravla.sharing import blocks, shared_tensors
from ravla.training.objectives import Objective, Sampler

EVENNESS = 0.43  # as in π0, a robot with n segments has the weight n to this power, so that the largest does not rule


class Mixture(nn.Module):
    """A training step takes its batch from one robot, drawn by weight. Validation takes one from each."""

    def __init__(self, stages: Sequence[Objective], weights: Mapping[str, float]) -> None:
        super().__init__()
        self.stages, self.weights, self._registered = stages, weights, nn.ModuleList(stages)

    def forward(self, samplers: Sequence[Sampler], rng: np.random.Generator) -> dict[str, Tensor]:
        robots = [(stage, sampler) for stage, sampler in zip(self.stages, samplers, strict=True) if sampler.items]
        if self.training and len(robots) > 1:
            odds = np.array([self.weights.get(s.model.spec.name, data.segments**EVENNESS) for s, data in robots])
            robots = [robots[rng.choice(len(robots), p=odds / odds.sum())]]
        shared = shared_tensors([stage.model for stage in self.stages])
        metrics: dict[str, Tensor] = {}
        for stage, sampler in robots:
            stage.training = self.training
            borrowed = {f"model.{name}": block for name, block in blocks(shared, stage.model).items()}
            found = functional_call(stage, borrowed, (sampler, rng), tie_weights=False)
            prefix = f"{stage.model.spec.name}/" * (len(self.stages) > 1)
            metrics |= {prefix + name: value for name, value in found.items()} | {"loss": found["loss"]}
        return metrics
