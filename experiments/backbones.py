"""Each backbone's success after one small training, and its latency: `python experiments/backbones.py [PART...]`."""

import sys
import time

import numpy as np
import torch

from experiments.common.trials import RUNS, buffer_of, save, score
from experiments.weights.policy import PLAIN, make
from ravla.config import load_config
from ravla.core.processes import keep_freed_memory, worker_pool
from ravla.evaluation.trials import FIRST_SEED, Setup
from ravla.models.backbones.table import load_backbone
from ravla.sim.metaworld_tasks import VALIDATION

PRESETS = {"resnet": "default", "dinov2": "dinov2", "smolvlm2": "smolvlm2"}
BUDGET = ["train.init=none", "retriever.steps=100", "comparer.steps=800", "expert.steps=100", "policy.refinement=0.3"]
TRIALS, TIMINGS = 10, 20


def success(name: str) -> dict:
    folder = RUNS / f"backbone-{name}"
    make([PLAIN], folder, PRESETS[name], *BUDGET)
    setups = {task: Setup(f"metaworld/{task}", buffer_of([task]), str(folder)) for task in VALIDATION}
    with worker_pool() as pool:
        return score(setups, range(FIRST_SEED, FIRST_SEED + TRIALS), pool)


def latency(name: str) -> dict:
    """Of one look with two cameras, on one thread."""
    keep_freed_memory()
    torch.set_num_threads(1)
    backbone = load_backbone(load_config(PRESETS[name]).backbone, torch.device("cpu"))
    frames, times = np.random.default_rng(0).integers(256, size=(1, 2, 224, 224, 3), dtype=np.uint8), []
    for _ in range(3 + TIMINGS):
        started = time.perf_counter()
        features = backbone.encode(frames, "open the drawer")
        times.append(1000 * (time.perf_counter() - started))
    quartiles = np.percentile(times[3:], [25, 50, 75]).round(1).tolist()
    return {"quartiles_ms": quartiles, "calls": TIMINGS, "feature_bytes": features.patches.numel()}


if __name__ == "__main__":
    for part in sys.argv[1:] or [*PRESETS, "latency"]:
        save("backbones", part, {name: latency(name) for name in PRESETS} if part == "latency" else success(part))
