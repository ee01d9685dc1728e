"""Recorded LIBERO demonstrations, run again from their initial states to be rendered as the benchmark sees them."""

import logging
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np

from ravla.core.errors import DataError
from ravla.robots.episode import MAX_STEPS, Episode
from ravla.sim.libero import SETTLING, Libero, LiberoRollout
from ravla.sim.libero_tasks import LiberoTask, find_tasks

FIXTURE_SEED = 0
log = logging.getLogger(__name__)


def find_file(task: LiberoTask, path: Path) -> Path:
    """`path` itself, or the task's file in that folder or in its suite's folder there."""
    if path.is_file():
        for other in find_tasks(task.suite):  # the tasks of a suite can have states of one size, so this would replay
            if path.name == other.file_name != task.file_name:
                raise DataError(f"{path} holds {other.name}; expected {task.file_name} for {task.name}.")
        return path
    for file in (path / task.file_name, path / task.suite / task.file_name):
        if file.is_file():
            return file
    found = f"{path} has no {task.file_name}" if path.is_dir() else f"There is nothing at {path}"
    raise DataError(f"{found}; expected LIBERO's demonstrations of {task.name}, or the folder that holds them.")


def replays(task: LiberoTask, path: Path, count: int | None = None) -> Iterator[Episode]:
    """The first `count` demonstrations that succeed when replayed, by default all. Each keeps all of its steps."""
    file, kept = find_file(task, path), 0
    recordings = _read(file)
    with closing(Libero(task)) as simulator:
        size = 1 + simulator.model.nq + simulator.model.nv
        for number, (state, actions) in recordings.items():
            if state.shape != (size,):
                raise DataError(
                    f"{file}#{number} starts from a state of shape {state.shape}, but {task.name} has {size} values. "
                    f"Expected the file {task.file_name}."
                )
            simulator.start(state, FIXTURE_SEED)
            rollout = LiberoRollout(simulator)
            if not any([rollout.step(action) for action in actions]):
                log.info("Demonstration %d of %s fails when replayed, and is left out.", number, task.name)
                continue
            yield rollout.episode(f"{file}#{number}")
            if (kept := kept + 1) == count:
                return
    if count:
        raise DataError(
            f"Only {kept} of the {len(recordings)} demonstrations in {file} succeed in {task.name}; expected {count}. "
            "Ask for fewer, or check that the file is of this task."
        )


def _read(path: Path) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Each demonstration's initial state and actions, in the order of their numbers."""
    recordings = {}
    try:
        with h5py.File(path, "r", locking=False) as file:
            for name, demo in file["data"].items():
                if match := re.fullmatch("demo_([0-9]+)", name):
                    shape = demo["actions"].shape
                    if shape[1:] != SETTLING.shape[1:] or not 2 <= shape[0] <= MAX_STEPS:
                        raise ValueError(f"{name} has actions of shape {shape}")
                    state = demo.attrs["init_state"] if "init_state" in demo.attrs else demo["states"][0]
                    state, actions = np.asarray(state, float), np.asarray(demo["actions"], float)
                    if not (np.isfinite(state).all() and np.isfinite(actions).all()):
                        raise ValueError(f"{name} has numbers that are not finite")
                    recordings[int(match[1])] = state, actions
    except (OSError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise DataError(
            f"Cannot replay {path}: {error}. Expected LIBERO's HDF5, in which each data/demo_N has actions "
            "(steps, 7), and the attribute init_state or the array states."
        ) from error
    return dict(sorted(recordings.items()))
