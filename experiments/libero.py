"""LIBERO's success rates (docs/libero.md).

Choose by the `validation` rows, which use nothing of Spatial; run the others only to report.
"""

from argparse import Namespace
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from experiments.common.runner import Option, Result, positive, run
from experiments.common.trials import BUFFERS, DEMONSTRATIONS, score, teach
from experiments.weights.libero_data import validation_demonstrations
from experiments.weights.libero_tasks import VALIDATION
from ravla.buffer.store import Store
from ravla.core.errors import ConfigError
from ravla.evaluation.trials import Setup
from ravla.sim import replayed, suite_tasks

OWN_TASKS = "experiments.weights.libero_tasks"


@dataclass
class Row:
    method: str = "ravla"
    validation: bool = False
    moved: bool = False  # the object and its destination lie 5 to 10 cm from where they were demonstrated
    shared: bool = False  # all ten tasks in one buffer
    trials: int = 10  # for each task

    def buffers(self, folder: Path | None = None) -> dict[str, str]:
        """By environment."""
        suffix = "_moved" * self.moved
        if self.validation:
            return {
                f"{OWN_TASKS}:{name}{suffix}": teach(f"libero-{name}", partial(validation_demonstrations, name))
                for name in VALIDATION
            }
        if folder is None:
            raise ConfigError("The spatial rows need --folder, with LIBERO-Spatial's HDF5 files.")
        everything, buffers = Store(BUFFERS / "libero_spatial"), {}
        for number, env in enumerate(suite_tasks("libero_spatial")):
            own = teach(f"libero_spatial-{number}", partial(replayed, env, folder, DEMONSTRATIONS), everything)
            buffers[f"libero_spatial{suffix}/{number}"] = str(everything.path) if self.shared else own
        return buffers

    def __call__(self, asked: Namespace) -> Result:
        buffers = self.buffers(asked.folder)
        setups = {env: Setup(env, buffer, asked.checkpoint, self.method) for env, buffer in buffers.items()}
        return score(setups, asked.trials or self.trials)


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
    run(
        ROWS,
        folder=Option("LIBERO-Spatial's HDF5 files, for the spatial rows", Path, protocol=False),
        trials=Option("for each task, in place of the row's own", positive),
        checkpoint=Option("in place of the bundled one"),
    )
