"""Which segments of two episodes show the same phase of a task, by dynamic time warping."""

import warnings

import numpy as np

from ravla.robots.spec import RobotSpec

COARSE_ABOVE = 2000  # segments; longer pairs are aligned at a coarser step, to keep time and memory bounded


def behaviour(actions: np.ndarray, scale: np.ndarray, spec: RobotSpec) -> np.ndarray:
    """(segments, A): the mean action until the next segment, in units of `scale`.

    Absolute targets say where the scene is as much as what is being done, so their changes are compared.
    """
    actions = spec.action_space.unwrap(actions) / scale
    if (arm := spec.arm_targets).any():
        velocity = np.gradient(actions[:, arm], axis=0)
        actions[:, arm] = velocity / (np.sqrt(np.mean(velocity**2)) + 1e-9)
    starts = np.arange(0, len(actions), spec.stride)
    return np.add.reduceat(actions, starts) / np.diff(starts, append=len(actions))[:, None]


def align(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(len(first), 2): for each row of `first`, the lowest and highest row of `second` on the DTW path (L2 cost)."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # tslearn warns about optional packages
        from tslearn.metrics import dtw_path

    step = -(-max(len(first), len(second)) // COARSE_ABOVE)
    path = np.array(dtw_path(first[::step].astype(float), second[::step].astype(float))[0])
    rows = np.arange(len(first)) // step
    low, high = path[np.searchsorted(path[:, 0], rows), 1], path[np.searchsorted(path[:, 0], rows, "right") - 1, 1]
    return np.stack([low * step, np.minimum(high * step + step - 1, len(second) - 1)], axis=1)
