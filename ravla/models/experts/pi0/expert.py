"""π0 as an expert: from frames and retrieved places to a chunk in the robot's units."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from ravla.backbones import Backbone, Features, Shape
from ravla.config import Config
from ravla.core.errors import ObservationError
from ravla.models.backbones.pi0.backbone import Pi0Backbone
from ravla.models.backbones.pi0.prefix import Prefix, embed_images, read_prefix
from ravla.models.backbones.pi0.release import Release, is_release
from ravla.models.context import Context, guide
from ravla.models.encoder import Encoder
from ravla.models.experts.base import Expert
from ravla.models.experts.pi0.conventions import Normaliser
from ravla.models.experts.pi0.network import Design, Pi0Network
from ravla.models.flow import integrate
from ravla.models.model import Model
from ravla.models.query import Query
from ravla.robots.aiming import Match, aimed_chunk
from ravla.robots.spec import RobotSpec
from ravla.robots.statistics import Statistics, far_outside


class Pi0Expert(Expert):
    """Training and use share `prefix` and `retrieved`."""

    pretrained = True
    network: Pi0Network

    def __init__(self, network: Pi0Network, backbone: Backbone, spec: RobotSpec, model: Model | None) -> None:
        self.network, self.backbone, self.spec, self.model = network, cast(Pi0Backbone, backbone), spec, model
        self.statistics, self.sizes = network.design.statistics, network.architecture
        self.horizon = replace(spec, window=self.sizes.chunk_size)  # π0's chunks outlast the robot's

    @classmethod
    def frozen(cls, config: Config, spec: RobotSpec, encoder: Encoder) -> Self:
        backbone = cast(Pi0Backbone, encoder.backbone)
        if model := encoder.model:
            model.expert.compute_in(backbone.dtype)
            return cls(model.expert, backbone, spec, model)
        design = Design.of(backbone.release, Normaliser.read(backbone.release), spec, config.pi0.cameras)
        return cls(Pi0Network(backbone.stock, design), backbone, spec, None)

    @staticmethod
    def blank(config: Config, shape: Shape, spec: RobotSpec, header: dict[str, Any]) -> Pi0Network:
        return Pi0Network.blank(Design.from_dict(header["pi0"]), config, shape, spec)

    @staticmethod
    def header(network: Pi0Network) -> dict[str, Any]:
        return {"pi0": asdict(network.design)}

    @staticmethod
    def find(source: str | Path) -> Release | None:
        return Release.find(source) if is_release(source) else None

    @staticmethod
    def check(backbone: Backbone) -> None:
        Normaliser.read(cast(Pi0Backbone, backbone).release)

    def prefix(self, frames: np.ndarray, instructions: Sequence[str]) -> Prefix:
        """Of uint8 (B, cameras, size, size, 3) frames. The cached features are too coarse to stand in for them."""
        backbone, trained, pixels = self.backbone, self.network.vlm, self.backbone.pixels(frames)
        images = backbone.images(pixels) if trained is None else embed_images(trained, pixels)
        words = [backbone.words(instruction) for instruction in instructions]
        return read_prefix(backbone.vlm if trained is None else trained, images[:, self.network.design.cameras], words)

    def retrieved(
        self, matches: Sequence[Match], then: Features, states: np.ndarray, stats: Statistics
    ) -> tuple[Tensor, Context]:
        """`guide`, with the start in π0's terms."""
        start, context = guide(matches, then, states, stats, self.horizon)
        in_units = start * self._tensor(stats.action_scale) + self._tensor(stats.action_mean)
        return self.statistics.actions(in_units, self._tensor(states), self.sizes.max_action_dim), context

    def sample(self, query: Query) -> np.ndarray:
        return self._chunk(query, self._flow(query, self._noise(query)))

    def prime(self, query: Query, match: Match) -> np.ndarray:
        aimed, noise = aimed_chunk(match, query.state, query.stats, self.horizon), query.settings.noise
        state = self._tensor(query.state[None])
        start = self.statistics.actions(self._tensor(aimed[None]), state, self.sizes.max_action_dim)
        return self._chunk(query, self._flow(query, torch.lerp(start, self._noise(query), noise), left=noise))

    def refine(self, query: Query, matches: Sequence[Match], features: Features) -> np.ndarray:
        memory = self.network.memory
        assert memory is not None and self.model is not None
        then = Features(*(part.float() for part in self.model.centre(features)))
        start, context = self.retrieved(matches, then, query.state[None], query.stats)
        chunk = self._flow(query, memory.start(self._noise(query), start), memory.segments(context))
        return self._chunk(query, torch.lerp(start, chunk, query.settings.refinement))

    def _flow(self, query: Query, start: Tensor, segments: Tensor | None = None, left: float = 1.0) -> Tensor:
        """Integrate over the last `left` of the flow's time, in steps no longer than π0's own."""
        self._require_known(query.state)
        state = self.statistics.state(self._tensor(query.state[None]), self.sizes.max_state_dim)
        field = self.network.field(self.prefix(query.frames[None], [query.instruction]), state, segments)
        steps = math.ceil(left * self.sizes.num_inference_steps)
        # In float64, since π0's time code turns by 1,570 radians a unit and would notice a time's last float32 bit.
        start = start if start.is_mps else start.double()  # Apple's GPUs have none
        return integrate(lambda chunk, times: left * field(chunk, 1 - left * (1 - times)), start, steps).float()

    def _require_known(self, state: np.ndarray) -> None:
        centre, scale = np.array(self.statistics.state_centre), np.array(self.statistics.state_scale)
        raw = (centre == 0).all() and (scale == 1).all()  # a state that is not normalised has no known range
        if not raw and (i := far_outside(state[None], np.stack([centre - 3 * scale, centre + 3 * scale]))) is not None:
            raise ObservationError(
                f"{self.spec.state_name(i)} is {state[i]:.4g}, but this π0 knows it as {centre[i]:.4g} ± "
                f"{scale[i]:.4g}. Check its units, and that the checkpoint is for the robot {self.spec.name!r}."
            )

    def _noise(self, query: Query) -> Tensor:
        noise = torch.randn(1, self.sizes.chunk_size, self.sizes.max_action_dim, generator=query.noise)
        return noise.to(self.backbone.device)

    def _chunk(self, query: Query, chunk: Tensor) -> np.ndarray:
        return self.statistics.in_units(chunk, self._tensor(query.state[None]))[0, : self.spec.window].cpu().numpy()

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.backbone.device)
