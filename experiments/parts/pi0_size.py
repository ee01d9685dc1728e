"""A segment's size and a look's latency with a full-size π0: `python experiments/pi0_size.py [prepare] [measure]`.

The weights are random. They take 8 GB of disk under runs/, and up to 17 GB of memory.
"""

import sys
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch

from experiments.common.timing import race, seconds
from experiments.common.trials import RUNS, save
from experiments.parts import pi0_models
from ravla import Episode, Policy
from ravla.buffer.store import Store
from ravla.config import load_config, merge
from ravla.core.processes import keep_freed_memory
from ravla.models.checkpoint import WEIGHTS
from ravla.robots.statistics import Statistics
from ravla.sim import make_simulator
from ravla.training.run import train

BUFFER, BASE, MODEL = (RUNS / f"pi0-full-{name}" for name in ("buffer", "base", "memory"))
COUNTS, STEPS = (1, 4, 8), 4


def opening(seed: int) -> Episode:
    """The first segment of a demonstration."""
    seen, actions = [], []
    with closing(make_simulator("metaworld/pick-place-v3")) as simulator:
        simulator.reset(seed)
        for _ in range(STEPS):
            seen.append(simulator.observe())
            actions.append(simulator.expert_action())
            simulator.step(actions[-1])
    images = {name: [each.images[name] for each in seen] for name in seen[0].images}
    return Episode(images, np.stack([s.state for s in seen]), np.stack(actions), seen[0].instruction, 80, "metaworld")


def prepare() -> None:
    store = Store(BUFFER)
    for seed in range(max(COUNTS)):
        store.add(opening(seed))
    if not (BASE / WEIGHTS).exists():
        pi0_models.save(pi0_models.full_size(), Statistics.fit(store.episodes, store.spec), BASE)
    untrained = [f"{part}.steps=0" for part in ("retriever", "comparer", "expert")]
    train([BUFFER], MODEL, load_config("pi0", [f"backbone.source={BASE}", "train.validation=0", *untrained]))


@torch.no_grad()
def measure() -> dict[str, Any]:
    """PaliGemma's share does not depend on K, so it is timed once, and its answer is reused in timing the rest."""
    keep_freed_memory()
    loaded, episode, found = Policy.load(MODEL, BUFFER), opening(1000), []
    buffer, backbone, words = loaded.buffer, loaded.buffer.caches.encoder.backbone, episode.instruction
    policies = {f"K={k}": Policy(buffer, "ravla", merge(loaded.config, {"policy": {"k": k}})) for k in COUNTS}
    images = {camera: frames[0] for camera, frames in episode.images.items()}
    paligemma = seconds(lambda: found.append(loaded.pi0.prefix(np.stack(list(images.values()))[None], [words])))
    looks = {}
    for name, policy in ({"vanilla": Policy(buffer, "vanilla")} | policies).items():
        policy.pi0.prefix = lambda *_: found[0]
        looks[name] = partial(policy.act, images, episode.states[0], words, executed=0)
    sizes = {"cached": buffer.caches.segment_bytes, "episode": buffer.store.shelf.size("episodes") // max(COUNTS)}
    return {
        "bytes_a_segment": sizes,
        "parameters": {"stock": _count(backbone.stock), "memory": _count(loaded.pi0.expert.memory)},
        "checkpoint_bytes": (MODEL / WEIGHTS).stat().st_size,
        "threads": torch.get_num_threads(),
        "dtype": str(backbone.dtype),
        "paligemma_ms": round(1000 * paligemma),
        "rest": race(looks, rounds=3),
    }


def _count(module: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


if __name__ == "__main__":
    parts = sys.argv[1:] or ["prepare", "measure"]
    if "prepare" in parts:
        prepare()
    if "measure" in parts:
        save("pi0", "full size", measure())
