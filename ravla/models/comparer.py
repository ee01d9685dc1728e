"""How the present scene differs from a retrieved one.

The network mostly sees where each patch of the retrieved frame is found in the present frame, and little of what the
patches look like. So it learns to compare, not to recognise, and that carries over to objects it has never seen.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ravla.backbones import Features, Shape
from ravla.config import ComparerConfig
from ravla.robots.aiming import Match
from ravla.robots.spec import RobotSpec
from ravla.robots.statistics import Statistics

LOOK_AHEAD = (1, 2, 4, 7, 11)  # segments; where the demonstration goes next shows which object matters
MATCH, LOOKS, TOKEN, HEADS = 64, 8, 64, 4
GEOMETRY = 8  # channels of a token that hold its place and displacement as plain numbers
TOLERANCE = 0.1  # offset errors are counted in this share of the state's spread


class Comparison(NamedTuple):
    """Offsets are (B, positions), in units of the state's spread. The rest is (B,)."""

    obj: Tensor  # the offset of the object that is handled
    goal: Tensor  # the offset of the place where it ends up
    carried: Tensor  # 0 to 1: how far the demonstration's path from here depends on the goal, and not the object
    log_error: Tensor  # the log of the error expected in `offset`
    log_goal_error: Tensor  # and in `goal`
    same_task: Tensor  # the logit that both frames show the same kind of scene
    slipped: Tensor  # the logit that the demonstration is moving an object which the robot has missed or lost

    @property
    def offset(self) -> Tensor:
        """What to add to the demonstration's path."""
        return torch.lerp(self.obj, self.goal, self.carried[:, None])


def describe(state: np.ndarray, demo: np.ndarray, segment: int, stats: Statistics, spec: RobotSpec) -> np.ndarray:
    """The comparer's numbers: the robot's `state` beside a demonstration's states `demo`, around `segment`."""
    last, step = len(demo) - 1, segment * spec.stride
    others = np.clip([*(step + n * spec.stride for n in (-4, -1, *LOOK_AHEAD)), last], 0, last)
    now = stats.normalised(state, spec)
    then = now + spec.state_space.difference(demo[step], state) / stats.state_scale
    path = spec.state_space.difference(demo[others], demo[step]) / stats.state_scale
    remaining = min((last - step) / spec.stride / LOOK_AHEAD[-1], 2)
    return np.concatenate([now - then, now, then, path.ravel(), [remaining]]).astype(np.float32)


