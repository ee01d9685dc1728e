"""LIBERO's success rates: `python experiments/libero_success.py FOLDER [ROW...]`. It resumes.

FOLDER holds LIBERO-Spatial's HDF5 files. Choose by the `validation` rows, which use nothing of Spatial; run the others
only to report. A run with --trials or --checkpoint is printed and not saved.
"""

import argparse
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

from experiments.common.trials import RUNS, save, score
from experiments.weights.libero_data import validation_demonstrations
from experiments.weights.libero_tasks import VALIDATION
from ravla import Episode
from ravla.buffer.store import Store
from ravla.cli.console import reporting
from ravla.core.processes import worker_pool
from ravla.evaluation.trials import FIRST_SEED, Setup
from ravla.sim import replayed, suite_tasks

DEMONSTRATIONS = 3
BUFFERS = RUNS / "buffers"


def teach(name: str, demonstrations: Callable[[], Iterable[Episode]], *also: Store) -> str:
    """The buffer `name`. It is written last, so that once it is complete, so are the others."""
    store = Store(BUFFERS / name)
    if len(store.ids()) < DEMONSTRATIONS:
        for episode in demonstrations():
            for each in (*also, store):
                each.add(episode)
    return str(store.path)


@dataclass
class Row:
    method: str = "ravla"
    validation: bool = False
    moved: bool = False  # the object and its destination lie 5 to 10 cm from where they were demonstrated
    shared: bool = False  # all ten tasks in one buffer
    trials: int = 10  # for each task

    def buffers(self, folder: Path) -> dict[str, str]:
        """By environment."""
        suffix = "_moved" * self.moved
        if self.validation:
            return {
                f"experiments.weights.libero_tasks:{name}{suffix}": teach(
                    f"libero-{name}", partial(validation_demonstrations, name)
                )
                for name in VALIDATION
            }
        everything, buffers = Store(BUFFERS / "libero_spatial"), {}
        for number, env in enumerate(suite_tasks("libero_spatial")):
            own = teach(f"libero_spatial-{number}", partial(replayed, env, folder, DEMONSTRATIONS), everything)
            buffers[f"libero_spatial{suffix}/{number}"] = str(everything.path) if self.shared else own
        return buffers


ROWS = {
    f"{split}{'-moved' * moved}/{method}": Row(method, split == "validation", moved)
    for split in ("validation", "spatial")
    for moved in (False, True)
    for method in ("ravla", "track", "replay")
}
ROWS |= {f"spatial/{method}": Row(method, trials=20) for method in ("ravla", "track")}
ROWS["spatial/replay"] = Row("replay", trials=5)
ROWS["spatial/ten-tasks"] = Row(shared=True, trials=3)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", help=f"by default all of {', '.join(ROWS)}")
    parser.add_argument("--trials", type=int, help="for each task, in place of the row's own")
    parser.add_argument("--checkpoint")
    asked = parser.parse_args()
    if unknown := set(asked.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}; expected some of {', '.join(ROWS)}")
    for name in asked.rows or ROWS:
        row = ROWS[name]
        seeds = range(FIRST_SEED, FIRST_SEED + (asked.trials or row.trials))
        with reporting(), worker_pool() as pool:
            buffers = row.buffers(asked.folder)
            setups = {env: Setup(env, buffer, asked.checkpoint, row.method) for env, buffer in buffers.items()}
            result = score(setups, seeds, pool) | {"robosuite": version("robosuite")}
        if asked.trials or asked.checkpoint:
            print(name, json.dumps(result), flush=True)
        else:
            save("libero", name, result)
