"""The RA-VLA paper's LIBERO protocol: `python experiments/libero_paper.py FOLDER [key=value...]`. It resumes.

For each of the four suites: train on the human demonstrations of the other three with the preset `paper`, then run 50
trials of each task from three demonstrations. FOLDER holds LIBERO's HDF5 files, in a folder for each suite.
"""

import argparse
import json
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from statistics import mean

from experiments.common.trials import RUNS
from ravla.buffer.store import Store
from ravla.cli.console import reporting
from ravla.config import Config, load_config
from ravla.core.files import write_atomically
from ravla.core.processes import worker_pool
from ravla.core.progress import track
from ravla.evaluation.scores import tally
from ravla.evaluation.trials import FIRST_SEED, Setup, run_trials
from ravla.sim.libero_replay import find_file, replays
from ravla.sim.libero_tasks import Task, find_tasks
from ravla.training.run import train

SUITES = ("libero_spatial", "libero_object", "libero_goal", "libero_10")
DEMONSTRATIONS = 3


def replay_task(task: Task, file: Path, output: Path) -> None:
    """All that succeed go into the suite's training buffer, and the first three into the one that it is tested with."""
    finished = output / "replayed" / task.name
    if not finished.exists():
        everything, few = Store(output / task.suite / "all"), Store(output / task.suite / "few")
        for number, episode in enumerate(replays(task, file)):
            for store in (everything, few) if number < DEMONSTRATIONS else (everything,):
                store.add(episode)
        write_atomically(finished, b"")


def hold_out(suite: str, tasks: Sequence[Task], output: Path, config: Config, trials: int, pool: Executor) -> dict:
    checkpoint, outcomes = output / suite / "checkpoint", {}
    train([output / other / "all" for other in sorted({task.suite for task in tasks} - {suite})], checkpoint, config)
    for task in (task for task in tasks if task.suite == suite):
        setup = Setup(task.name, str(output / suite / "few"), str(checkpoint))
        done = run_trials(setup, range(FIRST_SEED, FIRST_SEED + trials), pool, output / suite / "trials")
        outcomes[task.name] = [trial.success for trial in done]
    overall = tally([success for successes in outcomes.values() for success in successes])
    return overall | {"tasks": {name: sum(successes) for name, successes in outcomes.items()}}


def run(folder: Path, output: Path, tasks: Sequence[Task], trials: int, config: Config, workers: int) -> dict:
    files = {task: find_file(task, folder) for task in tasks}
    with worker_pool(workers) as pool:
        futures = [pool.submit(replay_task, task, file, output) for task, file in files.items()]
        for future in track(futures, "Replaying tasks", len(futures)):
            future.result()
        suites = dict.fromkeys(task.suite for task in tasks)
        results = {suite: hold_out(suite, tasks, output, config, trials, pool) for suite in suites}
    return results | {"mean": round(mean(result["rate"] for result in results.values()), 3)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="*", default=[], help="changes to the preset, as key=value")
    parser.add_argument("-o", "--output", type=Path, default=RUNS / "libero-paper")
    parser.add_argument("--tasks", default=",".join(SUITES), help="suites, or tasks as libero_goal/1, with commas")
    parser.add_argument("--trials", type=int, default=50, help="for each task")
    parser.add_argument("--workers", type=int, default=8, help="each loads the backbone")
    asked = parser.parse_intermixed_args()
    chosen = [task for name in asked.tasks.split(",") for task in find_tasks(name)]
    if len({task.suite for task in chosen}) < 2 or min(asked.trials, asked.workers) < 1:
        parser.error("expected tasks of two suites or more, and at least one trial and one worker")
    with reporting():
        result = run(
            asked.folder, asked.output, chosen, asked.trials, load_config("paper", asked.settings), asked.workers
        )
    write_atomically(asked.output / "results.json", json.dumps(result, indent=1).encode())
    print(json.dumps(result))
