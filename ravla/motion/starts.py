"""First guesses at a path, for refinement to start from. Each source gives an array (n, WAYPOINTS, 7), best first."""

import numpy as np

from ravla.motion.franka import HOME
from ravla.motion.kinematics import arrived, as_pose, within_limits
from ravla.motion.library import Library
from ravla.motion.network import MotionNetwork
from ravla.motion.obstacles import Obstacles
from ravla.motion.paths import WAYPOINTS, bent, lengths, spaced
from ravla.motion.refinement import reach

RETRIEVED = 48
LINES = 16
MOST_STEPS = 100  # of the network
LENGTH_COST = 0.005  # of a radian, beside that of the obstacles along it


def retrieved(library: Library, joints: np.ndarray, target: np.ndarray, obstacles: Obstacles) -> np.ndarray:
    """The nearest paths in the library, bent to this start and target."""
    paths = library.search(obstacles.points, joints, as_pose(target), RETRIEVED)
    return _fitted(paths, joints, reach(within_limits(paths[:, -1]), target, obstacles, 12), target, obstacles)


def straight(joints: np.ndarray, target: np.ndarray, obstacles: Obstacles) -> np.ndarray:
    """Lines in joint space to several postures at the target."""
    seeds = HOME + np.random.default_rng(0).normal(0, 0.5, (LINES, 7))
    seeds[:, 0] += np.arctan2(*as_pose(target)[1::-1, 3])
    seeds[0] = joints
    ends = reach(within_limits(seeds), target, obstacles)
    return _fitted(np.zeros((LINES, WAYPOINTS, 7)), joints, ends, target, obstacles)


def rollout(network: MotionNetwork, joints: np.ndarray, target: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The network's own steps, until the hand is within 1 cm and 15° of the target or they run out."""
    path, rng = [joints], np.random.default_rng(0)
    while len(path) <= MOST_STEPS and not arrived(path[-1], target, 0.01, 15):
        path.append(within_limits(network.step(path[-1], points, target, rng)))
    return np.array(path)


def learned(network: MotionNetwork, joints: np.ndarray, target: np.ndarray, obstacles: Obstacles) -> np.ndarray:
    paths = spaced(rollout(network, joints, target, obstacles.points))[None]
    return _fitted(paths, joints, reach(paths[:, -1], target, obstacles), target, obstacles)


def _fitted(
    paths: np.ndarray, joints: np.ndarray, ends: np.ndarray, target: np.ndarray, obstacles: Obstacles
) -> np.ndarray:
    """Those of `paths` whose new end is on the target, by how little they cost."""
    paths = within_limits(bent(paths, joints, ends)[arrived(ends, target, 0.02, 10)])
    paths[:, 0] = joints
    costs = obstacles.proximity(paths).cost
    return paths[((costs.mean(1) + LENGTH_COST) * lengths(paths)[:, -1] + costs[:, -1]).argsort()]
