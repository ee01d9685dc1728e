"""Make the bundled planner from nothing, and replace ravla/planner/bundled with it. After a kill, run it again."""

import shutil

from experiments.common.runner import RUNS, command
from ravla.planner.config import load_config
from ravla.planner.model import BUNDLED, WEIGHTS
from ravla.planner.training import train

if __name__ == "__main__":
    with command():
        train(folder := RUNS / "planner" / "bundled", load_config("default"))
        shutil.copy(folder / WEIGHTS, BUNDLED)
