"""The expert's stage as the RA-VLA paper has it, for its own method and for the baselines that use the prompt."""

from functools import cache, lru_cache

import numpy as np
import torch
from torch import Tensor

from ravla.backbones import Features
from ravla.models.context import guide
from ravla.models.encoder import Encoder
from ravla.models.flow import Field, adherence_loss, sensitivity
from ravla.models.model import Model
from ravla.training.objectives import Objective
from ravla.training.pairs import Item, Segment

KEPT_PROMPTS = 50_000  # whose features stay in memory; with SmolVLM2 and one segment that is 2 GB


class PublishedObjective(Objective):
    part = "expert"

    def __init__(self, model: Model, encoder: Encoder) -> None:
        super().__init__(model, encoder)
        self._keys, self._prompt = cache(self._make_keys), lru_cache(KEPT_PROMPTS)(self._make_prompt)

    def forward(self, queries: list[Segment]) -> dict[str, Tensor]:
        model, settings = self.model, self.settings
        retrieved = [segment for query in queries for segment in self._nearest(query)]
        if settings.context == "prompt":
            now, then = map(self.centred, zip(*map(self._prompt, queries), strict=True))
        else:
            now, then = self.features_of(queries), self.features_of(retrieved)
        states, present, chunk = self.present(queries, now)
        context = guide(self.at(retrieved), then, states, model.stats, model.spec)[1]
        start = context.chunk.mean(1) if model.starts_retrieved else torch.randn_like(chunk)
        segments, times = model.expert.segments(context), torch.rand(len(chunk), device=chunk.device)

        def error(field: Field) -> Tensor:
            velocity = field(torch.lerp(start, chunk, times[:, None, None]), times)
            return (velocity - (chunk - start)).square().mean((1, 2))

        relevant = error(field := model.expert.field(present, segments))
        if settings.context == "prompt":
            return {"loss": relevant.mean()}
        other = model.expert.field(present, segments.roll(1, 0))
        adherence = adherence_loss(relevant, error(other), settings.margin)
        metrics = {"loss": relevant.mean() + settings.adherence * adherence, "adherence": adherence.detach()}
        if not self.training:
            metrics["sensitivity"] = sensitivity(field, other, start, settings.flow_steps).mean()
        return metrics

    def _make_keys(self, item: Item) -> Tensor:
        return self.model.keys(item.caches.features(item.episode, 0, item.episode.segments))

    def _nearest(self, query: Segment) -> list[Segment]:
        """What the trained retriever finds among the query's few partners."""
        item, segment = query
        candidates = [(partner, j) for partner in item.partners for j in range(partner.episode.segments)]
        similarities = torch.cat([self._keys(partner) for partner in item.partners]) @ self._keys(item)[segment]
        order = similarities.argsort(descending=True).tolist()
        return [candidates[row] for row in np.resize(order, self.model.config.policy.k)]

    def _make_prompt(self, query: Segment) -> tuple[Features, Features]:
        now, *retrieved = (next(item.episode.frames(i, i + 1)) for item, i in [query, *self._nearest(query)])
        features = self.encoder.prompt(now, retrieved, query[0].episode.instruction)
        return features[0].to(torch.device("cpu")), features[1].to(torch.device("cpu"))
