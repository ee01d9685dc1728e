"""The table of docs/motion.md: `python experiments/motion.py [ROW...]`. It resumes from runs/motion.

The row `ravla` and the others that name no variant use the bundled checkpoint, which `--bundle` trains and replaces.
"""

import json
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

from experiments.common.trials import RUNS, save
from ravla.cli.console import reporting
from ravla.core.files import write_atomically
from ravla.core.processes import keep_freed_memory
from ravla.models.checkpoint import WEIGHTS
from ravla.motion.evaluation import Setup, Trial, run_trials, summary
from ravla.motion.examples import generate
from ravla.motion.library import LIBRARY
from ravla.motion.planner import BUNDLED
from ravla.motion.settings import load_config
from ravla.motion.training import train

FOLDER, SCENES, SEEDS = RUNS / "motion", 900, range(1000, 1300)
VARIANTS = {"network without the collision loss": "loss.collision=0", "network without aim": "network.aim=false"}
ROWS = ("ravla", "one-look", "refined", "network", *VARIANTS, "straight", "joint-space", "task-space")


def trained(*settings: str) -> Path:
    folder = FOLDER / ("-".join(settings) or "default").replace("=", "-")
    generate(FOLDER / "data", SCENES)
    train(FOLDER / "data", folder, load_config("default", settings))
    return folder


def measure(rows: list[str]) -> None:
    """Rows are run together, since making a problem costs more than most of them."""
    setups = {row: Setup("network", str(trained(VARIANTS[row]))) if row in VARIANTS else Setup(row) for row in rows}
    files = {(row, seed): FOLDER / "trials" / row / f"{seed}.json" for row in rows for seed in SEEDS}
    missing = [seed for seed in SEEDS if not all(files[row, seed].is_file() for row in rows)]
    for results in run_trials(list(setups.values()), missing):
        for row, (trial, _) in zip(rows, results, strict=True):
            write_atomically(files[row, trial.seed], json.dumps(asdict(trial)).encode(), durable=False)
    for row in rows:
        trials = [Trial(**json.loads(files[row, seed].read_bytes())) for seed in SEEDS]
        save("motion", row, summary(trials) | {"first_seed": SEEDS.start})


if __name__ == "__main__":
    keep_freed_memory()
    with reporting():
        if sys.argv[1:] == ["--bundle"]:
            source = trained()
            for name in (WEIGHTS, LIBRARY):
                shutil.copy(source / name, BUNDLED)
            shutil.rmtree(FOLDER / "trials", ignore_errors=True)
        else:
            measure(sys.argv[1:] or list(ROWS))
