"""Problems in a scene, the experts' answers to them, and MπNets' rules for keeping an answer and for success."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from ravla.motion.experts import EXPERTS
from ravla.motion.franka import HAND, HOME, arm, moved
from ravla.motion.kinematics import arrived, hand_pose, within_limits
from ravla.motion.obstacles import Obstacles
from ravla.motion.paths import jerk
from ravla.motion.refinement import reach
from ravla.motion.scenes import KINDS, Scene, holds, new_scene, new_targets, surface
from ravla.motion.world import World

TRAINING, TESTING = 1, 2  # separate streams of random numbers, so that no seed gives a scene of both
ROOM = 0.012  # between the scene and the arm's spheres, at a start and at a goal
DRAWN, TARGETS, SEEDS = 300, 24, 3  # poses drawn in a scene, those reached for, and the postures to reach from
FROM_HOME = 0.25  # the share of problems that start in the open
MOST_JERK, MOST_MISS = 0.15, 0.05


@dataclass(frozen=True)
class Problem:
    start: np.ndarray  # (7,)
    target: np.ndarray  # (4, 4)
    region: np.ndarray  # (8,): the hole, drawer or table that the target is in
    goals: np.ndarray  # (n, 7): free postures at the target, nearest to the start first; for experts and baselines


class KnownScene:
    """A scene with all that is known of it."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self.world, self.obstacles = scene, World(scene), Obstacles(surface(scene.solids))

    def problems(self, rng: np.random.Generator) -> Iterator[Problem]:
        """To each target that the arm can hold, from another region, or from near its home."""
        regions = rng.integers(len(self.scene.regions), size=DRAWN)
        targets = new_targets(self.scene, regions, rng)
        fitting = np.flatnonzero(self._fits_hand(targets))[:TARGETS]
        regions, targets = regions[fitting], targets[fitting]
        if not len(targets):
            return
        seeds = HOME + rng.normal(0, 0.5, (len(targets), SEEDS, 7))
        seeds[..., 0] += np.arctan2(targets[:, 1, 3], targets[:, 0, 3])[:, None]
        postures, free = self._reach(seeds, targets[:, None])
        held = np.flatnonzero(free.any(1))
        for end in held:
            apart = np.linalg.norm(targets[held, :3, 3] - targets[end, :3, 3], axis=1) > 0.25
            others = held[apart & ((regions[held] != regions[end]) | (len(self.scene.regions) == 1))]
            start = within_limits(HOME + rng.uniform(-0.4, 0.4, 7))
            if rng.random() > FROM_HOME:
                if not len(others):
                    continue
                start = postures[other := rng.choice(others), free[other].argmax()]
            nearby, fits = self._reach(start[None], targets[end])
            goals = np.r_[nearby[fits], postures[end, free[end]]]
            if self._free(start):
                order = np.linalg.norm(goals - start, axis=1).argsort()
                yield Problem(start, targets[end], self.scene.regions[regions[end]], goals[order])

    def solve(self, problem: Problem, rng: np.random.Generator) -> tuple[str, np.ndarray] | None:
        """The first expert whose path is not rejected, and that path."""
        for name, expert in EXPERTS.items():
            path = expert(problem.start, problem.goals, self.obstacles, rng)
            if path is not None and not rejection(path, problem.target, self.world):
                return name, path
        return None

    def _fits_hand(self, targets: np.ndarray) -> np.ndarray:
        spheres = arm().spheres[arm().firsts[HAND] :: 3]
        centres = moved(targets @ np.linalg.inv(arm().origins[7]), spheres[:, :3])
        gaps = self.obstacles.tree.query(centres, distance_upper_bound=spheres[:, 3].max() + ROOM)[0] - spheres[:, 3]
        return (gaps > ROOM).all(1) & (np.linalg.norm(targets[:, :2, 3], axis=1) < 0.9)

    def _reach(self, seeds: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        postures = reach(within_limits(seeds), targets, self.obstacles)
        near = arrived(postures, targets) & (self.obstacles.proximity(postures).gap > ROOM)
        near[near] = [self._free(posture) for posture in postures[near]]
        return postures, near

    def _free(self, joints: np.ndarray) -> bool:
        return self.obstacles.keeps(joints[None], ROOM) and not self.world.collides(joints[None])


def past_limits(path: np.ndarray) -> bool:
    return bool(((path < arm().limits[0]) | (path > arm().limits[1])).any())


def rejection(path: np.ndarray, target: np.ndarray, world: World) -> str | None:
    """Why `path` is no example to learn from, if it is none."""
    if past_limits(path):
        return "limits"
    if jerk(path) > MOST_JERK:
        return "jerk"
    if not arrived(path[-1], target, MOST_MISS, 180):
        return "miss"
    return "collision" if world.collides(path) else None


def on_target(joints: np.ndarray, problem: Problem) -> bool:
    """Within 1 cm and 15°, and in the right region."""
    return bool(arrived(joints, problem.target, 0.01, 15)) and holds(problem.region, hand_pose(joints)[:3, 3])


def unseen_problem(seed: int) -> tuple[str, KnownScene, Problem]:
    """A problem that an expert solves, in a scene of its own. Seeds take the kinds of scene in turn.

    For four seeds in five, the straight line to the nearest goal must collide.
    """
    kind = KINDS[seed % len(KINDS)]
    for attempt in count():
        rng = np.random.default_rng([TESTING, seed, attempt])
        known = KnownScene(new_scene(kind, rng))
        for problem in known.problems(rng):
            hard = seed % 5 == 0 or known.world.collides(np.array([problem.start, problem.goals[0]]))
            if hard and known.solve(problem, rng):
                return kind, known, problem
    raise AssertionError
