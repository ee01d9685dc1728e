"""The table of docs/motion.md. The rows that name no variant use the bundled checkpoint."""

import json
from argparse import Namespace
from dataclasses import asdict
from functools import partial

from experiments.common.runner import Option, Result, positive, run
from experiments.weights.motion import TRIALS, trained
from ravla.core.files import once
from ravla.motion.evaluation import MotionSetup, MotionTrial, run_trials, summary

FIRST_SEED = 1000
VARIANTS = {"network without the collision loss": "loss.collision=0", "network without aim": "network.aim=false"}
NAMES = ("ravla", "one-look", "refined", "network", *VARIANTS, "straight", "joint-space", "task-space")


def measure(row: str, asked: Namespace) -> Result:
    """The first row runs the trials of all, since making a problem costs more than most of them."""
    rows, seeds = asked.rows, range(FIRST_SEED, FIRST_SEED + asked.trials)
    files = {(name, seed): TRIALS / name / f"{seed}.json" for name in rows for seed in seeds}
    if missing := [seed for seed in seeds if not all(files[name, seed].is_file() for name in rows)]:
        setups = [
            MotionSetup("network", str(trained(VARIANTS[name]))) if name in VARIANTS else MotionSetup(name)
            for name in rows
        ]
        for results in run_trials(setups, missing):
            for name, (trial, _) in zip(rows, results, strict=True):
                once(files[name, trial.seed], partial(asdict, trial))
    return summary([MotionTrial(**json.loads(files[row, seed].read_bytes())) for seed in seeds]) | {
        "first_seed": FIRST_SEED
    }


ROWS = {name: partial(measure, name) for name in NAMES}

if __name__ == "__main__":
    run(ROWS, trials=Option("for each row", positive, 300))
