"""What the comparer should say of a pair of segments: from labels where there are any, else from the two paths."""

from typing import NamedTuple

import numpy as np

from ravla.robots.statistics import Statistics
from ravla.training.pairs import MOVED, Item

SLIP = 0.35  # in units of the state's spread: an object this far from its demonstrated place by the hand is lost
CARRY_AHEAD = 6  # segments over which a moved object is steered from its own offset to the goal's
GRIPPING = 0.15  # a gripper that moves this share of its spread in one segment is taking or releasing something


class Target(NamedTuple):
    """See `Comparison`. Offsets are in the units of the state."""

    obj: np.ndarray
    goal: np.ndarray
    carried: float = 0.0
    slipped: bool = False


def target(item: Item, ours: int, partner: Item, theirs: int, stats: Statistics) -> Target:
    """For segment `ours` of `item` against segment `theirs` of its `partner`."""
    if item.located and partner.located:
        return _from_labels(item, ours, partner, theirs, stats)
    return _from_paths(item, ours, partner, stats)


def _from_labels(item: Item, ours: int, partner: Item, theirs: int, stats: Statistics) -> Target:
    positions, now, demo = list(item.episode.spec.positions), item.episode.labels, partner.episode.labels
    obj, goal = (now[name][ours] - demo[name][theirs] for name in ("object", "goal"))
    path = demo["object"] / stats.state_scale[positions]
    if np.linalg.norm(path[theirs] - path[min(2, theirs)]) < MOVED:  # objects settle in the first segments
        return Target(obj, goal)
    steps = np.linalg.norm(np.diff(path[theirs:], axis=0), axis=1)
    hand = item.episode.spec.state_space.difference(item.state(ours), partner.state(theirs))[positions]
    slipped = np.linalg.norm((obj - hand) / stats.state_scale[positions]) > SLIP
    return Target(obj, goal, steps[:CARRY_AHEAD].sum() / steps.sum() if steps.sum() > 0 else 1.0, bool(slipped))


def _from_paths(item: Item, ours: int, partner: Item, stats: Statistics) -> Target:
    """Where two robots grip or release, they differ as their scenes do. In between, the offset moves from one such
    place to the next over the first half of the way. With no grip at all, the robots are compared a window later."""
    spec = item.episode.spec
    space, positions = spec.state_space, list(spec.positions)
    states = space.unwrap(item.episode.states[:: spec.stride]) / stats.state_scale
    end = space.difference(item.episode.states[-1], partner.episode.states[-1])[positions]

    def difference(segment: int) -> np.ndarray:
        if segment >= len(states) - 1:
            return end
        theirs = partner.state(int(item.partners[partner][segment].mean()))
        return space.difference(item.state(segment), theirs)[positions]

    grips = 1 + np.flatnonzero((np.abs(np.diff(states[:, spec.grippers], axis=0)) > GRIPPING).any(1))
    if not len(grips):
        return Target(difference(ours + spec.window // spec.stride), end)
    before, after = grips[grips < ours], [*grips[grips >= ours], len(states) - 1][0]
    if not len(before):
        return Target(difference(after), end)
    steps = np.linalg.norm(np.diff(states[before[-1] : after + 1, positions], axis=0), axis=1)
    share = min(1.0, 2 * steps[: ours - before[-1]].sum() / (steps.sum() + 1e-9))
    return Target((1 - share) * difference(before[-1]) + share * difference(after), end)
