"""Retrieval and confidence on the validation tasks (docs/benchmarks.md)."""

from collections import defaultdict
from functools import cache
from itertools import permutations

import numpy as np
import torch

from experiments.common.encoded import EncodedSession
from experiments.common.runner import Result, run
from experiments.common.trials import buffer_of
from ravla import Policy
from ravla.buffer.task import Task
from ravla.evaluation.scores import tally
from ravla.sim.metaworld_tasks import VALIDATION
from ravla.training.dtw import align, behaviour

FRESH = 300  # the seed of the episodes that are queried


@cache
def policies() -> list[Policy]:
    """One is taught, and the other holds the fresh episodes."""
    torch.set_num_threads(1)
    return [Policy.load(buffer=buffer_of(VALIDATION, seed)) for seed in (0, FRESH)]


def aligned_found(taught: Policy, fresh: Policy) -> Result:
    """How often the nearest segment of a taught demonstration lies on its DTW path with a fresh episode."""
    hits, spec, scale = defaultdict(list), taught.buffer.spec, taught.networks.stats.action_scale
    keys = {
        "key": lambda caches, episode: caches.keys(episode),
        "learned half": lambda caches, episode: caches.keys(episode)[:, : taught.checkpoint.config.retriever.width],
        "pooled": lambda caches, episode: caches.features(episode, 0, episode.segments).pooled().numpy(),
    }
    for query in fresh.buffer.episodes:
        for shown in taught.buffer.task(query.instruction).episodes:
            low, high = align(*(behaviour(episode.actions, scale, spec) for episode in (query, shown))).T
            for name, key in keys.items():
                nearest = (key(fresh.buffer.caches, query) @ key(taught.buffer.caches, shown).T).argmax(1)
                hits[name] += ((low <= nearest) & (nearest <= high)).tolist()
    return {name: tally(outcomes) for name, outcomes in hits.items()}


def confidences(policy: Policy, task: Task, fresh: Policy, scene: str) -> list[float]:
    """At every look along the fresh episodes of `scene`, while the policy is asked for `task`."""
    values = []
    for episode in fresh.buffer.task(scene).episodes:
        session, stride = EncodedSession(policy), episode.spec.stride
        for i in range(episode.segments):
            features = fresh.buffer.caches.features(episode, i, i + 1)
            values.append(session.step(task, features, episode.states[i * stride], stride).confidence)
    return values


def separation(taught: Policy, fresh: Policy) -> Result:
    """The AUROC of confidence: the instruction's own scene against the other tasks' scenes."""
    tasks = {instruction: taught.buffer.task(instruction) for instruction in VALIDATION.values()}
    right = np.concatenate([confidences(taught, tasks[name], fresh, name) for name in tasks])
    wrong = np.concatenate([confidences(taught, tasks[asked], fresh, scene) for asked, scene in permutations(tasks, 2)])
    auroc = np.mean(np.sign(right[:, None] - wrong) + 1) / 2
    below = {name: round(float(np.mean(values < 0.2)), 3) for name, values in (("right", right), ("wrong", wrong))}
    return {"auroc": round(float(auroc), 3), "right": len(right), "wrong": len(wrong), "share_below_0.2": below}


ROWS = {"aligned segment found": lambda: aligned_found(*policies()), "confidence": lambda: separation(*policies())}

if __name__ == "__main__":
    run(ROWS)
