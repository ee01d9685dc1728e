"""RRT-Connect (Kuffner and LaValle, 2000): two trees that take turns to explore, and to reach for each other."""

from collections.abc import Callable

import numpy as np

Free = Callable[[np.ndarray, np.ndarray], bool]  # whether the straight line between two points is clear


class RandomTree:
    """Points, each joined by a free line to a parent, back to one of `roots`."""

    def __init__(self, roots: np.ndarray, free: Free, stride: float) -> None:
        self.points, self._parents = np.array(roots, float), [-1] * len(roots)
        self._free, self._stride = free, stride

    def extend(self, target: np.ndarray) -> bool:
        """Add the point a stride from the nearest towards `target`, or `target` itself, unless the way is blocked."""
        distances = np.linalg.norm(self.points - target, axis=1)
        parent = int(distances.argmin())
        near, distance = self.points[parent], distances[parent]
        point = target if distance <= self._stride else near + (target - near) * self._stride / distance
        if not self._free(near, point):
            return False
        self.points = np.vstack([self.points, point])
        self._parents.append(parent)
        return True

    def reach(self, target: np.ndarray) -> bool:
        """Extend until `target` is the newest point, or the way is blocked."""
        while self.extend(target):
            if np.array_equal(self.points[-1], target):
                return True
        return False

    def branch(self) -> np.ndarray:
        """The points from the newest back to its root."""
        rows = [len(self.points) - 1]
        while self._parents[rows[-1]] >= 0:
            rows.append(self._parents[rows[-1]])
        return self.points[rows]


def connect(start: np.ndarray, goals: np.ndarray, samples: np.ndarray, free: Free, stride: float) -> np.ndarray | None:
    """Waypoints at most `stride` apart, from `start` (d,) to one of `goals` (n, d). None once `samples` are used up."""
    forward, backward = RandomTree(start[None], free, stride), RandomTree(goals, free, stride)
    explorer, other = forward, backward
    for sample in samples:
        if explorer.extend(sample) and other.reach(explorer.points[-1]):
            return np.concatenate([forward.branch()[::-1], backward.branch()[1:]])
        explorer, other = other, explorer
    return None
