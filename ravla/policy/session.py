"""One robot's progress through one episode. All methods are settings of this one step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch

from ravla.backbones import Features
from ravla.buffer.stored import EpisodeRemovedError
from ravla.buffer.task import Source, Task
from ravla.core.errors import ConfigError, InstructionError, RavlaError
from ravla.core.threads import meanwhile
from ravla.models.context import guide
from ravla.policy.comparing import Comparisons
from ravla.policy.copying import replayed, tracked
from ravla.policy.flow import Look, flowed
from ravla.policy.guard import Guard
from ravla.policy.places import find_places
from ravla.policy.playback import Playback
from ravla.policy.published import as_published
from ravla.robots.aiming import segment_at

if TYPE_CHECKING:
    from ravla.policy.policy import Policy

SPARE = 3  # more demonstrations than K are compared at the first look, and the nearest K are followed
UNFAMILIAR = 4.0  # confidence is one half at this many times the usual distance between demonstrations


@dataclass(frozen=True)
class Output:
    actions: np.ndarray  # (n, A) in the robot's units: run these, then ask again
    chunk: np.ndarray  # (window, A): the whole predicted horizon, of which `actions` is the start
    sources: list[Source]  # the retrieved segments, best first
    confidence: float  # 0 to 1; low when nothing in the buffer fits
    done: bool  # the demonstration has been followed to its end and no check failed; the actions hold still
    failure: str | None = None  # why the task cannot be finished; the actions hold still


class Session:
    def __init__(self, policy: "Policy", seed: int = 0, *, recorded: bool = False) -> None:
        """With `recorded`, the observations do not follow from the actions, so nothing counts as a failure."""
        self.policy, self.buffer, self.seed, self._recorded = policy, policy.buffer, seed, recorded
        self.guard = Guard()
        self.reset()

    def reset(self) -> None:
        """Begin a new episode."""
        self._noise = torch.Generator().manual_seed(self.seed)
        self._playback: Playback | None = None

    def act(
        self, images: Mapping[str, np.ndarray], state: np.ndarray, instruction: str, executed: int | None = None
    ) -> Output:
        """The next actions, given uint8 (H, W, 3) RGB frames by camera name and the (S,) state.

        `executed` is how many steps were run since the last call, if not all of its `actions`.
        """
        if instruction is None:
            raise InstructionError("Got no instruction; expected the task in words.")
        if executed is not None and not (isinstance(executed, int | np.integer) and executed >= 0):
            raise ConfigError(f"executed is {executed!r}; expected the number of steps run, from 0.")
        while True:
            task = self.buffer.task(instruction)
            steps = task.spec.stride if executed is None else int(executed)
            try:
                frames, checked = self.guard.check(images, state, task, steps)
                features = self.buffer.caches.encoder.backbone.encode(frames[None], task.instruction)
                return self.step(task, features, checked, steps, frames)
            except EpisodeRemovedError:  # by another writer, a moment ago
                self.buffer.forget()
                executed = 0
                if task is self.buffer.task(instruction):
                    raise

    @torch.no_grad()
    def step(
        self, task: Task, features: Features, state: np.ndarray, executed: int, frames: np.ndarray | None = None
    ) -> Output:
        """`act`, for an observation that is already checked and encoded. Only π0 and prompts need its `frames`."""
        spec, method, encoder = self.buffer.spec, self.policy.method, self.buffer.caches.encoder
        model, pi0 = encoder.model, self.policy.pi0
        stats = model.stats if model else task.stats
        key: Callable[[], np.ndarray] = cache(lambda: encoder.key(features))
        playback, settings = self._playback, self.policy.config.policy
        if not (playback and playback.advance(task, state, stats, executed)):
            places = find_places(task, key(), state, stats, settings.k + SPARE)
            playback = self._playback = Playback(task, state, places, settings.retries)
            self._comparisons = Comparisons(playback, self.buffer.caches, settings)
        look, sources, belief = Look(frames, task.instruction, state, self._noise), None, None
        if method == "vanilla":
            playback.jump(task.search(key(), 1)[0], ends=False)
            chunk, sources = pi0.alone(look) if pi0 else flowed(encoder.networks, settings, features, look), []
        elif method in ("paper", "raea", "ricl"):
            hits = task.search(key(), settings.k)
            playback.jump(hits[0], ends=False)
            chunk = as_published(method, self.buffer.caches, settings, hits, features, look)
            sources = [Source(episode.id, segment * spec.stride, similarity) for episode, segment, similarity in hits]
        elif model and method == "ravla":
            matches, then = self._comparisons.follow(features, state)
            if pi0:
                chunk = pi0.guided(look, matches, model.centre(then), stats, settings.refinement)
            else:
                start, context = guide(matches, then, state[None], stats, spec)  # type: ignore[arg-type]
                key = meanwhile(key)  # for the confidence and the sources, on the core that the expert leaves idle
                chunk = flowed(encoder.networks, settings, features, look, start, context)
            belief = float(np.mean([match.same_task for match in matches]))
        else:
            chunk = replayed(playback, key()) if method == "replay" else tracked(playback, stats)
            chunk = pi0.primed(look, playback.places[0], stats, settings.noise) if pi0 else chunk
        if not np.isfinite(chunk).all():
            raise RavlaError("The policy computed actions that are not finite, and returns none. Train it again.")

        if not self._recorded:
            playback.judge(stats, compares=belief is not None)
        if playback.held is not None:
            playback.sent = np.tile(playback.held, (spec.window, 1))
        else:
            playback.sent = task.limits.apply(playback.way_back(stats) if playback.returning else chunk, state)
        if sources is None:
            shown = [(episode, segment_at(episode, step, spec)) for episode, step in playback.places]
            sources = [Source(e.id, i * spec.stride, float(task.keys[e][i] @ key())) for e, i in shown]
        confidence = 0.0 if playback.failure else _confidence(task, key(), belief)
        chunk = playback.sent.copy()
        return Output(chunk[: spec.stride].copy(), chunk, sources, confidence, playback.done, playback.failure)


def _confidence(task: Task, key: np.ndarray, belief: float | None) -> float:
    """From how far `key` is from its nearest segment, beside how far the demonstrations are from each other; and from
    the comparer's `belief` in the scene, though one that was trained on a single task believes in any."""
    distance = max(0.0, 1 - task.search(key, 1)[0][2])
    familiarity = 1 / (1 + (distance / (UNFAMILIAR * task.usual_distance)) ** 2)
    if belief is None:
        return familiarity
    return min(belief, 2 * familiarity) if len(task.episodes) > 1 else belief
