"""The guide in docs/own-robot.md, from recording to closed-loop trials: `python experiments/second_robot.py`.

It runs only `ravla` commands, from the checkout. A run that is stopped resumes from what is in its folder.
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path

ENV, ROBOT, CONFIG = "examples.planar_arm:make", "examples/planar_arm.yaml", "examples/planar_arm_training.yaml"
RESULTS = Path(__file__).parent / "results/second_robot.json"
METHODS = ("ravla", "track", "replay")
FRESH_SEED = 500  # of the three demonstrations that are taught after training; trials start at seed 1000


def ravla(*arguments: object) -> str:
    words = list(map(str, arguments))
    print("$ ravla", shlex.join(words), flush=True)
    return subprocess.run([sys.executable, "-m", "ravla", *words], check=True, stdout=subprocess.PIPE, text=True).stdout


def record(folder: Path, count: int, seed: int) -> Path:
    if not folder.exists():
        ravla("record", ENV, "-n", count, "--seed", seed, "-o", folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/second-robot"), help="a new one for other settings")
    parser.add_argument("--demonstrations", type=int, default=80, help="how many to train on")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("settings", nargs="*", help="key=value settings for ravla train")
    options = parser.parse_args()
    folder, model = options.folder, options.folder / "model"

    ravla("index", record(folder / "many", options.demonstrations, 0), "-o", folder / "training", "--robot", ROBOT)
    ravla("train", folder / "training", "-o", model, "--config", CONFIG, *options.settings)
    offline = json.loads(ravla("eval", "--buffer", folder / "training", "--checkpoint", model, "-o", folder, "--json"))
    ravla("index", record(folder / "three", 3, FRESH_SEED), "-o", folder / "taught", "--checkpoint", model)
    methods = {}
    for method in METHODS:
        trials = ["--method", method, "--trials", options.trials, "-o", folder / "trials", "--json"]
        score = json.loads(ravla("eval", ENV, "--buffer", folder / "taught", "--checkpoint", model, *trials))
        methods[method] = {key: score[key] for key in ("successes", "trials", "rate", "interval")}

    results = {"env": ENV, "training_demonstrations": options.demonstrations, "settings": options.settings}
    results |= {"taught_demonstrations": 3, "methods": methods, "offline_action_error": offline["errors"]}
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.write_text(json.dumps(results, indent=1) + "\n")
    print(options.results.read_text())


if __name__ == "__main__":
    main()
