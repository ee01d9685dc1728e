"""The experts' paths as a data set: a folder with one file for each scene."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ravla.core.errors import DataError
from ravla.core.files import claim
from ravla.core.processes import worker_pool
from ravla.core.progress import track
from ravla.core.tensors import read_tensors, write_tensors
from ravla.motion.experts import EXPERTS
from ravla.motion.franka import HOME
from ravla.motion.obstacles import without_arm
from ravla.motion.paths import WAYPOINTS
from ravla.motion.problems import TRAINING, KnownScene
from ravla.motion.scenes import KINDS, new_scene

PATHS = 8  # in a scene, at most
POINTS = 4096  # of its cloud that are kept


@dataclass
class Examples:
    solids: np.ndarray  # (scenes, most solids, 8); a scene with fewer repeats its own
    clouds: np.ndarray  # float16 (scenes, POINTS, 3), without the arm, in random order
    paths: np.ndarray  # (n, WAYPOINTS, 7)
    scenes: np.ndarray  # (n,): each path's

    @classmethod
    def load(cls, folder: Path) -> "Examples":
        files = sorted(folder.glob("scene-*.safetensors"))
        stored = [{name: value.numpy() for name, value in read_tensors(file)[0].items()} for file in files]
        if not sum(len(scene.get("paths", ())) for scene in stored):
            raise DataError(f"{folder} holds no paths; expected a folder that `ravla motion generate` filled.")
        most = max(len(scene["solids"]) for scene in stored)
        return cls(
            np.array([np.resize(scene["solids"], (most, 8)) for scene in stored]),
            np.array([scene["cloud"] for scene in stored]),
            np.concatenate([scene["paths"] for scene in stored]),
            np.repeat(np.arange(len(stored)), [len(scene["paths"]) for scene in stored]),
        )


def generate(folder: Path, scenes: int, seed: int = 0, workers: int | None = None) -> Examples:
    """Fill `folder` up to `scenes`, on all cores or `workers`. A scene depends on the seed and its number alone."""
    claim(folder, {"motion examples": {"seed": seed}})
    missing = [number for number in range(scenes) if not _file(folder, number).is_file()]
    with worker_pool(workers or len(missing)) as pool:
        futures = [pool.submit(_write_scene, folder, seed, number) for number in missing]
        for future in track(futures, "Solving scenes", len(futures)):
            future.result()
    return Examples.load(folder)


def _file(folder: Path, number: int) -> Path:
    return folder / f"scene-{number:07d}.safetensors"


def _write_scene(folder: Path, seed: int, number: int) -> None:
    rng, kind = np.random.default_rng([TRAINING, seed, number]), KINDS[number % len(KINDS)]
    known, paths, experts = KnownScene(new_scene(kind, rng)), [], []
    for problem in known.problems(rng):
        if solved := known.solve(problem, rng):
            experts.append(list(EXPERTS).index(solved[0]))
            paths.append(solved[1])
        if len(paths) == PATHS:
            break
    posture = paths[0][0] if paths else HOME
    seen = without_arm(known.world.cloud(posture, rng), posture, 0.0)
    arrays = {
        "solids": known.scene.solids.astype(np.float32),
        "cloud": np.resize(rng.permutation(seen), (POINTS, 3)).astype(np.float16),
        "paths": np.array(paths, np.float32).reshape(-1, WAYPOINTS, 7),
        "experts": np.array(experts, np.uint8),  # each path's, as a place in EXPERTS
    }
    tensors = {name: torch.from_numpy(value) for name, value in arrays.items()}
    write_tensors(_file(folder, number), tensors, {"kind": kind})
