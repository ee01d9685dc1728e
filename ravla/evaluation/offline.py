"""Scores without a simulator: each episode is predicted from the others, along its recorded observations."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ravla.buffer.instructions import normalised
from ravla.buffer.stored import StoredEpisode
from ravla.buffer.task import Task
from ravla.config import CONTEXTS
from ravla.core.errors import DataError
from ravla.core.progress import track
from ravla.inspection.plots import action_charts, write_page
from ravla.policy.policy import Policy
from ravla.policy.session import Session
from ravla.robots.statistics import Statistics

BASELINES = ("replay", "track")
HOLD = "hold still"
PLOTTED = 20  # episodes


@dataclass(frozen=True)
class Prediction:
    """What each method would have done at each step of one episode."""

    episode: StoredEpisode
    actions: dict[str, np.ndarray]  # method -> (T, A)
    errors: dict[str, float]  # method -> root mean square error over whole chunks, in units of each action's spread


def predict_held_out(policy: Policy) -> list[Prediction]:
    """The policy and its baselines on every episode that the checkpoint did not train on."""
    buffer, episodes = policy.buffer, [episode for episode in policy.buffer.episodes if episode.retrievable]
    if not episodes:
        raise buffer.store.empty_error()
    model = buffer.model_for(buffer.spec)
    seen = buffer.checkpoint.trained_on if buffer.checkpoint else set()
    unseen = [episode for episode in episodes if episode.trajectory_hash not in seen]
    by_task: dict[str, list[StoredEpisode]] = {}
    for episode in episodes:
        by_task.setdefault(normalised(episode.instruction), []).append(episode)
    others = {
        e: [o for o in by_task[normalised(e.instruction)] if o.trajectory_hash != e.trajectory_hash] for e in unseen
    }
    scored = [episode for episode in unseen if others[episode]]
    if not scored:
        found = "none has a second demonstration of its task" if unseen else "the checkpoint trained on all of them"
        raise DataError(
            f"No episode in {buffer.store} can be scored: {found}. Index more demonstrations of a task, or train with "
            "a larger train.validation."
        )
    baselines = BASELINES if model is None or model.config.expert.context != "none" else ()
    policies = {policy.method: policy} | {m: Policy(buffer, m) for m in baselines if m != policy.method}
    stats = Statistics.fit(episodes, buffer.spec)
    return [
        _predict(episode, Task(others[episode], buffer.caches), policies, stats)
        for episode in track(scored, "Scoring episodes", len(scored))
    ]


def _predict(episode: StoredEpisode, task: Task, policies: dict[str, Policy], stats: Statistics) -> Prediction:
    spec, caches = episode.spec, next(iter(policies.values())).buffer.caches
    sessions = {method: Session(policy, recorded=True) for method, policy in policies.items()}
    chunks: dict[str, list[np.ndarray]] = {method: [] for method in [*sessions, HOLD]}
    reads_frames = any(policy.pi0 or method in CONTEXTS["prompt"] for method, policy in policies.items())
    for segment, frames in enumerate(episode.frames() if reads_frames else [None] * episode.segments):
        step, features = segment * spec.stride, caches.features(episode, segment, segment + 1)
        for method, session in sessions.items():
            chunks[method].append(session.step(task, features, episode.states[step], spec.stride, frames).chunk)
        still = task.limits.hold(episode.states[step], episode.actions[max(step - 1, 0)])
        chunks[HOLD].append(np.tile(still, (spec.window, 1)))
    steps = np.arange(episode.segments)[:, None] * spec.stride + np.arange(spec.window)
    recorded, stacked = steps < len(episode), {method: np.stack(rows) for method, rows in chunks.items()}
    truth = episode.actions[steps[recorded]]
    return Prediction(
        episode,
        {method: np.concatenate(rows[:, : spec.stride])[: len(episode)] for method, rows in stacked.items()},
        {
            m: float(np.sqrt(np.mean((spec.action_space.difference(rows[recorded], truth) / stats.action_scale) ** 2)))
            for m, rows in stacked.items()
        },
    )


def mean_errors(predictions: Sequence[Prediction]) -> dict[str, float]:
    return {method: float(np.mean([p.errors[method] for p in predictions])) for method in predictions[0].errors}


def plot(predictions: Sequence[Prediction], method: str, folder: Path) -> Path:
    """Write a page of the methods' errors, and of their actions in the episodes that `method` predicts worst."""
    worst = sorted(predictions, key=lambda prediction: -prediction.errors[method])[:PLOTTED]
    episodes = [(p, action_charts([p.episode.actions, *p.actions.values()])) for p in worst]
    values = {"errors": mean_errors(predictions), "scored": len(predictions), "episodes": episodes}
    write_page("offline.html", page := folder / f"offline-{method}.html", values)
    return page
