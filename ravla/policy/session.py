"""One robot's progress through one episode. All methods are settings of this one step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ravla.buffer.buffer import Source, Task
from ravla.buffer.observation import live_frames, live_state
from ravla.buffer.search import Hit
from ravla.buffer.stored import EpisodeRemovedError, StoredEpisode
from ravla.errors import ConfigError, InstructionError, RavlaError
from ravla.expert.comparer import Comparison
from ravla.expert.guidance import Match, aimed_chunk, compare, guide, segment_at, settle
from ravla.expert.motion import Motion, chunk_at
from ravla.expert.network import Context
from ravla.features import Features, join
from ravla.model import Model
from ravla.policy.checks import familiarity, require_demonstrated, warn_if_turned
from ravla.policy.course import Course
from ravla.policy.pi0 import Look
from ravla.policy.places import find_places
from ravla.policy.published import blended, context_of, prompted
from ravla.threads import meanwhile, one_thread

if TYPE_CHECKING:
    from ravla.policy.policy import Policy

SPARE = 3  # more demonstrations than K are compared at the first look, and the nearest K are followed
FAST_COMPARISONS = 2  # at a look, under `policy.fast`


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
        self._compared: dict[StoredEpisode, Comparison] = {}  # the latest of each, oldest first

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
            course, self._compared = Course(task, state, places, settings.retries), {}
            self._course = course
        look = Look(frames, task.instruction, state, self._noise)
        if method == "vanilla":
            if pi0:
                chunk = pi0.alone(look)
            elif model:
                chunk = self._flow(model, features, state, None, None)
            return self._output(chunk, state, motion, [], familiarity(task, key()), done=False)
        if model and method in ("paper", "raea", "ricl"):
            chunk, sources = self._as_published(model, task.search(key(), settings.k), features, look)
            return self._output(chunk, state, motion, sources, familiarity(task, key()), done=False)
        if model and method == "ravla":
            matches, then = self._compare(model, features, state, course)
            if pi0:
                chunk = pi0.guided(look, matches, model.see(then), motion, settings.refinement)
            else:
                start, context = guide(matches, then, state[None], motion, spec)  # type: ignore[arg-type]
                key = meanwhile(key)  # for the confidence and the sources, on the core that the expert leaves idle
                chunk = self._flow(model, features, state, start, context)
            confidence = float(np.mean([match.same_task for match in matches]))
            # A comparer that was trained on one task has never seen a wrong scene, and believes in any.
            confidence = min(confidence, 2 * familiarity(task, key())) if len(task.episodes) > 1 else confidence
            chunk, confidence = course.way_back(motion) if course.returning else chunk, confidence * (not course.stuck)
        else:
            chunk, confidence = _copy(course, method, key(), motion), familiarity(task, key())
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

    def _as_published(
        self, model: Model, hits: list[Hit], now: Features, look: Look
    ) -> tuple[np.ndarray, list[Source]]:
        spec, caches, shown = model.spec, self.buffer.caches, [(episode, segment) for episode, segment, _ in hits]
        if self.policy.method == "paper":
            then = caches.gather(shown)
        else:
            assert look.frames is not None
            now, then = prompted(caches.encoder.backbone, shown, look.frames, look.instruction)
        context = context_of(shown, then, look.state[None], model)  # type: ignore[arg-type]
        chunk = self._flow(model, now, look.state, context.chunk.mean(1), context)
        if self.policy.method == "ricl":
            episode, segment, similarity = hits[0]
            chunk = blended(chunk, chunk_at(episode.actions, segment * spec.stride, spec.window), similarity)
        return chunk, [Source(episode.id, segment * spec.stride, similarity) for episode, segment, similarity in hits]

    @one_thread()
    def _compare(self, model: Model, now: Features, state: np.ndarray, course: Course) -> tuple[list[Match], Features]:
        """Follow `course` to where its places fit the scene. Returns their matches and frames, the surest first."""
        spec, places = model.spec, course.places
        frames = [self.buffer.caches.segment(episode, segment_at(episode, step, spec)) for episode, step in places]

        def comparer(now: Features, then: list[Features], numbers: Tensor) -> Comparison:
            return self._in_turn([episode for episode, _ in places], now, then, numbers)

        states = np.tile(state, (len(places), 1))
        found = compare(comparer, now, frames, states, places, model.motion, spec)  # type: ignore[arg-type]
        nearest = sorted(range(len(places)), key=lambda row: found[row].remoteness)
        course.places = [places[row] for row in nearest]
        order = sorted(nearest[: self.policy.config.policy.k], key=lambda row: found[row].doubt)
        matches = [found[row] for row in order]
        course.follow([(places[row][0], found[row].step) for row in order], matches)
        return matches, join([frames[row] for row in order])

    def _in_turn(self, shown: list[StoredEpisode], now: Features, then: list[Features], numbers: Tensor) -> Comparison:
        """Compare all demonstrations; or under `policy.fast`, new ones and those that have waited longest."""
        rows = [row for row, episode in enumerate(shown) if episode not in self._compared]
        waiting = [shown.index(episode) for episode in self._compared if episode in shown]
        rows += waiting[: max(FAST_COMPARISONS - len(rows), 0)] if self.policy.config.policy.fast else waiting
        found = self.buffer.caches.encoder.networks.compare(now, [(then[row], numbers[row : row + 1]) for row in rows])
        for row, comparison in zip(rows, found, strict=True):
            self._compared.pop(shown[row], None)
            self._compared[shown[row]] = comparison
        return Comparison(*map(torch.cat, zip(*(self._compared[episode] for episode in shown), strict=True)))

    @one_thread()
    def _flow(
        self, model: Model, now: Features, state: np.ndarray, retrieved: Tensor | None, context: Context | None
    ) -> np.ndarray:
        """The expert's chunk, from the `retrieved` one and its segments, or with no `context` from noise."""
        motion, spec, settings = model.motion, model.spec, self.policy.config.policy
        own = torch.from_numpy((state - motion.state_mean) / motion.state_scale).float()[None]
        flow = self.buffer.caches.encoder.networks.flow
        if retrieved is not None and model.starts_retrieved:
            chunk = torch.lerp(retrieved, flow(now, own, retrieved, context, settings.fast), settings.refinement)
        else:
            chunk = flow(now, own, torch.randn(1, spec.window, spec.action_dim, generator=self._noise), context, False)
        return chunk[0].cpu().numpy() * motion.action_scale + motion.action_mean


def _copy(course: Course, method: str, key: np.ndarray, motion: Motion) -> np.ndarray:
    """The chunk of `replay` or `track`, which need no expert."""
    if method == "replay":
        course.replay(key)
    episode, step = course.places[0]
    if method == "replay":
        return chunk_at(episode.actions, step, episode.spec.window)
    match = Match(episode, step, offset=np.zeros(len(episode.spec.positions), np.float32))
    settle(match, course.state, motion, episode.spec)
    course.places = [(episode, match.step)]
    return aimed_chunk(match, course.state, motion, episode.spec)
