"""A small π0 with and without its memory, in closed loop: `python experiments/pi0_small.py [ROW...]`. It resumes."""

import shutil
import subprocess
import sys

from experiments.common.trials import RUNS, buffer_of, save, score
from experiments.parts import pi0_models
from experiments.weights.policy import PLAIN
from ravla.buffer.store import Store
from ravla.core.processes import worker_pool
from ravla.evaluation.trials import FIRST_SEED, Setup
from ravla.models.checkpoint import WEIGHTS
from ravla.robots.statistics import Statistics
from ravla.sim.metaworld_tasks import VALIDATION

BUFFER, BASE, MODEL = PLAIN.buffer, RUNS / "pi0-base", RUNS / "pi0-small"
SETTINGS = ["retriever.steps=100", "comparer.steps=2000", "expert.steps=1500", "expert.batch=32", "expert.lr=2e-3"]
SETTINGS += ["expert.grid=2", "expert.context_dropout=0.4", "train.validation=0.02", "train.save_every=500"]
IN_USE = ("policy.refinement=0.3",)  # as in the bundled checkpoint
TASKS = {"validation": list(VALIDATION), "training": ["dial-turn-v3", "pick-place-v3"]}
TRIALS = {"validation": 4, "training": 10}
ROWS = [f"validation/{method}" for method in ("ravla", "vanilla")]
ROWS += [f"training/{method}" for method in ("ravla", "replay")]


def train() -> None:
    with worker_pool() as pool:
        PLAIN.generate(pool)
    if not BASE.exists():
        store, partial = Store(BUFFER), BASE.with_suffix(".partial")
        pi0_models.save(pi0_models.small(store), Statistics.fit(store.episodes, store.spec), partial)
        shutil.move(partial, BASE)
    command = ["ravla", "train", BUFFER, "-o", MODEL, "--config=pi0", f"backbone.source={BASE}", *SETTINGS]
    subprocess.run([sys.executable, "-m", *command], check=True)


def success(split: str, method: str) -> dict:
    setups = {task: Setup(f"metaworld/{task}", buffer_of([task]), str(MODEL), method, IN_USE) for task in TASKS[split]}
    with worker_pool() as pool:
        return score(setups, range(FIRST_SEED, FIRST_SEED + TRIALS[split]), pool)


if __name__ == "__main__":
    if not (MODEL / WEIGHTS).exists():
        train()
    for row in sys.argv[1:] or ROWS:
        save("pi0", row, success(*row.split("/")))
