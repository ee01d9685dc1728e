"""Demonstrations, buffers and closed-loop trials. Whatever is finished is kept under runs/, and not made again."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from experiments.common.runner import RUNS, Result
from ravla import Episode
from ravla.buffer.store import Store
from ravla.core.processes import worker_pool
from ravla.data import ReadOptions, open_dataset, write_lerobot
from ravla.evaluation.scores import tally
from ravla.evaluation.trials import FIRST_SEED, Setup, run_trials
from ravla.sim import demonstrations, make_simulator

BUFFERS, DEMONSTRATIONS = RUNS / "buffers", 3


def recorded(task: str, seed: int = 0, count: int = DEMONSTRATIONS) -> Path:
    """Demonstrations from `seed` on, as `ravla record` writes them."""
    folder = RUNS / "demonstrations" / f"{task}-{seed}-{count}"
    if not folder.exists():
        with closing(make_simulator(f"metaworld/{task}")) as simulator:
            write_lerobot(islice(demonstrations(simulator, seed), count), folder)
    return folder


def buffer_of(tasks: Iterable[str], seed: int = 0, count: int = DEMONSTRATIONS, name: str = "", **changes: Any) -> str:
    """The tasks' demonstrations. `changes` replace fields of each episode, and need a `name` for their buffer."""
    tasks = list(tasks)
    store = Store(BUFFERS / (name or f"{tasks[0]}-{len(tasks)}-{seed}-{count}"))
    if len(store.ids()) < count * len(tasks):
        for task in tasks:
            for episode in open_dataset(recorded(task, seed, count), ReadOptions()):
                store.add(replace(episode, **changes))
    return str(store.path)


def teach(name: str, demonstrations: Callable[[], Iterable[Episode]], *also: Store) -> str:
    """The buffer `name`. It is written last, so that once it is complete, so are the others."""
    store = Store(BUFFERS / name)
    if len(store.ids()) < DEMONSTRATIONS:
        for episode in demonstrations():
            for each in (*also, store):
                each.add(episode)
    return str(store.path)


def score(
    setups: Mapping[str, Setup],
    trials: int,
    first_seed: int = FIRST_SEED,
    workers: int | None = None,
    folder: Path = RUNS / "trials",
) -> Result:
    """The tally of `trials` of each task, with each task's successes."""
    seeds = range(first_seed, first_seed + trials)
    with worker_pool(workers) as pool:
        outcomes = {task: [t.success for t in run_trials(setup, seeds, pool, folder)] for task, setup in setups.items()}
    overall = tally([success for successes in outcomes.values() for success in successes])
    return overall | {"first_seed": first_seed, "tasks": {task: sum(wins) for task, wins in outcomes.items()}}


def metaworld_setups(
    tasks: Iterable[str], buffer: Callable[[str], str] = lambda task: buffer_of([task]), **policy: Any
) -> dict[str, Setup]:
    """By default, each task is taught with its own first three demonstrations. `policy` are fields of `Setup`."""
    return {task: Setup(f"metaworld/{task}", buffer(task), **policy) for task in tasks}
