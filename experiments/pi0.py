"""The tables of docs/pi0.md: a small π0 with and without its memory in closed loop, and the cost of a full-size one.

The row `full size` takes 8 GB of disk under runs/, and up to 17 GB of memory.
"""

import shutil
from functools import partial

from experiments.common.runner import RUNS, Result, ravla, run
from experiments.common.trials import metaworld_setups, score
from experiments.parts import pi0_models, pi0_size
from experiments.weights.policy import PLAIN
from ravla.buffer.store import Store
from ravla.core.processes import worker_pool
from ravla.models.checkpoint import WEIGHTS
from ravla.robots.statistics import Statistics
from ravla.sim.metaworld_tasks import VALIDATION

BUFFER, BASE, MODEL = PLAIN.buffer, RUNS / "pi0-base", RUNS / "pi0-small"
SETTINGS = ["retriever.steps=100", "comparer.steps=2000", "expert.steps=1500", "expert.batch=32", "expert.lr=2e-3"]
SETTINGS += ["expert.grid=2", "expert.context_dropout=0.4", "train.validation=0.02", "train.save_every=500"]
IN_USE = ("policy.refinement=0.3",)  # as in the bundled checkpoint
TASKS = {"validation": list(VALIDATION), "training": ["dial-turn-v3", "pick-place-v3"]}
TRIALS = {"validation": 4, "training": 10}
METHODS = {"validation": ("ravla", "vanilla"), "training": ("ravla", "replay")}


def train() -> None:
    with worker_pool() as pool:
        PLAIN.generate(pool)
    if not BASE.exists():
        store, unfinished = Store(BUFFER), BASE.with_suffix(".partial")
        pi0_models.save(pi0_models.small(store), Statistics.fit(store.episodes, store.spec), unfinished)
        shutil.move(unfinished, BASE)
    ravla("train", BUFFER, "-o", MODEL, "--config=pi0", f"backbone.source={BASE}", *SETTINGS)


def success(split: str, method: str) -> Result:
    if not (MODEL / WEIGHTS).exists():
        train()
    return score(metaworld_setups(TASKS[split], checkpoint=str(MODEL), method=method, overrides=IN_USE), TRIALS[split])


ROWS = {f"{split}/{method}": partial(success, split, method) for split in METHODS for method in METHODS[split]}
ROWS |= {"full size": pi0_size.measure}

if __name__ == "__main__":
    run(ROWS, on_request=["full size"])
