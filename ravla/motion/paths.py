"""Paths in joint space: arrays (waypoints, 7), joined by straight lines."""

import numpy as np

WAYPOINTS = 32
LEVERS = np.array([1.1, 1.1, 0.9, 0.75, 0.3, 0.3, 0.12])  # no part of the arm is further from each joint's axis
STRIDE = 0.01  # the furthest that any part moves between two postures that are checked, in metres


def lengths(paths: np.ndarray) -> np.ndarray:
    """The distance from the start to each waypoint, in radians."""
    return np.linalg.norm(np.diff(paths, axis=-2, prepend=paths[..., :1, :]), axis=-1).cumsum(-1)


def at(path: np.ndarray, marks: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The postures at `wanted`, on a scale that has the waypoints at `marks`."""
    return np.stack([np.interp(wanted, marks, joint) for joint in path.T], -1)


def spaced(path: np.ndarray, count: int = WAYPOINTS) -> np.ndarray:
    """`count` waypoints at even distances."""
    marks = lengths(path)
    return at(path, marks, np.linspace(0, marks[-1], count))


def dense(path: np.ndarray, stride: float = STRIDE) -> np.ndarray:
    """The same lines, with every waypoint and so many postures between that no part moves more than `stride`."""
    marks = np.r_[0, np.ceil(np.abs(np.diff(path, axis=0)) @ LEVERS / stride).clip(min=1).cumsum()]
    return at(path, marks, np.arange(marks[-1] + 1))


def split(path: np.ndarray, stride: float) -> tuple[np.ndarray, np.ndarray | None]:
    """The start of `path`, in which no part moves more than `stride`, and the waypoints after it, if there are any."""
    marks = np.r_[0, (np.abs(np.diff(path, axis=0)) @ LEVERS).cumsum()]
    if marks[-1] <= stride:
        return path, None
    return np.r_[path[marks < stride], at(path, marks, np.array([stride]))], path[marks > stride]


def bent(paths: np.ndarray, start: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """`paths` (n, waypoints, 7), sheared so that they run from `start` to `ends` (n, 7)."""
    ramp = np.linspace(0, 1, paths.shape[1])[:, None]
    return paths + (1 - ramp) * (start - paths[:, :1]) + ramp * (ends[:, None] - paths[:, -1:])


def jerk(path: np.ndarray) -> float:
    """The largest third difference, in radians."""
    return float(np.abs(np.diff(path, 3, axis=0)).max())
