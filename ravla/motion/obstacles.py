"""A point cloud as something to keep away from: a quick estimate for optimising, and an exact check."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ravla.motion.franka import MOVING, arm
from ravla.motion.kernels import add_risk, fill_nearest, fill_proximity
from ravla.motion.kinematics import frames, places
from ravla.motion.paths import STRIDE, dense

CELL, RISK_CELL = 0.02, 0.03  # the spacing of the two grids
WORKSPACE = np.array([[-1.04, -1.04, -0.5], [1.04, 1.04, 1.4]])  # around all that the arm can reach
FLOOR_NOISE = 0.008  # points this near the floor are the floor
MARGIN = 0.03  # within this, an obstacle pushes the arm away
CLEARANCE = STRIDE / 2  # with this at every posture that is checked, the arm is clear between them too
ON_ARM = CLEARANCE + 0.001  # points this near the arm's spheres are taken to be the arm
THIN = 0.008  # the side of a cube in which one remembered point is kept
SHARED = 8  # postures that share a look-up in the exact check


class Proximity(NamedTuple):
    push: np.ndarray  # (..., 7): the way down the cost
    cost: np.ndarray
    gap: np.ndarray  # the least, in metres, up to the margin; below 0 in a collision


def in_workspace(points: np.ndarray, floor: float) -> np.ndarray:
    """The points that the arm could meet above the floor. Those that are not finite are not among them."""
    within = ((points > WORKSPACE[0]) & (points < WORKSPACE[1])).all(1)
    return points[within & (points[:, 2] > floor + FLOOR_NOISE)]


def off_arm(points: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """Which of `points` are not part of the arm at `joints`."""
    centres, kept = places(joints, arm().spheres), np.ones(len(points), bool)
    for body, distances in enumerate(cdist(places(joints, arm().bounds), points)):
        near, own = np.flatnonzero(distances < arm().bounds[body, 3] + ON_ARM), slice(*arm().firsts[body : body + 2])
        kept[near] &= (cdist(points[near], centres[own]) > arm().spheres[own, 3] + ON_ARM).all(1)
    return kept


def without_arm(cloud: np.ndarray, joints: np.ndarray, floor: float) -> np.ndarray:
    """What a camera's `cloud` shows of the obstacles."""
    points = in_workspace(cloud, floor)
    return points[off_arm(points, joints)]


def thinned(points: np.ndarray) -> np.ndarray:
    """The first point in each small cube, of points in the workspace."""
    cubes = ((points - WORKSPACE[0]) / THIN).astype(np.int64) @ [1 << 40, 1 << 20, 1]
    return points[np.sort(np.unique(cubes, return_index=True)[1])]


class Obstacles:
    risk: np.ndarray | None = None  # from `OccupancyMap.risk`; it adds to the cost, and changes no gap

    def __init__(self, points: np.ndarray, floor: float = 0.0) -> None:
        self.points, self.floor = np.ascontiguousarray(in_workspace(points, floor), float), float(floor)

    @cached_property
    def _grid(self) -> tuple[np.ndarray, np.ndarray]:
        """Each node's nearest point; and the first node with the spacing. Beyond the grid, its edge answers."""
        around = self.points if len(self.points) else np.zeros((1, 3))
        low, high = around.min(0) - 3 * CELL, around.max(0) + 3 * CELL
        nearest = np.full(np.ceil((high - low) / CELL).astype(int) + 1, -1, np.int32)
        fill_nearest((self.points - low) / CELL, nearest, np.full(nearest.shape, np.inf, np.float32))
        return nearest, np.r_[low, CELL]

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points, leafsize=32, balanced_tree=False, compact_nodes=False)

    def proximity(self, joints: np.ndarray, margin: float = MARGIN) -> Proximity:
        """How near each posture is to the points, the floor and the arm itself. Gaps are right to a few mm."""
        poses = frames(joints).reshape(-1, 9, 4, 4)
        out = np.zeros((len(poses), 9))
        fill_proximity(poses, arm(), self.points, *self._grid, self.floor, margin, out)
        if self.risk is not None:
            add_risk(poses, arm(), self.risk, np.r_[WORKSPACE[0], RISK_CELL], out)
        out = out.reshape(*joints.shape[:-1], 9)
        return Proximity(out[..., :7], out[..., 7], out[..., 8])

    def keeps(self, joints: np.ndarray, clearance: float) -> bool:
        """Whether all postures (n, 7) keep `clearance` from every point and the floor, and have no self-collision."""
        if Obstacles(self.points[:0], self.floor).proximity(joints, clearance).gap.min() < clearance:
            return False
        spheres = arm().spheres[arm().firsts[MOVING] :]
        centres, needed = places(joints, spheres), spheres[:, 3] + clearance
        # Most spheres are shown to be clear by one look-up for several postures.
        anchors, rows, limit = centres[::SHARED], np.arange(len(joints)) // SHARED, needed.max() + MARGIN
        known = self.tree.query(anchors, distance_upper_bound=limit)[0].clip(max=limit)
        unproven = known[rows] - np.linalg.norm(centres - anchors[rows], axis=-1) < needed
        distances = self.tree.query(centres[unproven], distance_upper_bound=needed.max())[0]
        return bool((distances >= needed[unproven.nonzero()[1]]).all())

    def clear(self, path: np.ndarray, clearance: float = CLEARANCE) -> bool:
        """Whether the arm touches nothing, nor itself, anywhere along `path`."""
        return self.keeps(dense(path), clearance)
