"""Trials on unseen problems, judged by MuJoCo."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from ravla.core.devices import choose_device
from ravla.core.errors import ConfigError, NoPathError
from ravla.core.files import suggest
from ravla.core.processes import worker_pool
from ravla.core.progress import track
from ravla.evaluation.scores import tally
from ravla.motion.experts import EXPERTS
from ravla.motion.obstacles import without_arm
from ravla.motion.planner import SOURCES, Planner
from ravla.motion.problems import KnownScene, Problem, on_target, past_limits, unseen_problem
from ravla.motion.scenes import KINDS
from ravla.motion.starts import rollout
from ravla.motion.world import SimulatedArm

METHODS = ("ravla", "one-look", "network", "straight", "refined", *EXPERTS)


@dataclass(frozen=True)
class MotionSetup:
    """What is evaluated, by name, so that a worker can load it."""

    method: str = "ravla"
    checkpoint: str | None = None
    device: str = "cpu"

    def planner(self) -> Planner:
        if self.method not in METHODS:
            raise ConfigError(f"Unknown method {self.method!r}. {suggest(self.method, list(METHODS))}")
        planner = Planner.load(self.checkpoint, sources=["line"] if self.method == "refined" else SOURCES)
        planner.network.to(choose_device(self.device))
        return planner


@dataclass(frozen=True)
class MotionTrial:
    seed: int
    scene: str
    success: bool
    collision: bool
    refused: bool  # the method said that it had no path
    seconds: float  # of processor time, without the simulator's


def run_trials(
    setups: Sequence[MotionSetup], seeds: Sequence[int], workers: int | None = None
) -> Iterator[list[tuple[MotionTrial, np.ndarray]]]:
    """For each seed, each setup's result and the path that the arm took. The core count changes only the times."""
    for setup in setups:
        setup.planner()  # a wrong name fails here, and not in a worker
    with worker_pool(workers or len(seeds)) as pool:
        yield from track(pool.map(partial(run_seed, setups), seeds), "Planning", len(seeds))


def run_seed(setups: Sequence[MotionSetup], seed: int) -> list[tuple[MotionTrial, np.ndarray]]:
    (kind, known, problem), results = unseen_problem(seed), []
    for setup in setups:
        planner, robot, refused = _planner(setup), SimulatedArm(known.world, problem.start, seed), True
        began = time.process_time()
        with suppress(NoPathError):
            _drive(setup.method, planner, robot, known, problem)
            refused = False
        seconds, collision = time.process_time() - began - robot.camera_s, known.world.collides(robot.path)
        success = on_target(robot.path[-1], problem) and not (collision or refused or past_limits(robot.path))
        results.append((MotionTrial(seed, kind, success, collision, refused, round(seconds, 4)), robot.path))
    return results


_planner = cache(MotionSetup.planner)


def _drive(method: str, planner: Planner, robot: SimulatedArm, known: KnownScene, problem: Problem) -> None:
    """The first three branches are given what the camera gives, the joints and the target, and nothing else."""
    if method == "ravla":
        planner.move(robot, problem.target)
    elif method in ("one-look", "refined"):
        joints, cloud, camera = robot.look()
        robot.follow(planner.plan(joints, cloud, problem.target, camera))
    elif method == "network":
        joints, cloud, _ = robot.look()
        robot.follow(rollout(planner.network, joints, problem.target, without_arm(cloud, joints, planner.floor)))
    elif method == "straight":
        robot.follow(problem.goals[:1])
    else:  # with other random numbers than showed the problem to be solvable
        path = EXPERTS[method](problem.start, problem.goals, known.obstacles, np.random.default_rng(0))
        if path is None:
            raise NoPathError(f"The {method} expert found no path.")
        robot.follow(path)


def summary(trials: Sequence[MotionTrial]) -> dict[str, Any]:
    """Counts with 95% intervals and the mean time, over all trials and under `scenes` for each kind of scene."""

    def scores(some: Sequence[MotionTrial]) -> dict[str, Any]:
        collisions = tally([trial.collision for trial in some])
        return tally([trial.success for trial in some]) | {
            "collisions": collisions["successes"],
            "collision_interval": collisions["interval"],
            "refusals": sum(trial.refused for trial in some),
            "seconds": round(float(np.mean([trial.seconds for trial in some])), 3),
        }

    kinds = {kind: [trial for trial in trials if trial.scene == kind] for kind in KINDS}
    return scores(trials) | {"scenes": {kind: scores(some) for kind, some in kinds.items() if some}}
