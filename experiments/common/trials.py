"""What the Meta-World experiments share: demonstrations, buffers, trials and result files."""

import json
import platform
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

from ravla.buffer.store import Store
from ravla.core.processes import cores
from ravla.data import ReadOptions, open_dataset, write_lerobot
from ravla.evaluation.scores import tally
from ravla.evaluation.trials import Setup, run_trials
from ravla.sim import demonstrations, make_simulator

RUNS, RESULTS = Path("runs"), Path(__file__).parent / "results"
PACKAGES = ("torch", "transformers", "metaworld", "mujoco")


def recorded(task: str, seed: int = 0, count: int = 3) -> Path:
    """Demonstrations from `seed` on, as `ravla record` writes them."""
    folder = RUNS / "demonstrations" / f"{task}-{seed}-{count}"
    if not folder.exists():
        with closing(make_simulator(f"metaworld/{task}")) as simulator:
            write_lerobot(islice(demonstrations(simulator, seed), count), folder)
    return folder


def buffer_of(tasks: Iterable[str], seed: int = 0, count: int = 3, name: str = "", **changes: Any) -> str:
    """The tasks' demonstrations. `changes` replace fields of each episode, and need a `name` for their buffer."""
    tasks = list(tasks)
    store = Store(RUNS / "buffers" / (name or f"{tasks[0]}-{len(tasks)}-{seed}-{count}"))
    if len(store.ids()) < count * len(tasks):
        for task in tasks:
            for episode in open_dataset(recorded(task, seed, count), ReadOptions()):
                store.add(replace(episode, **changes))
    return str(store.path)


def score(setups: Mapping[str, Setup], seeds: range, pool: Executor) -> dict[str, Any]:
    """The tally over all tasks, with each task's successes. Finished trials are not run again."""
    outcomes = {
        task: [trial.success for trial in run_trials(setup, seeds, pool, RUNS / "trials")]
        for task, setup in setups.items()
    }
    overall = tally([success for successes in outcomes.values() for success in successes])
    return overall | {"first_seed": seeds.start, "tasks": {task: sum(wins) for task, wins in outcomes.items()}}


def save(name: str, row: str, result: Mapping[str, Any]) -> None:
    """Set one row of `results/NAME.json`."""
    path = RESULTS / f"{name}.json"
    rows = json.loads(path.read_bytes()) if path.exists() else {}
    rows["machine"] = {"cpu": platform.machine(), "cores": cores()} | {p: version(p) for p in PACKAGES}
    path.write_text(json.dumps(rows | {row: result}, indent=1) + "\n")
    print(row, json.dumps(result), flush=True)
