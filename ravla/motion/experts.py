"""The two planners that make the data. Both know the whole scene, and neither runs when the arm is used."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from ravla.motion.franka import arm
from ravla.motion.kinematics import capped, hand_pose, towards, within_limits
from ravla.motion.obstacles import CLEARANCE, Obstacles
from ravla.motion.paths import LEVERS, WAYPOINTS, at, lengths, spaced
from ravla.motion.refinement import clear_paths
from ravla.motion.rrt import connect

Expert = Callable[[np.ndarray, np.ndarray, Obstacles, np.random.Generator], np.ndarray | None]
ROUTES = 6  # that the task-space expert tries
ITERATIONS = 3000  # of RRT-Connect; a count and not a time, so that a seed gives the same result on any machine
BRANCH = 0.6  # radians by which its trees grow at a time
SHORTCUTS = 40
EDGE_STRIDE = 0.04


def task_space(start: np.ndarray, goals: np.ndarray, scene: Obstacles, rng: np.random.Generator) -> np.ndarray | None:
    """The hand backs out, crosses over and approaches along its own axis. The joints follow, and are then refined."""
    ends = hand_pose(np.array([start, goals[0]]))
    routes = np.tile(np.eye(4), (ROUTES, WAYPOINTS, 1, 1))
    shares = (1.5 * np.linspace(0, 1, WAYPOINTS) - 0.25).clip(0, 1)
    routes[..., :3, :3] = Slerp([0, 1], Rotation.from_matrix(ends[:, :3, :3]))(shares).as_matrix()
    for route in routes:
        out, back = ends[:, :3, 3] - ends[:, :3, 2] * rng.uniform(0.05, 0.35, (2, 1))
        middle = (out + back) / 2
        middle[:2] *= max(1, rng.uniform(0.25, 0.45) / (np.linalg.norm(middle[:2]) + 1e-9))  # around the base
        route[:, :3, 3] = spaced(np.array([ends[0, :3, 3], out, middle, back, ends[1, :3, 3]]))
    paths = np.tile(start, (ROUTES, WAYPOINTS, 1))
    for step in range(1, WAYPOINTS):
        last = paths[:, step - 1]
        wish = capped((goals[0] - last) / (WAYPOINTS - step), 0.1)
        paths[:, step] = within_limits(last + towards(last, routes[:, step], wish))
    return next(clear_paths(paths, ends[1], scene), None)


def joint_space(start: np.ndarray, goals: np.ndarray, scene: Obstacles, rng: np.random.Generator) -> np.ndarray | None:
    """RRT-Connect to any of `goals`, then shortcuts and refinement."""

    def free(one: np.ndarray, other: np.ndarray) -> bool:
        shares = np.linspace(1, 0, int(np.abs(other - one) @ LEVERS / EDGE_STRIDE) + 2)[:, None]
        postures = one + shares * (other - one)
        return all(scene.proximity(part, CLEARANCE).gap.min() >= CLEARANCE for part in (postures[::5], postures))

    low, high = within_limits(arm().limits)
    if (found := connect(start, goals, rng.uniform(low, high, (ITERATIONS, 7)), free, BRANCH)) is None:
        return None
    for _ in range(SHORTCUTS):
        marks = lengths(found)
        cuts = np.sort(rng.uniform(0, marks[-1], 2))
        if free(*(short := at(found, marks, cuts))):
            found = np.concatenate([found[marks < cuts[0]], short, found[marks > cuts[1]]])
    return next(clear_paths(found[None], hand_pose(goals[0]), scene), None)


EXPERTS: dict[str, Expert] = {"task-space": task_space, "joint-space": joint_space}
