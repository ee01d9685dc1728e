"""Make the bundled motion network and library, and replace ravla/motion/bundled. After a kill, run it again."""

import shutil
from functools import cache
from pathlib import Path

from experiments.common.runner import RUNS, command
from ravla.models.checkpoint import WEIGHTS
from ravla.motion.examples import generate
from ravla.motion.library import LIBRARY
from ravla.motion.planner import BUNDLED
from ravla.motion.settings import load_config
from ravla.motion.training import train

FOLDER, SCENES = RUNS / "motion", 900
TRIALS = FOLDER / "trials"  # of experiments/motion.py; new weights make them stale


@cache
def trained(*settings: str) -> Path:
    folder = FOLDER / ("-".join(settings) or "default").replace("=", "-")
    generate(FOLDER / "data", SCENES)
    train(FOLDER / "data", folder, load_config("default", settings))
    return folder


if __name__ == "__main__":
    with command():
        for name in (WEIGHTS, LIBRARY):
            shutil.copy(trained() / name, BUNDLED)
        shutil.rmtree(TRIALS, ignore_errors=True)
