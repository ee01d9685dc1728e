"""One robot's progress through one episode. All methods are settings of this one step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch

from ravla.buffer.buffer import Source, Task
from ravla.buffer.observation import live_frames, live_state
from ravla.buffer.stored import EpisodeRemovedError
from ravla.errors import ConfigError, InstructionError, RavlaError
from ravla.expert.guidance import guide, segment_at
from ravla.expert.motion import Motion
from ravla.features import Features
from ravla.policy.checks import familiarity, require_demonstrated, warn_if_turned
from ravla.policy.comparing import Comparisons
from ravla.policy.copying import replayed, tracked
from ravla.policy.course import Course
from ravla.policy.flow import Look, flowed
from ravla.policy.places import find_places
from ravla.policy.published import as_published
from ravla.threads import meanwhile

if TYPE_CHECKING:
    from ravla.policy.policy import Policy

SPARE = 3  # more demonstrations than K are compared at the first look, and the nearest K are followed


@dataclass(frozen=True)
class Output:
    actions: np.ndarray  # (n, A) in the robot's units: run these, then ask again
    chunk: np.ndarray  # (window, A): the whole predicted horizon, of which `actions` is the start
    sources: list[Source]  # the retrieved segments, best first
    confidence: float  # 0 to 1; low when nothing in the buffer fits
    done: bool  # the demonstration has been followed to its end; the actions hold still


class Session:
    def __init__(self, policy: "Policy", seed: int = 0) -> None:
        self.policy, self.buffer, self.seed = policy, policy.buffer, seed
        self._cameras_checked: Task | None = None
        self.reset()

    def reset(self) -> None:
        """Begin a new episode."""
        self._noise = torch.Generator().manual_seed(self.seed)
        self._course: Course | None = None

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
        task, spec = self.buffer.task(instruction), self.buffer.spec
        frames, state = live_frames(images, spec), live_state(state, spec)
        if self._cameras_checked is not task:
            warn_if_turned(frames, task)
            self._cameras_checked = task
        features = self.buffer.caches.encoder.backbone.encode(frames[None], task.instruction)
        while True:
            try:
                return self.step(task, features, state, executed, frames)
            except EpisodeRemovedError:  # by another writer, a moment ago
                self.buffer.forget()
                stale, task, executed = task, self.buffer.task(instruction), 0
                if task is stale:
                    raise

    @torch.no_grad()
    def step(
        self,
        task: Task,
        features: Features,
        state: np.ndarray,
        executed: int | None = None,
        frames: np.ndarray | None = None,
    ) -> Output:
        """`act`, for an observation that is already checked and encoded. Only π0 and prompts need its `frames`."""
        spec, method, encoder = self.buffer.spec, self.policy.method, self.buffer.caches.encoder
        model, pi0 = encoder.model, self.policy.pi0
        motion = model.motion if model else task.motion
        key: Callable[[], np.ndarray] = cache(lambda: encoder.key(features))
        require_demonstrated(state, task, motion)
        course, settings = self._course, self.policy.config.policy
        if not (course and course.advance(task, state, motion, spec.stride if executed is None else int(executed))):
            places = find_places(task, key(), state, motion, settings.k + SPARE if method == "ravla" else 1)
            course = self._course = Course(task, state, places, settings.retries)
            self._comparisons = Comparisons(course, self.buffer.caches, settings)
        look = Look(frames, task.instruction, state, self._noise)
        if method == "vanilla":
            chunk = pi0.alone(look) if pi0 else flowed(encoder.networks, settings, features, look)
            return self._output(chunk, state, motion, [], familiarity(task, key()), done=False)
        if method in ("paper", "raea", "ricl"):
            hits = task.search(key(), settings.k)
            chunk = as_published(method, self.buffer.caches, settings, hits, features, look)
            sources = [Source(episode.id, segment * spec.stride, similarity) for episode, segment, similarity in hits]
            return self._output(chunk, state, motion, sources, familiarity(task, key()), done=False)
        if model and method == "ravla":
            matches, then = self._comparisons.follow(features, state)
            if pi0:
                chunk = pi0.guided(look, matches, model.see(then), motion, settings.refinement)
            else:
                start, context = guide(matches, then, state[None], motion, spec)  # type: ignore[arg-type]
                key = meanwhile(key)  # for the confidence and the sources, on the core that the expert leaves idle
                chunk = flowed(encoder.networks, settings, features, look, start, context)
            confidence = float(np.mean([match.same_task for match in matches]))
            # A comparer that was trained on one task has never seen a wrong scene, and believes in any.
            confidence = min(confidence, 2 * familiarity(task, key())) if len(task.episodes) > 1 else confidence
            chunk, confidence = course.way_back(motion) if course.returning else chunk, confidence * (not course.stuck)
        else:
            chunk = replayed(course, key()) if method == "replay" else tracked(course, motion)
            confidence = familiarity(task, key())
            chunk = pi0.primed(look, course.places[0], motion, settings.noise) if pi0 else chunk

        if course.at_end and course.held is None:
            course.held = motion.hold(state, course.places[0][0].actions[-1], spec)
        chunk = chunk if course.held is None else np.tile(course.held, (spec.window, 1))
        shown = [(episode, segment_at(episode, step, spec)) for episode, step in course.places]
        sources = [Source(e.id, i * spec.stride, float(task.keys[e][i] @ key())) for e, i in shown]
        return self._output(chunk, state, motion, sources, confidence, course.at_end)

    def _output(
        self, chunk: np.ndarray, state: np.ndarray, motion: Motion, sources: list[Source], confidence: float, done: bool
    ) -> Output:
        if not np.isfinite(chunk).all():
            raise RavlaError("The policy computed actions that are not finite, and returns none. Train it again.")
        chunk = motion.limit(chunk.astype(np.float32), state, self.buffer.spec)
        return Output(chunk[: self.buffer.spec.stride].copy(), chunk, sources, confidence, done)
