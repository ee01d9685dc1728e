"""Each backbone's success after one small training, and its latency (docs/benchmarks.md)."""

from functools import partial

import numpy as np

from experiments.common.runner import RUNS, Result, run
from experiments.common.timing import CPU, seconds, threads
from experiments.common.trials import metaworld_setups, score
from experiments.weights.policy import PLAIN, make
from ravla.config import load_config
from ravla.models.backbones.table import load_backbone
from ravla.sim.metaworld_tasks import VALIDATION

PRESETS = {"resnet": "default", "dinov2": "dinov2", "smolvlm2": "smolvlm2"}
BUDGET = ["train.init=none", "retriever.steps=100", "comparer.steps=800", "expert.steps=100", "policy.refinement=0.3"]
TRIALS, TIMINGS = 10, 20


def success(name: str) -> Result:
    folder = RUNS / f"backbone-{name}"
    make([PLAIN], folder, PRESETS[name], *BUDGET)
    return score(metaworld_setups(VALIDATION, checkpoint=str(folder)), TRIALS)


@threads(1)
def latency(name: str) -> Result:
    """Of one look with two cameras."""
    frames = np.random.default_rng(0).integers(256, size=(1, 2, 224, 224, 3), dtype=np.uint8)
    look = partial(load_backbone(load_config(PRESETS[name]).backbone, CPU).encode, frames, "open the drawer")
    times = [1000 * seconds(look) for _ in range(3 + TIMINGS)]
    quartiles = np.percentile(times[3:], [25, 50, 75]).round(1).tolist()
    return {"quartiles_ms": quartiles, "calls": TIMINGS, "feature_bytes": look().patches.numel()}


ROWS = {name: partial(success, name) for name in PRESETS} | {"latency": lambda: {n: latency(n) for n in PRESETS}}

if __name__ == "__main__":
    run(ROWS)
