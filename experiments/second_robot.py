"""The guide in docs/own-robot.md, from recording to closed-loop trials. It runs only `ravla` commands."""

import json
from argparse import Namespace
from pathlib import Path

from experiments.common.runner import RUNS, Option, Result, positive, ravla, run

ENV, ROBOT, CONFIG = "examples.planar_arm:make", "examples/planar_arm.yaml", "examples/planar_arm_training.yaml"
METHODS = ("ravla", "track", "replay")
FRESH_SEED = 500  # of the three demonstrations that are taught after training; trials start at seed 1000


def record(folder: Path, count: int, seed: int) -> Path:
    if not folder.exists():
        ravla("record", ENV, "-n", count, "--seed", seed, "-o", folder)
    return folder


def trained(asked: Namespace) -> Path:
    folder = asked.folder
    ravla("index", record(folder / "many", asked.demonstrations, 0), "-o", folder / "training", "--robot", ROBOT)
    ravla("train", folder / "training", "-o", folder / "model", "--config", CONFIG, *asked.settings)
    return folder / "model"


def offline(asked: Namespace) -> Result:
    policy = ["--buffer", asked.folder / "training", "--checkpoint", trained(asked)]
    return json.loads(ravla("eval", *policy, "-o", asked.folder, "--json"))["errors"]


def methods(asked: Namespace) -> Result:
    folder, model, found = asked.folder, trained(asked), {}
    ravla("index", record(folder / "three", 3, FRESH_SEED), "-o", folder / "taught", "--checkpoint", model)
    for method in METHODS:
        trials = ["--method", method, "--trials", asked.trials, "-o", folder / "trials", "--json"]
        score = json.loads(ravla("eval", ENV, "--buffer", folder / "taught", "--checkpoint", model, *trials))
        found[method] = {key: score[key] for key in ("successes", "trials", "rate", "interval")}
    return found


ROWS = {"offline_action_error": offline, "methods": methods}

if __name__ == "__main__":
    run(
        ROWS,
        folder=Option("a new one for other settings", Path, RUNS / "second-robot", protocol=False),
        demonstrations=Option("how many to train on", positive, 80),
        trials=Option("for each method", positive, 30),
        settings=Option("key=value settings for ravla train", default=[], nargs="+"),
    )
