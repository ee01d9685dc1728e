"""A segment's size and a look's latency with a full-size π0 of random weights."""

from contextlib import closing
from functools import partial
from typing import cast

import numpy as np
import torch

from experiments.common.runner import RUNS, Result
from experiments.common.timing import race, seconds, varied
from experiments.parts import pi0_models
from ravla import Episode, Policy
from ravla.buffer.store import Store
from ravla.config import load_config
from ravla.models.checkpoint import WEIGHTS
from ravla.models.experts.pi0.expert import Pi0Expert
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


def measure() -> Result:
    """PaliGemma's share does not depend on K, so it is timed once, and its answer is reused in timing the rest."""
    prepare()
    loaded, episode, found = Policy.load(MODEL, BUFFER), opening(1000), []
    buffer, words = loaded.buffer, episode.instruction
    expert = cast(Pi0Expert, loaded.networks.expert)  # which all of these policies share
    policies = {"vanilla": varied(loaded, "vanilla")} | {f"K={k}": varied(loaded, "ravla", k=k) for k in COUNTS}
    images = {camera: frames[0] for camera, frames in episode.images.items()}
    with torch.no_grad():
        paligemma = seconds(lambda: found.append(expert.prefix(np.stack(list(images.values()))[None], [words])))
    expert.prefix = lambda *_: found[0]
    looks = {name: partial(each.act, images, episode.states[0], words, executed=0) for name, each in policies.items()}
    sizes = {"cached": buffer.caches.segment_bytes, "episode": buffer.store.shelf.size("episodes") // max(COUNTS)}
    return {
        "bytes_a_segment": sizes,
        "parameters": {"stock": _count(expert.backbone.stock), "memory": _count(expert.network.memory)},
        "checkpoint_bytes": (MODEL / WEIGHTS).stat().st_size,
        "threads": torch.get_num_threads(),
        "dtype": str(expert.backbone.dtype),
        "paligemma_ms": round(1000 * paligemma),
        "rest": race(looks, rounds=3),
    }


def _count(module: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
