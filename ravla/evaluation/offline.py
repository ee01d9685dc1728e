"""Scores without a simulator: each episode is predicted from the others, along its recorded observations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ravla.backbones import Features
from ravla.buffer.instructions import normalised
from ravla.buffer.stored import StoredEpisode
from ravla.buffer.task import Task
from ravla.core.errors import DataError
from ravla.core.progress import track
from ravla.policy.inputs import Inputs
from ravla.policy.methods import METHODS, allowed_methods
from ravla.policy.policy import Policy
from ravla.policy.session import Images, Session
from ravla.robots.statistics import Statistics

HOLD = "hold still"


@dataclass(frozen=True)
class Prediction:
    """What each method would have done at each step of one episode."""

    episode: StoredEpisode
    actions: dict[str, np.ndarray]  # method -> (T, A)
    errors: dict[str, float]  # method -> root mean square error over whole chunks, in units of each action's spread


class RecordedSession(Session):
    """Along a stored episode. Its features are cached, and since it does not follow from the actions, nothing fails."""

    def __init__(self, policy: Policy, episode: StoredEpisode) -> None:
        super().__init__(policy.buffer.tasks, policy.bind, policy.settings)
        self._features = (policy.buffer.caches.segment(episode, segment) for segment in range(episode.segments))

    def _check(self, task: Task, images: Images, state: np.ndarray, executed: int) -> tuple[np.ndarray, np.ndarray]:
        return np.stack(list(images.values())), state

    def _encode(self, task: Task, frames: np.ndarray) -> Features:
        return next(self._features)

    def _judge(self, inputs: Inputs) -> None:
        pass


def predict_held_out(policy: Policy) -> list[Prediction]:
    """The policy and its baselines on every episode that the checkpoint did not train on."""
    buffer, episodes = policy.buffer, [episode for episode in policy.buffer.episodes if episode.retrievable]
    if not episodes:
        raise buffer.store.empty_error()
    unseen = [episode for episode in episodes if episode.trajectory_hash not in policy.checkpoint.trained_on]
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
    baselines = sorted(name for name in allowed_methods(policy.networks.trainings) if not METHODS[name].needs)
    policies = {
        name: Policy(buffer.store, policy.checkpoint, name, policy.settings) for name in [policy.method, *baselines]
    }
    stats = Statistics.fit(episodes, buffer.spec)
    return [
        _predict(episode, Task(others[episode], buffer.caches, policy.networks.stats), policies, stats)
        for episode in track(scored, "Scoring episodes", len(scored))
    ]


def _predict(episode: StoredEpisode, task: Task, policies: dict[str, Policy], stats: Statistics) -> Prediction:
    spec, sessions = episode.spec, {method: RecordedSession(policy, episode) for method, policy in policies.items()}
    chunks: dict[str, list[np.ndarray]] = {method: [] for method in [*sessions, HOLD]}
    for step, frames in zip(range(0, len(episode), spec.stride), episode.frames(), strict=True):
        images = dict(zip(spec.cameras, frames, strict=True))
        for method, session in sessions.items():
            chunks[method].append(session.step(task, images, episode.states[step], spec.stride).chunk)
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
