"""ravla's own expert in use: compiled, from int8 features, with shapes that do not depend on K."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ravla.backbones import Features, Shape
from ravla.config import Config
from ravla.core.threads import one_thread
from ravla.models.compiled import Compiled
from ravla.models.context import Context, guide, layer_ranks
from ravla.models.encoder import Encoder
from ravla.models.experts.base import Expert
from ravla.models.flow import integrate
from ravla.models.model import Model
from ravla.models.query import Query
from ravla.models.transformer import ActionTransformer
from ravla.robots.aiming import Match
from ravla.robots.spec import RobotSpec


class FlowExpert(Expert):
    def __init__(self, model: Model) -> None:
        self.model, self.network, self.settings = model, model.expert, model.config.expert
        self._compiled = cache(lambda steps: Compiled(partial(self._integrate, steps), model.background.device))

    @classmethod
    def frozen(cls, config: Config, spec: RobotSpec, encoder: Encoder) -> Self:
        assert encoder.model is not None
        return cls(encoder.model)

    @staticmethod
    def blank(config: Config, shape: Shape, spec: RobotSpec, header: dict[str, Any]) -> ActionTransformer:
        return ActionTransformer(config.expert, shape, spec)

    @one_thread()
    def sample(self, query: Query) -> np.ndarray:
        return self._from_noise(query, None)

    @one_thread()
    def refine(self, query: Query, matches: Sequence[Match], features: Features) -> np.ndarray:
        aimed, context = guide(matches, features, query.state[None], query.stats, query.spec)
        if not self.model.starts_retrieved:
            return self._from_noise(query, context)
        start = aimed if self.settings.context == "aimed" else context.chunk.mean(1)
        chunk = self.flow(query.features, self._state(query), start, context, query.settings.fast)
        return self._in_units(torch.lerp(start, chunk, query.settings.refinement))

    def flow(self, now: Features, state: Tensor, start: Tensor, context: Context | None, fast: bool) -> Tensor:
        """The normalised chunk. `fast` takes one Euler step, and attends to the best segment alone."""
        if context is None:
            return self._compiled(self.settings.flow_steps)(*now, state, start)[0]
        # One segment for each layer, best first: however many were retrieved, each layer then gets its own.
        ranks = [0] if fast else layer_ranks(context.chunk.shape[1], self.settings.layers)[::-1]
        rows = torch.tensor(ranks, device=context.chunk.device)
        frames = (part.index_select(0, rows) for part in context.features)
        numbers = (part.index_select(1, rows) for part in (context.state_gap, context.chunk))
        return self._compiled(1 if fast else self.settings.flow_steps)(*now, state, start, *frames, *numbers)[0]

    def _from_noise(self, query: Query, context: Context | None) -> np.ndarray:
        noise = torch.randn(1, query.spec.window, query.spec.action_dim, generator=query.noise)
        return self._in_units(self.flow(query.features, self._state(query), noise, context, fast=False))

    def _state(self, query: Query) -> Tensor:
        return torch.from_numpy(query.stats.normalised(query.state, query.spec)).float()[None]

    def _in_units(self, chunk: Tensor) -> np.ndarray:
        return chunk[0].cpu().numpy() * self.model.stats.action_scale + self.model.stats.action_mean

    def _integrate(
        self, steps: int, patches: Tensor, text: Tensor, state: Tensor, start: Tensor, *context: Tensor
    ) -> list[Tensor]:
        network, centre = self.model.expert, self.model.centre
        segments = network.segments(Context(centre(Features(*context[:2])), *context[2:])) if context else None
        field = network.field(network.present(centre(Features(patches, text)), state), segments)
        return [integrate(field, start, steps)]