class Matcher(nn.Module):
    """One token for each patch of the retrieved frame: where that patch is now, and how sure the match is."""

    coordinates: Tensor
    neighbours: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.project = nn.Linear(shape.width, MATCH + LOOKS, bias=False)
        self.log_sharpness = nn.Parameter(torch.full((shape.cameras, 1, 1), 2.5))
        self.embed = nn.Linear(48, TOKEN)
        self.places = nn.Parameter(0.02 * torch.randn(shape.cameras, shape.patches, TOKEN))
        cells = torch.cartesian_prod(torch.arange(shape.side), torch.arange(shape.side))
        place = (2 * cells + 1) / shape.side - 1
        self.register_buffer("coordinates", torch.cat([place, place.square().sum(1, True)], 1), persistent=False)
        around = (cells[:, None] + torch.cartesian_prod(*[torch.arange(-1, 2)] * 2)) % shape.side
        rows = shape.patches * torch.arange(shape.patches)[:, None]
        self.register_buffer("neighbours", rows + around[..., 0] * shape.side + around[..., 1], persistent=False)

    def _read(self, features: Features) -> tuple[Tensor, Tensor]:
        key, looks = self.project(features.patches).split([MATCH, LOOKS], -1)
        key = key.contiguous()
        size = (key * key).sum(-1, True).add(0.05).rsqrt()  # background is short, and then matches nothing well
        if self.training:  # half of the samples must do without appearance
            looks = looks * F.dropout(torch.ones_like(looks[:, :, :1, :1]), 0.5)
        return (key * size).to(key.dtype), torch.cat([looks, -size.log()], -1)

    def _find(self, queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each query: the displacement to its soft match, that match's spread, and the nearby correlations."""
        scores = queries @ keys.mT.contiguous()
        expected = (scores.softmax(-1).to(keys.dtype) @ self.coordinates.to(keys.dtype)).float()
        nearby = scores.flatten(-2)[..., self.neighbours]
        spread = (expected[..., 2:] - expected[..., :2].square().sum(-1, True)).clamp(min=0).add(0.01).log() / 2
        return expected[..., :2] - self.coordinates[:, :2], spread, nearby / 8

    def forward(self, now: Features, then: Features) -> tuple[Tensor, Tensor]:
        (keys_now, looks_now), (keys_then, looks_then) = self._read(now), self._read(then)
        queries = keys_then * self.log_sharpness.exp().to(keys_then.dtype)
        moved, spread, nearby = self._find(queries, keys_now)
        # Matching the frame with itself measures each patch's bias, so that equal frames give exactly no motion.
        bias, own_spread, own_nearby = self._find(queries, keys_then)
        flow, place = moved - bias, self.coordinates[:, :2].expand_as(moved)
        geometry = torch.cat([place, 3 * flow, (12 * flow).tanh(), place + bias], -1).to(nearby.dtype)
        evidence = [
            geometry,
            spread,
            own_spread,
            3 * bias,
            own_nearby,
            2 * (nearby - own_nearby),
            looks_then,
            looks_now,
        ]
        return self.embed(torch.cat([part.to(nearby.dtype) for part in evidence], -1)), geometry


class Comparer(nn.Module):
    positions: Tensor

    def __init__(self, config: ComparerConfig, shape: Shape, spec: RobotSpec) -> None:
        super().__init__()
        width, read = config.width, shape.cameras * HEADS * TOKEN
        self.register_buffer("positions", torch.tensor(spec.positions), persistent=False)
        self.matcher = Matcher(shape)
        self.numbers = _mlp((6 + len(LOOK_AHEAD)) * spec.state_dim + 1, width, width)
        self.modulate = nn.Linear(width, shape.cameras * 2 * TOKEN)
        self.mix = _mlp(TOKEN, TOKEN, TOKEN - GEOMETRY)
        # Each head also looks around a point of the image, which it learns to put where the demonstration is heading.
        self.queries = nn.ModuleList(nn.Linear(width, read + shape.cameras * HEADS * 3) for _ in range(config.layers))
        self.updates = nn.ModuleList(_mlp(read + width, width, width) for _ in range(config.layers))
        self.head = _mlp(width, width, 4 * len(self.positions) + 5)

    def forward(self, now: Features, then: Features, numbers: Tensor) -> Comparison:
        summary = self.numbers(numbers).float()
        tokens, geometry = self.matcher(now, then)
        batch, cameras = tokens.shape[:2]
        gate, shift = self.modulate(summary).view(batch, cameras, 1, -1).chunk(2, -1)
        tokens = F.gelu(torch.addcmul(shift, tokens + self.matcher.places.to(tokens.dtype), 1 + gate))
        tokens = torch.cat([self.mix(tokens), geometry], -1)
        turned = tokens.mT.contiguous()
        for query, update in zip(self.queries, self.updates, strict=True):
            normed = F.layer_norm(summary, summary.shape[-1:])
            what, point, focus = query(normed).view(batch, cameras, HEADS, -1).split([TOKEN, 2, 1], -1)
            distance = (point.float()[..., None, :] - self.matcher.coordinates[:, :2]).square().sum(-1)
            scores = (what @ turned).float() / 4 - F.softplus(focus.float()) * 2 * distance
            summary = summary + update(torch.cat([normed, (scores.softmax(-1) @ tokens).flatten(1)], 1))
        with torch.autocast(numbers.device.type, enabled=False):
            out = self.head(F.layer_norm(summary, summary.shape[-1:]))
        # A camera on the hand sees the offset less the hand's own displacement, which is known exactly.
        seen, share = out[:, 5:].view(batch, 2, 2, -1).unbind(1)
        obj, goal = (seen + share.sigmoid() * numbers.index_select(1, self.positions)[:, None]).unbind(1)
        return Comparison(obj, goal, out[:, 0].sigmoid(), *out[:, 1:5].T)


def compare(
    comparer: Callable[[Tensor], Comparison],
    states: np.ndarray,
    matches: Sequence[Match],
    stats: Statistics,
    spec: RobotSpec,
) -> list[Match]:
    """Each match with what `comparer`, which has the frames and is given the numbers, finds for that row's state."""
    numbers = [describe(state, m.demo.states, m.segment, stats, spec) for state, m in zip(states, matches, strict=True)]
    found = comparer(torch.from_numpy(np.stack(numbers)))
    offsets = found.offset.cpu().numpy() * stats.state_scale[list(spec.positions)]
    uncertainty = found.log_error.exp()
    distance = found.obj.norm(dim=1) + found.goal.norm(dim=1) + 2 * (uncertainty + found.log_goal_error.exp())
    beliefs = torch.stack([uncertainty, found.same_task.sigmoid(), found.slipped.sigmoid(), distance], 1).tolist()
    return [Match(m.demo, m.step, m.segment, offsets[row], *beliefs[row]) for row, m in enumerate(matches)]


def offset_loss(offset: Tensor, target: Tensor, log_error: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each sample's loss and error. The loss flattens for large errors, since some offsets cannot be seen at all."""
    error = (offset - target).square().sum(1).add(1e-6).sqrt()
    calibration = 0.0 if log_error is None else error.detach() / log_error.exp() + log_error
    return (error / TOLERANCE).log1p() + 0.1 * calibration, error.detach()


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))
