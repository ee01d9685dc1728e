"""A checkpoint's frozen networks, as one robot's steps use them."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from ravla.backbones import Features, join
from ravla.config import PRETRAINED, Config
from ravla.core.errors import ConfigError
from ravla.core.threads import one_thread, spread
from ravla.models.comparer import Comparison, compare
from ravla.models.compiled import Compiled
from ravla.models.encoder import Encoder
from ravla.models.experts.base import Expert
from ravla.models.experts.flow import FlowExpert
from ravla.models.experts.pi0.expert import Pi0Expert
from ravla.models.model import Model
from ravla.models.query import Query
from ravla.robots.aiming import Match
from ravla.robots.spec import RobotSpec

EXPERTS: dict[str, type[Expert]] = {"pi0": Pi0Expert}  # of the backbones that bring their own
UNTRAINED = "The method uses a network that this robot has none of. Its row must say what it `needs`."


def expert_type(config: Config) -> type[Expert]:
    return EXPERTS.get(config.backbone.name, FlowExpert)


class Networks:
    def __init__(self, config: Config, device: torch.device, spec: RobotSpec, model: Model | None, stock: bool) -> None:
        """`model` is None for a robot that was not trained for. `stock` is for a checkpoint that has met none."""
        self.config, self.spec, self.model = config, spec, model
        self.encoder, self.stats = Encoder(config.backbone, device, model), model.stats if model else None
        self._compare = Compiled(self._compare_frames, device)
        pretrained = expert_type(config).pretrained and (stock or model is not None)
        self.trainings = [config.expert.context] * (model is not None) + [PRETRAINED] * pretrained  # latest first

    @cached_property
    def expert(self) -> Expert:
        if not self.trainings:
            raise ConfigError(UNTRAINED)
        return expert_type(self.config).frozen(self.config, self.spec, self.encoder)

    @one_thread()
    def compare(self, query: Query, matches: Sequence[Match], features: Sequence[Features]) -> list[Match]:
        """`matches`, whose segments have these `features`, with the offsets at which the query shows their scenes."""
        comparer = partial(self.comparison, query.features, features, batched=self.encoder.device.type != "cpu")
        return compare(comparer, np.tile(query.state, (len(matches), 1)), matches, query.stats, query.spec)

    def comparison(self, now: Features, then: Sequence[Features], numbers: Tensor, *, batched: bool) -> Comparison:
        """One observation against each frame with its numbers: in one batch, or a thread for each."""
        if batched:
            return Comparison(*self._compare(*join([now] * len(then)), *join(then), numbers))
        found = spread(lambda row: self._compare(*now, *then[row], numbers[row : row + 1]), range(len(then)))
        return Comparison(*map(torch.cat, zip(*found, strict=True)))

    def _compare_frames(self, *inputs: Tensor) -> Comparison:
        if self.model is None:
            raise ConfigError(UNTRAINED)
        now, then = self.model.centre(Features(*inputs[:2])), self.model.centre(Features(*inputs[2:4]))
        return self.model.comparer(now, then, inputs[4])
