"""What a depth camera has shown so far, and where it could not see.

Only seen points forbid a path. But furniture goes on behind whatever hides it, so hidden space near them is a risk.
"""

from functools import cache

import numpy as np
from scipy import ndimage

from ravla.motion.obstacles import RISK_CELL, WORKSPACE, off_arm, thinned, without_arm

SHAPE = tuple(np.ceil(np.ptp(WORKSPACE, axis=0) / RISK_CELL).astype(int) + 1)
BINS = 360  # of directions from the camera, in a full turn
BEHIND = 0.02  # metres behind a surface, from which a place counts as hidden
FADE = 0.15  # metres from the nearest seen point, over which the risk falls by e
BLUR = 0.02  # metres
WEIGHT = 0.015  # the cost of a sphere in hidden space beside a seen point


def _polar(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y, z = offsets.astype(np.float32).T
    level = np.sqrt(x * x + y * y)
    around, up = (((angle / (2 * np.pi) + 0.5) * BINS).astype(int) % BINS for angle in np.arctan2([y, z], [x, level]))
    return around * BINS + up, np.sqrt(level * level + z * z)


@cache
def _nodes() -> np.ndarray:
    return (WORKSPACE[0] + RISK_CELL * np.indices(SHAPE).reshape(3, -1).T).astype(np.float32)


class OccupancyMap:
    def __init__(self, floor: float) -> None:
        self.floor, self.points = floor, np.empty((0, 3))
        self._hidden: np.ndarray | None = None  # the nodes that no look has shown
        self._views: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # that `_hidden` does not include yet

    def add(self, joints: np.ndarray, cloud: np.ndarray, camera: np.ndarray | None) -> None:
        """Earlier looks' points are thinned; this one's are all kept."""
        self.points = np.concatenate([thinned(self.points), without_arm(cloud, joints, self.floor)])
        if camera is not None:
            depths = np.full(BINS * BINS, np.inf, np.float32)
            np.minimum.at(depths, *_polar(cloud - camera))
            self._views.append((joints, camera, depths))

    def risk(self) -> np.ndarray | None:
        """On the nodes of a grid, (x, y, z, 4): the way down the risk, and the risk. None if no camera was given."""
        for joints, camera, depths in self._views:
            rows = np.flatnonzero(_nodes()[:, 2] > self.floor) if self._hidden is None else self._hidden
            bins, ranges = _polar(_nodes()[rows] - camera)
            rows = rows[ranges > depths[bins] + BEHIND]
            self._hidden = rows[off_arm(_nodes()[rows], joints)]
        self._views.clear()
        if self._hidden is None or not len(self.points):
            return None
        empty, risk = np.ones(SHAPE, bool), np.zeros(SHAPE, np.float32)
        empty[tuple(((self.points - WORKSPACE[0]) / RISK_CELL).round().astype(int).T)] = False
        risk.flat[self._hidden] = np.exp(-ndimage.distance_transform_edt(empty).flat[self._hidden] * RISK_CELL / FADE)
        risk = ndimage.gaussian_filter(WEIGHT * risk, BLUR / RISK_CELL, truncate=2.5)
        return np.stack([*np.gradient(-risk, RISK_CELL), risk], -1)
