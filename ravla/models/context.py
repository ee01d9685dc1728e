"""From places in demonstrations to the flow's start and the expert's context, alike in training and in use."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ravla.backbones import Features
from ravla.robots.aiming import Match, aimed_chunk, demo_chunk, gaps, weights
from ravla.robots.spec import RobotSpec
from ravla.robots.statistics import Statistics


class Context(NamedTuple):
    """K retrieved segments for each of B samples, best first. Numbers are normalised."""

    features: Features  # of B * K frames
    state_gap: Tensor  # (B, K, S): the segment's state, shifted by the offset, less the robot's
    chunk: Tensor  # (B, K, window, A): the segment's own actions


def layer_ranks(segments: int, layers: int) -> list[int]:
    """The segment each layer sees, 0 being the best match. Better matches get later layers, and any spare ones."""
    used = min(segments, layers)
    share, spare = divmod(layers, used)
    return [rank for rank in reversed(range(used)) for _ in range(share + (rank < spare))]


def guide(
    matches: Sequence[Match], then: Features, states: np.ndarray, stats: Statistics, spec: RobotSpec
) -> tuple[Tensor, Context]:
    """The flow's start (B, window, A) and the context, for B `states` with K consecutive `matches` each.

    The start is the mean of the re-aimed chunks, weighted by how sure each offset is.
    """
    count = len(matches) // len(states)
    rows = list(zip(matches, np.repeat(states, count, axis=0), strict=True))

    def stacked(values: list[np.ndarray]) -> Tensor:
        return torch.tensor(np.stack(values), dtype=torch.float32, device=then.patches.device).unflatten(0, (-1, count))

    def normalised(chunk: np.ndarray) -> np.ndarray:
        return (chunk - stats.action_mean) / stats.action_scale

    aimed = stacked([normalised(aimed_chunk(match, state, stats, spec)) for match, state in rows])
    shares = stacked([share for row in range(0, len(rows), count) for share in weights(matches[row : row + count])])
    gap = stacked([gaps(match, np.array([match.step]), state, spec)[0] / stats.state_scale for match, state in rows])
    demo = stacked([normalised(demo_chunk(match, state, stats, spec)) for match, state in rows])
    return (aimed * shares[..., None, None]).sum(1), Context(then, gap, demo)
