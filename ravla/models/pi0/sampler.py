"""π0 as the policy's expert: from frames and retrieved places to a chunk in the robot's units."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ravla.backbones import Features
from ravla.core.errors import ConfigError, ObservationError
from ravla.models.context import Context, guide
from ravla.models.flow import integrate
from ravla.models.pi0.conventions import Normaliser
from ravla.models.pi0.expert import Design, Pi0Expert
from ravla.models.pi0.prefix import Prefix, embed_images, read_prefix
from ravla.policy.flow import Look
from ravla.policy.places import Place
from ravla.robots.aiming import Match, aimed_chunk
from ravla.robots.spec import RobotSpec
from ravla.robots.statistics import Statistics, far_outside

if TYPE_CHECKING:
    from ravla.models.pi0.backbones import Pi0Backbone


class Pi0:
    """An expert and its backbone, for one robot. Training and use share `prefix` and `retrieved`."""

    def __init__(self, expert: Pi0Expert, backbone: "Pi0Backbone", spec: RobotSpec) -> None:
        self.expert, self.backbone, self.spec = expert, backbone, spec
        self.statistics, self.sizes = expert.design.statistics, expert.architecture
        self.horizon = replace(spec, window=self.sizes.chunk_size)  # π0's chunks outlast the robot's

    @classmethod
    def stock(cls, backbone: "Pi0Backbone", spec: RobotSpec, cameras: list[str]) -> "Pi0":
        """The backbone's own π0, as it was released."""
        design = Design.of(backbone.release, Normaliser.read(backbone.release), spec, cameras)
        return cls(Pi0Expert(backbone.stock, design), backbone, spec)

    def prefix(self, frames: np.ndarray, instructions: Sequence[str]) -> Prefix:
        """Of uint8 (B, cameras, size, size, 3) frames. The cached features are too coarse to stand in for them."""
        backbone, trained, pixels = self.backbone, self.expert.vlm, self.backbone.pixels(frames)
        images = backbone.images(pixels) if trained is None else embed_images(trained, pixels)
        words = [backbone.words(instruction) for instruction in instructions]
        return read_prefix(backbone.vlm if trained is None else trained, images[:, self.expert.design.cameras], words)

    def retrieved(
        self, matches: Sequence[Match], then: Features, states: np.ndarray, stats: Statistics
    ) -> tuple[Tensor, Context]:
        """`guide`, with the start in π0's terms."""
        start, context = guide(matches, then, states, stats, self.horizon)
        in_units = start * self._tensor(stats.action_scale) + self._tensor(stats.action_mean)
        return self.statistics.actions(in_units, self._tensor(states), self.sizes.max_action_dim), context

    def alone(self, look: Look) -> np.ndarray:
        """From noise, with no demonstration."""
        return self._chunk(look, self._flow(look, self._noise(look)))

    def primed(self, look: Look, place: Place, stats: Statistics, noise: float) -> np.ndarray:
        """Join the flow where it has this share of `noise` left, as if it were heading for the demonstrated chunk."""
        match = Match(*place, offset=np.zeros(len(self.spec.positions), np.float32))
        demo = self._tensor(aimed_chunk(match, look.state, stats, self.horizon)[None])
        demo = self.statistics.actions(demo, self._tensor(look.state[None]), self.sizes.max_action_dim)
        return self._chunk(look, self._flow(look, torch.lerp(demo, self._noise(look), noise), left=noise))

    def guided(
        self, look: Look, matches: Sequence[Match], then: Features, stats: Statistics, share: float
    ) -> np.ndarray:
        """From the re-aimed chunks, attending to their segments. `share` of the correction is applied."""
        memory = self.expert.memory
        assert memory is not None
        start, context = self.retrieved(matches, then, look.state[None], stats)
        features = Features(*(part.float() for part in context.features))
        segments = memory.segments(context._replace(features=features))
        chunk = self._flow(look, memory.start(self._noise(look), start), segments)
        return self._chunk(look, torch.lerp(start, chunk, share))

    def _flow(self, look: Look, start: Tensor, segments: Tensor | None = None, left: float = 1.0) -> Tensor:
        """Integrate over the last `left` of the flow's time, in steps no longer than π0's own."""
        if look.frames is None:
            raise ConfigError("π0 reads the frames themselves, not only their features; pass frames= too.")
        self._require_known(look.state)
        state = self.statistics.state(self._tensor(look.state[None]), self.sizes.max_state_dim)
        field = self.expert.field(self.prefix(look.frames[None], [look.instruction]), state, segments)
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

    def _noise(self, look: Look) -> Tensor:
        noise = torch.randn(1, self.sizes.chunk_size, self.sizes.max_action_dim, generator=look.noise)
        return noise.to(self.backbone.device)

    def _chunk(self, look: Look, chunk: Tensor) -> np.ndarray:
        return self.statistics.in_units(chunk, self._tensor(look.state[None]))[0, : self.spec.window].cpu().numpy()

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.backbone.device)
