"""A checkpoint's networks as one look uses them: compiled, from int8 features, with shapes that do not depend on K."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from ravla.backbones import Features, join
from ravla.core.threads import spread
from ravla.models.comparer import Comparison
from ravla.models.compiled import Compiled
from ravla.models.context import Context, layer_ranks
from ravla.models.flow import integrate
from ravla.models.model import Model


class Networks:
    def __init__(self, model: Model) -> None:
        """The model's weights must not change afterwards."""
        self.model, self.device = model, model.background.device
        self._key, self._compare = Compiled(self._make_key, self.device), Compiled(self._make_comparison, self.device)
        self._flow = cache(lambda steps: Compiled(partial(self._make_chunk, steps), self.device))

    def key(self, now: Features) -> np.ndarray:
        return self._key(*now)[0][0].cpu().numpy()

    def compare(self, now: Features, shown: Sequence[tuple[Features, Tensor]]) -> list[Comparison]:
        """One observation against each frame with its numbers: on a CPU a thread for each, on a GPU in one batch."""
        if self.device.type == "cpu":
            return spread(lambda pair: Comparison(*self._compare(*now, *pair[0], pair[1])), shown)
        return self.compare_together(now, shown)

    def compare_together(self, now: Features, shown: Sequence[tuple[Features, Tensor]]) -> list[Comparison]:
        frames, numbers = zip(*shown, strict=True)
        found = self._compare(*join([now] * len(shown)), *join(list(frames)), torch.cat(numbers))
        return [Comparison(*fields) for fields in zip(*(field.split(1) for field in found), strict=True)]

    def flow(self, now: Features, state: Tensor, start: Tensor, context: Context | None, fast: bool) -> Tensor:
        """The expert's chunk, from the normalised `state` and `start`. The frames of `context` are `Features`.

        `fast` takes one Euler step, and attends to the best segment alone. From noise, all steps are needed.
        """
        settings = self.model.config.expert
        if context is None:
            return self._flow(settings.flow_steps)(*now, state, start)[0]
        # One segment for each layer, best first: however many were retrieved, each layer then gets its own.
        ranks = [0] if fast else layer_ranks(context.chunk.shape[1], settings.layers)[::-1]
        rows, steps = torch.tensor(ranks, device=self.device), 1 if fast else settings.flow_steps
        frames = (part.index_select(0, rows) for part in context.features)
        numbers = (part.index_select(1, rows) for part in (context.state_gap, context.chunk))
        return self._flow(steps)(*now, state, start, *frames, *numbers)[0]

    def _make_key(self, patches: Tensor, text: Tensor) -> list[Tensor]:
        return [self.model.keys(Features(patches, text))]

    def _make_comparison(self, *inputs: Tensor) -> Comparison:
        now, then = self.model.centre(Features(*inputs[:2])), self.model.centre(Features(*inputs[2:4]))
        return self.model.comparer(now, then, inputs[4])

    def _make_chunk(
        self, steps: int, patches: Tensor, text: Tensor, state: Tensor, start: Tensor, *shown: Tensor
    ) -> list[Tensor]:
        model, segments = self.model, None
        if shown:
            segments = model.expert.segments(Context(model.centre(Features(*shown[:2])), *shown[2:]))
        field = model.expert.field(model.expert.present(model.centre(Features(patches, text)), state), segments)
        return [integrate(field, start, steps)]
