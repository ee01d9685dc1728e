"""The RA-VLA paper's LIBERO protocol (docs/libero.md). It needs a GPU.

For each of the four suites: train on the human demonstrations of the other three with the preset `paper`, then run 50
trials of each task from three demonstrations.
"""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from experiments.common.runner import RUNS, Option, Result, positive, run
from experiments.common.trials import DEMONSTRATIONS, score
from ravla.buffer.store import Store
from ravla.config import Config, load_config
from ravla.core.errors import ConfigError
from ravla.core.files import once
from ravla.core.processes import worker_pool
from ravla.core.progress import track
from ravla.evaluation.trials import Setup
from ravla.sim.libero_replay import find_file, replays
from ravla.sim.libero_tasks import LiberoTask, find_tasks
from ravla.training.run import train

SUITES = ("libero_spatial", "libero_object", "libero_goal", "libero_10")


def replay_task(task: LiberoTask, file: Path, output: Path) -> None:
    """All that succeed go into the suite's training buffer, and the first three into the one that it is tested with."""

    def replay() -> None:
        everything, few = Store(output / task.suite / "all"), Store(output / task.suite / "few")
        for number, episode in enumerate(replays(task, file)):
            for store in (everything, few) if number < DEMONSTRATIONS else (everything,):
                store.add(episode)

    once(output / "replayed" / f"{task.name}.json", replay)


def protocol(
    folder: Path, output: Path, tasks: Sequence[LiberoTask], trials: int, config: Config, workers: int
) -> Result:
    files, suites, results = {task: find_file(task, folder) for task in tasks}, {task.suite: None for task in tasks}, {}
    with worker_pool(workers) as pool:
        futures = [pool.submit(replay_task, task, file, output) for task, file in files.items()]
        for future in track(futures, "Replaying tasks", len(futures)):
            future.result()
    for suite in suites:
        few, checkpoint = output / suite / "few", output / suite / "checkpoint"
        train([output / other / "all" for other in sorted(suites) if other != suite], checkpoint, config)
        setups = {task.name: Setup(task.name, str(few), str(checkpoint)) for task in tasks if task.suite == suite}
        results[suite] = score(setups, trials, workers=workers, folder=output / suite / "trials")
    return results | {"mean": round(mean(result["rate"] for result in results.values()), 3)}


def held_out_suites(asked: Namespace) -> Result:
    tasks = [task for name in asked.tasks for task in find_tasks(name)]
    if asked.folder is None or len({task.suite for task in tasks}) < 2:
        raise ConfigError("Expected --folder with LIBERO's HDF5 files, and --tasks of two suites or more.")
    return protocol(asked.folder, asked.work, tasks, asked.trials, load_config("paper", asked.settings), asked.workers)


ROWS = {"suites": held_out_suites}

if __name__ == "__main__":
    run(
        ROWS,
        folder=Option("LIBERO's HDF5 files, in a folder for each suite", Path, protocol=False),
        work=Option("for buffers, checkpoints and trials", Path, RUNS / "libero-paper", protocol=False),
        workers=Option("each loads the backbone", positive, 8, protocol=False),
        tasks=Option("suites, or tasks as libero_goal/1", default=SUITES, nargs="+"),
        trials=Option("for each task", positive, 50),
        settings=Option("changes to the preset, as key=value", default=[], nargs="+"),
    )
