"""One robot's progress through one episode. All four methods are settings of this one step."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from ravla.buffer.buffer import Source, Task
from ravla.buffer.observation import live_frames, live_state
from ravla.checkpoint import Checkpoint
from ravla.errors import ConfigError, InstructionError, RavlaError
from ravla.expert.flow import integrate
from ravla.expert.guidance import Match, aimed_chunk, compare, guide, segment_at, settle
from ravla.expert.motion import Motion, chunk_at
from ravla.features import Features, fast_math
from ravla.policy.checks import familiarity, require_demonstrated, warn_if_turned
from ravla.policy.places import Place, find_places, jumped

if TYPE_CHECKING:
    from ravla.policy.policy import Policy

OVERRUN = 1.0  # windows past a demonstration's end before it counts as followed
LOST_MARGIN, LOST_SEGMENTS, LOST_LOOKS = 0.25, 4, 3
log = logging.getLogger(__name__)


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
        self._places: list[Place] = []
        self._task: Task | None = None
        self._state: np.ndarray | None = None
        self._held: np.ndarray | None = None
        self._lost = 0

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
        return self.step(task, features, state, executed)

    @torch.no_grad()
    def step(self, task: Task, features: Features, state: np.ndarray, executed: int | None = None) -> Output:
        """`act`, for an observation that is already checked and encoded."""
        spec, method, encoder = self.buffer.spec, self.policy.method, self.buffer.caches.encoder
        model = encoder.checkpoint
        motion = model.motion if model else task.motion
        require_demonstrated(state, task, motion)
        key = encoder.keys(features)[0]
        self._advance(task, key, state, motion, spec.stride if executed is None else int(executed))
        confidence = None
        if model and method == "vanilla":
            chunk, self._places = self._flow(model, features, state, []), []
        elif model and method == "ravla":
            chunk = self._flow(model, features, state, self._places)
            confidence = self._same_task
        elif method == "track":
            match = Match(*self._places[0], offset=np.zeros(len(spec.positions), np.float32))
            settle(match, state, motion, spec)
            chunk, self._places = aimed_chunk(match, state, motion, spec), [(self._places[0][0], match.step)]
        else:
            chunk = chunk_at(self._places[0][0].actions, self._places[0][1], spec.window)

        done = self._held is not None or any(step >= len(e) + OVERRUN * spec.window for e, step in self._places[:1])
        if done:
            self._held = motion.hold(state, self._places[0][0].actions[-1], spec) if self._held is None else self._held
            chunk = np.tile(self._held, (spec.window, 1))
        if not np.isfinite(chunk).all():
            raise RavlaError("The policy computed actions that are not finite, and returns none. Train it again.")
        chunk = motion.limit(chunk.astype(np.float32), state, spec)
        shown = [(episode, segment_at(episode, step, spec)) for episode, step in self._places]
        sources = [Source(e.id, i * spec.stride, float(task.keys[e][i] @ key)) for e, i in shown]
        confidence = familiarity(task, key) if confidence is None else confidence
        return Output(chunk[: spec.stride].copy(), chunk, sources, confidence, done)

    def _advance(self, task: Task, key: np.ndarray, state: np.ndarray, motion: Motion, executed: int) -> None:
        """Move on by the steps that were run; or find the place afresh, if the old one cannot be right."""
        method, spec = self.policy.method, self.buffer.spec
        same_task = self._task is not None and self._task.instruction == task.instruction
        continues = same_task and self._state is not None and not jumped(self._state, state, executed, task, motion)
        places = [
            (e, step + executed * (self._held is None)) for e, step in self._places if continues and e in task.keys
        ]
        self._task, self._state = task, state
        if method == "replay":
            episode, segment, _ = task.search(key, 1)[0]
            if not (places and segment == episode.segments - 1 and places[0][1] >= len(places[0][0])):
                places, self._held = [(episode, segment * spec.stride)], None
        elif places and method == "ravla":
            self._lost = self._lost + 1 if self._seems_lost(task, key, places) else 0
        if not places or self._lost >= LOST_LOOKS:
            count = self.policy.config.policy.k if method == "ravla" else 1
            places, self._held, self._lost = find_places(task, key, state, motion, count), None, 0
        self._places = places

    def _seems_lost(self, task: Task, key: np.ndarray, places: list[Place]) -> bool:
        """Whether the scene looks much more like a distant part of the demonstrations, as after a slip or a push."""
        margins = []
        for episode, step in places:
            similarities, here = task.keys[episode] @ key, segment_at(episode, step, episode.spec)
            near = similarities[max(0, here - LOST_SEGMENTS) : here + LOST_SEGMENTS + 1]
            margins.append(similarities.max() - near.max())
        return bool(np.mean(margins) > LOST_MARGIN)

    def _flow(self, model: Checkpoint, features: Features, state: np.ndarray, places: list[Place]) -> np.ndarray:
        """Integrate the expert's field: from the re-aimed chunks at `places`, or with none from noise."""
        spec, motion, device = model.spec, model.motion, model.background.device
        with fast_math(device):
            sight, segments = model.see(features), None
            if places:
                then = model.see(self.buffer.caches.gather((e, segment_at(e, step, spec)) for e, step in places))
                states = np.tile(state, (len(places), 1))
                matches = compare(model.comparer, sight.take([0] * len(places)), then, states, places, motion, spec)
                order = sorted(range(len(places)), key=lambda row: matches[row].doubt)
                self._places = [(places[row][0], matches[row].step) for row in order]
                self._same_task = float(np.mean([match.same_task for match in matches]))
                start, context = guide([matches[row] for row in order], then.take(order), state[None], motion, spec)
                segments = model.expert.segments(context)
            else:
                start = torch.randn(1, spec.window, spec.action_dim, generator=self._noise).to(device)
            own = torch.tensor((state - motion.state_mean) / motion.state_scale, device=device)[None]
            field = model.expert.field(model.expert.present(sight, own), segments)
            chunk = integrate(field, start, model.config.expert.flow_steps)
        return chunk[0].cpu().numpy() * motion.action_scale + motion.action_mean
