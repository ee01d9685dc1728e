"""Pushing many paths at once out of the obstacles, with their ends held on the start and the target.

This is CHOMP with a goal set: the last posture may be any that puts the hand on the target.
"""

from collections.abc import Iterator

import numpy as np

from ravla.motion.kinematics import arrived, capped, towards, within_limits
from ravla.motion.obstacles import CLEARANCE, Obstacles
from ravla.motion.paths import WAYPOINTS, lengths, spaced

GOLDEN = (5**0.5 - 1) / 2
RATE = 0.1  # radians for each unit of push
TENSION = 0.3  # the share of the way to its neighbours' middle that a waypoint moves in a step
REACH = 1.5  # waypoints over which a push is spread
USUAL = 2.5  # radians: the length of a path
ROUNDS = ((12, 0.12), (12, 0.08), (16, 0.05), (24, 0.03))  # steps, and their greatest length
_ROWS = np.arange(WAYPOINTS) / REACH
_SPREAD = np.exp(-((_ROWS[:, None] - _ROWS) ** 2) / 2) - np.exp(-((_ROWS[:, None] + _ROWS) ** 2) / 2)  # 0 at the start


def reach(seeds: np.ndarray, targets: np.ndarray, obstacles: Obstacles, steps: int = 20) -> np.ndarray:
    """Inverse kinematics from `seeds` (..., 7), using the spare joint to keep clear. Some may not arrive."""
    joints = seeds
    for step in range(steps):
        wish = capped(0.5 * obstacles.proximity(joints).push, 0.2) if steps // 3 <= step < steps - 3 else None
        joints = within_limits(joints + towards(joints, targets, wish))
    return joints


def refine(
    paths: np.ndarray, target: np.ndarray, obstacles: Obstacles, steps: int, length: float
) -> tuple[np.ndarray, np.ndarray]:
    """`paths` (n, WAYPOINTS, 7) after `steps` of at most `length`, and what each still costs."""
    paths, costs = np.array([spaced(path) for path in paths]), []
    longest = length * (lengths(paths)[:, -1:, None] / USUAL).clip(0.2, 1)  # or a short path would thrash
    for step in range(steps):
        share = step * GOLDEN % 1  # each step looks elsewhere on the lines, so that no thin wall slips between
        looked_at = np.concatenate([paths[:, :-1] + share * np.diff(paths, axis=1), paths[:, -1:]], 1)
        push, cost, _ = obstacles.proximity(looked_at)
        passed_on = share * push[:, :-1]
        push[:, :-1] -= passed_on
        push[:, 1:] += passed_on
        move = capped(RATE * _SPREAD @ push, longest)
        paths[:, 1:-1] += TENSION * np.diff(paths, 2, axis=1) / 2
        move += _SPREAD[:, -1:] * (towards(paths[:, -1], target, move[:, -1]) - move[:, -1])[:, None]
        paths[:, 1:] = within_limits(paths + move)[:, 1:]
        costs.append(cost.sum(1))
    for _ in range(2):
        paths[:, -1] = within_limits(paths[:, -1] + towards(paths[:, -1], target))
    return paths, np.mean(costs[-3:], 0) * lengths(paths)[:, -1]


def clear_paths(
    paths: np.ndarray, target: np.ndarray, obstacles: Obstacles, room: float = CLEARANCE
) -> Iterator[np.ndarray]:
    """Refine `paths`, dropping the worse half after each round. Yields those that become clear, best first.

    At first a path must keep `room`. That demand falls with each round, to `CLEARANCE` in the last.
    """
    for (steps, length), clearance in zip(ROUNDS, np.linspace(room, CLEARANCE, len(ROUNDS)), strict=True):
        paths, costs = refine(paths, target, obstacles, steps, length)
        order = costs.argsort()
        hopeful = arrived(paths[:, -1], target) & (obstacles.proximity(paths).gap.min(1) >= clearance)
        for best in order[hopeful[order]]:
            if obstacles.clear(paths[best], clearance):
                yield paths[best]
        paths = paths[order[: max(len(paths) // 2, 2)]]
