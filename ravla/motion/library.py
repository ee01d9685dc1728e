"""The buffer of expert paths, keyed by scene, start and target. Each path is found in either direction."""

from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from scipy.spatial.distance import cdist

from ravla.buffer.search import ExactIndex
from ravla.core.errors import CheckpointError
from ravla.core.tensors import read_tensors, write_tensors
from ravla.motion.franka import arm
from ravla.motion.kinematics import hand_pose
from ravla.motion.paths import spaced

LIBRARY = "library.safetensors"
KEPT = 16  # waypoints of a path, each joint in one byte: a retrieved path is refined anyway
# A scene's key is the distance from each of these places to its cloud.
PROBES = np.array(list(product((0.1, 0.35, 0.6), (-0.6, -0.3, 0, 0.3, 0.6), (0.15, 0.4, 0.65, 0.9))))
PROBE_RANGE = 0.5
PROBED_POINTS = 2048
# What a difference of one counts for in a key.
SCENE_WEIGHT, JOINT_WEIGHT, POSITION_WEIGHT, AXIS_WEIGHT = 1.0, 0.25, 3.0, 0.5


def scene_key(points: np.ndarray) -> np.ndarray:
    distances = cdist(PROBES, points[:: len(points) // PROBED_POINTS + 1]).min(1, initial=PROBE_RANGE)
    return (distances * 255 / PROBE_RANGE).round().astype(np.uint8)


def _keys(scenes: np.ndarray, starts: np.ndarray, targets: np.ndarray) -> np.ndarray:
    parts = [SCENE_WEIGHT * PROBE_RANGE / 255 * scenes, JOINT_WEIGHT * starts]
    for poses in (hand_pose(starts), targets):
        parts += [POSITION_WEIGHT * poses[:, :3, 3], AXIS_WEIGHT * poses[:, :3, 1], AXIS_WEIGHT * poses[:, :3, 2]]
    return np.hstack(parts).astype(np.float32)


class Library:
    def __init__(self, paths: np.ndarray, scenes: np.ndarray, scene_keys: np.ndarray) -> None:
        self._stored = {"paths": paths, "scenes": scenes, "scene_keys": scene_keys}
        self.segments = 2 * len(paths)  # what the buffer's index calls its rows

    @classmethod
    def of(cls, paths: np.ndarray, scenes: np.ndarray, clouds: np.ndarray) -> "Library":
        """From `paths` (n, waypoints, 7), the number of each one's scene, and those scenes' `clouds`."""
        low, high = arm().limits
        coded = (np.array([spaced(path, KEPT) for path in paths]) - low) / (high - low) * 255
        return cls(coded.round().astype(np.uint8), scenes.astype(np.int32), np.array([scene_key(c) for c in clouds]))

    def search(self, points: np.ndarray, start: np.ndarray, target: np.ndarray, k: int) -> np.ndarray:
        """The at most `k` paths whose problems were nearest, best first, as they were stored."""
        key = _keys(scene_key(points)[None], start[None], target[None])[0]
        return np.array([spaced(self._paths[row]) for _, row, _ in self._index.search(np.r_[key, 1], k)])

    @cached_property
    def _paths(self) -> np.ndarray:
        low, high = arm().limits
        paths = low + self._stored["paths"] * (high - low) / 255
        return np.concatenate([paths, paths[:, ::-1]])

    @cached_property
    def _index(self) -> ExactIndex:
        scenes = self._stored["scene_keys"][np.tile(self._stored["scenes"], 2)]
        keys = _keys(scenes, self._paths[:, 0], hand_pose(self._paths[:, -1]))
        # With this last column, the largest inner product is the least distance.
        return ExactIndex({cast(Any, self): np.c_[keys, -np.square(keys).sum(1) / 2]})

    def save(self, folder: Path) -> None:
        write_tensors(folder / LIBRARY, {name: torch.from_numpy(array) for name, array in self._stored.items()}, {})

    @classmethod
    def load(cls, folder: Path) -> "Library":
        arrays = {name: tensor.numpy() for name, tensor in read_tensors(folder / LIBRARY)[0].items()}
        try:
            library = cls(**arrays)
            library._index  # noqa: B018  arrays that do not fit fail here
        except (TypeError, ValueError, IndexError) as error:
            raise CheckpointError(f"{folder / LIBRARY} is not a library of `ravla motion train`: {error}") from error
        return library
