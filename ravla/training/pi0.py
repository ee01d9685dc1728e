"""The expert's stage, where the expert is π0."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from ravla.config import Config
from ravla.core.errors import ConfigError
from ravla.models.backbones.pi0.backbone import Pi0Backbone
from ravla.models.backbones.pi0.prefix import Prefix
from ravla.models.encoder import Encoder
from ravla.models.experts.pi0.conventions import Normaliser
from ravla.models.experts.pi0.expert import Pi0Expert
from ravla.models.experts.pi0.network import Design, Pi0Network
from ravla.models.flow import adherence_loss, field_error, sample_times
from ravla.models.model import Model
from ravla.robots.statistics import chunk_at
from ravla.training.objectives import ExpertObjective, Pairs
from ravla.training.pairs import Segment
from ravla.training.robots import RobotData

RAMP = 0.1  # over this share of the steps, the flow's start moves from π0's noise to the retrieved chunks


class Pi0Objective(ExpertObjective):
    mixes_robots = False

    def __init__(self, model: Model, encoder: Encoder) -> None:
        super().__init__(model, encoder)
        self.pi0 = Pi0Expert(model.expert, encoder.backbone, model.spec, model)
        self._kept: dict[Segment, Tensor] = {}
        self._room = model.config.pi0.kept_gb * 1e9

    @staticmethod
    def model_factory(config: Config, robot: RobotData, encoder: Encoder) -> Callable[[], Model]:
        if config.expert.context not in ("aimed", "none") or config.expert.start != "retrieved":
            raise ConfigError(
                "A π0 is trained with expert.context=aimed or none, and expert.start does not apply to it."
            )
        backbone = cast(Pi0Backbone, encoder.backbone)
        design = _design(backbone, config, robot)

        def new_model() -> Model:
            spec, shape = robot.spec, robot.training[0].caches.shape
            model = Model(config, spec, shape, robot.stats, lambda: Pi0Network.blank(design, config, shape, spec))
            model.expert.copy_weights(backbone.stock)
            return model

        return new_model

    def forward(self, samples: Pairs) -> dict[str, Tensor]:
        pi0, settings, expert, memory = self.pi0, self.settings, self.pi0.network, self.pi0.network.memory
        queries, retrieved = samples
        states = np.stack([item.state(i) for item, i in queries])
        chunks = self.tensor([self._chunk(query) for query in queries])
        chunk = pi0.statistics.actions(chunks, self.tensor(states), pi0.sizes.max_action_dim)
        prefix, state = self._prefix(queries), pi0.statistics.state(self.tensor(states), pi0.sizes.max_state_dim)
        noise, times = torch.randn_like(chunk), sample_times(len(chunk), chunk.device)
        if memory is None:
            return {"loss": field_error(expert.field(prefix, state), noise, chunk, times).mean()}

        if memory.training:
            memory.trust.add_(1 / (RAMP * self.batches)).clamp_(max=1)
        model, then = self.model, self.features_of(retrieved)
        matches = self.matches(self.features_of(queries), then, states, retrieved)
        start, context = pi0.retrieved(matches, then, states, model.stats)
        segments = memory.segments(context)

        recalls = torch.rand(len(chunk), device=chunk.device) >= settings.context_dropout
        start = torch.where(recalls[:, None, None], memory.start(noise, start + settings.start_noise * noise), noise)
        # Both branches share the start, the noise and the times, so only the context can tell them apart.
        relevant, irrelevant = (
            field_error(expert.field(prefix, state, given, recalls), start, chunk, times)
            for given in (segments, segments.roll(1, 0))
        )
        margin = settings.margin * model.spec.action_dim / chunk.shape[2]  # no context can matter to the padding
        adherence = adherence_loss(relevant[recalls], irrelevant[recalls], margin).nan_to_num()
        return {
            "loss": relevant.mean() + settings.adherence * adherence,
            "adherence": adherence.detach(),
            "error": relevant[recalls].detach().mean(),
            "irrelevant_error": irrelevant[recalls].detach().mean(),
            "alone_error": relevant[~recalls].detach().mean(),
        }

    def _chunk(self, query: Segment) -> np.ndarray:
        """The actions over π0's horizon. A relabelled chunk ends with the robot's window, and its last row repeats."""
        item, segment = query
        if "chunk" in item.episode.labels:
            return chunk_at(item.chunk(segment), 0, self.pi0.horizon.window)
        return chunk_at(item.episode.actions, segment * self.model.spec.stride, self.pi0.horizon.window)

    def _prefix(self, queries: Sequence[Segment]) -> Prefix:
        """A frozen PaliGemma's answers are kept in the host's memory, as far as `pi0.kept_gb` allows."""
        if self.pi0.network.vlm is not None:
            return self._read(queries)
        missing = [query for query in dict.fromkeys(queries) if query not in self._kept]
        fresh = dict(zip(missing, self._read(missing).rows(), strict=True)) if missing else {}
        for query, row in fresh.items():
            if row.nbytes <= self._room:
                self._kept[query], self._room = row.cpu(), self._room - row.nbytes
        return Prefix.of([fresh[q] if q in fresh else self._kept[q].to(self.pi0.backbone.device) for q in queries])

    def _read(self, queries: Sequence[Segment]) -> Prefix:
        frames = np.stack([next(item.episode.frames(i, i + 1)) for item, i in queries])
        return self.pi0.prefix(frames, [item.episode.instruction for item, _ in queries])


def _design(pi0: Pi0Backbone, config: Config, robot: RobotData) -> Design:
    """How π0 meets this robot. Raises if it cannot."""
    if robot.known:
        return robot.known.expert.design
    if config.pi0.statistics == "buffer":
        state = robot.stats.state_mean.tolist(), robot.stats.state_scale.tolist()
        action = robot.stats.action_mean.tolist(), robot.stats.action_scale.tolist()
        statistics = Normaliser(*state, *action, relative=[False] * len(robot.stats.action_mean))
    else:
        statistics = Normaliser.read(pi0.release)
    return Design.of(pi0.release, statistics, robot.spec, config.pi0.cameras)
