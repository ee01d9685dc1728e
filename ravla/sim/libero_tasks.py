"""LIBERO's suites and tasks by name, and loading the package itself."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ravla.core.errors import SimulatorError
from ravla.core.files import suggest
from ravla.sim.rendering import choose_backend

MOVED = "libero_spatial_moved"  # Spatial's tasks, with the bowl and the plate elsewhere
# The step limits of openpi and OpenVLA.
MAX_STEPS = {"libero_spatial": 220, MOVED: 220, "libero_object": 280, "libero_goal": 300}
MAX_STEPS |= {"libero_10": 520, "libero_90": 400}


@dataclass(frozen=True)
class LiberoTask:
    suite: str
    number: int
    title: str  # LIBERO's name for it, which its files carry
    instruction: str

    @property
    def name(self) -> str:
        return f"{self.suite}/{self.number}"

    @property
    def file_name(self) -> str:
        """Of LIBERO's own demonstrations."""
        return f"{self.title}_demo.hdf5"

    @property
    def bddl_file(self) -> str:
        return _benchmark(self.suite).get_task_bddl_file_path(self.number)

    def initial_states(self) -> np.ndarray:
        return np.asarray(_benchmark(self.suite).get_task_init_states(self.number))


def find_tasks(name: str) -> list[LiberoTask]:
    """All the tasks of `libero_spatial`, or the one of `libero_spatial/0`."""
    suite, one, number = name.partition("/")
    if suite not in MAX_STEPS:
        raise SimulatorError(f"LIBERO has no suite {suite!r}. {suggest(suite, list(MAX_STEPS))}")
    tasks = [LiberoTask(suite, i, task.name, task.language) for i, task in enumerate(_benchmark(suite).tasks)]
    if chosen := [task for task in tasks if not one or task.name == name]:
        return chosen
    raise SimulatorError(f"{suite} has no task {number!r}; expected a number from 0 to {len(tasks) - 1}.")


@cache
def _benchmark(suite: str) -> Any:
    with using_libero():
        from libero.libero.benchmark import get_benchmark

        return get_benchmark("libero_spatial" if suite == MOVED else suite)()


@contextmanager
def using_libero() -> Iterator[None]:
    """For importing LIBERO and building with it. Without a terminal to print to, it also asks no questions."""
    choose_backend()
    logging.getLogger("robosuite_logs").setLevel(logging.ERROR)  # it warns of a settings file that nothing needs
    try:
        with (
            redirect_stdout(io.StringIO()) as printed,
            warnings.catch_warnings(action="ignore", category=SyntaxWarning),
        ):
            yield
    except ImportError as error:
        raise SimulatorError(
            f"LIBERO cannot be imported ({error}). Install ravla with its extra: pip install '.[libero]' in the "
            "checkout. On Debian it also needs: apt-get install libgl1 libglib2.0-0"
        ) from error
    except FileNotFoundError as error:
        raise SimulatorError(
            f"LIBERO lacks {error.filename}. Install it again, with its assets: pip install '.[libero]' in the "
            f"checkout. {printed.getvalue()[-300:]}"
        ) from error
