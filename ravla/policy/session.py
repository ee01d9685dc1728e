"""One robot's way through one episode. Every method is a setting of `Session.step`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from ravla.backbones import Features
from ravla.buffer.stored import EpisodeRemovedError
from ravla.buffer.task import Source, Task
from ravla.buffer.tasks import Tasks
from ravla.config import PolicyConfig
from ravla.core.errors import ConfigError, InstructionError, RavlaError
from ravla.models.networks import Networks
from ravla.policy.aligners import Aligner, Matches
from ravla.policy.guard import Guard
from ravla.policy.inputs import Inputs
from ravla.policy.methods import Method
from ravla.policy.places import find_places
from ravla.policy.playback import Playback
from ravla.robots.aiming import Match, segment_at

SPARE = 3  # more demonstrations than K are compared at the first look, and the nearest K are followed
UNFAMILIAR = 4.0  # confidence is one half at this many times the usual distance between demonstrations
Images = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Output:
    actions: np.ndarray  # (n, A) in the robot's units: run these, then ask again
    chunk: np.ndarray  # (window, A): the whole predicted horizon, of which `actions` is the start
    sources: list[Source]  # the retrieved segments, best first
    confidence: float  # 0 to 1; low when nothing in the buffer fits
    done: bool  # the demonstration has been followed to its end and no check failed; the actions hold still
    failure: str | None = None  # why the task cannot be finished; the actions hold still


class Session:
    def __init__(
        self, tasks: Tasks, bind: Callable[[], tuple[Method, Networks]], settings: PolicyConfig, seed: int = 0
    ) -> None:
        """`bind` is called at each step, since an empty buffer does not yet say which robot this is."""
        self._tasks, self._bind, self._settings, self._seed = tasks, bind, settings, seed
        self.guard, self._aligner = Guard(), Aligner()
        self.reset()

    def reset(self) -> None:
        """Begin a new episode."""
        self._noise = torch.Generator().manual_seed(self._seed)
        self._playback: Playback | None = None

    def act(self, images: Images, state: np.ndarray, instruction: str, executed: int | None = None) -> Output:
        """The next actions, given uint8 (H, W, 3) RGB frames by camera name and the (S,) state.

        `executed` is how many steps were run since the last call, if not all of its `actions`.
        """
        if instruction is None:
            raise InstructionError("Got no instruction; expected the task in words.")
        if executed is not None and not (isinstance(executed, int | np.integer) and executed >= 0):
            raise ConfigError(f"executed is {executed!r}; expected the number of steps run, from 0.")
        while True:
            task = self._tasks[instruction]
            try:
                return self.step(task, images, state, task.spec.stride if executed is None else int(executed))
            except EpisodeRemovedError:  # by another writer, a moment ago
                self._tasks.forget()
                executed = 0
                if task is self._tasks[instruction]:
                    raise

    @torch.no_grad()
    def step(self, task: Task, images: Images, state: np.ndarray, executed: int) -> Output:
        self._method, self._networks = self._bind()
        # Guard: is this the robot, and are these its cameras?
        frames, state = self._check(task, images, state, executed)
        # Encode: what is seen?
        features = self._encode(task, frames)
        inputs = self._advance(task, frames, state, features, executed)
        # Retrieve: which moment of which demonstration is this?
        matches = [Match.at(*place, task.spec) for place in self._method.retrieval(inputs)]
        # Align: how does this scene differ from that one?
        matches = self._aligner.align(inputs, matches)
        # Refine: what should differ from the retrieved chunk?
        chunk = self._method.refiner(inputs, matches)
        # Limit: what may be sent?
        self._judge(inputs)
        return self._output(inputs, matches, _limit(inputs, chunk))

    def _check(self, task: Task, images: Images, state: np.ndarray, executed: int) -> tuple[np.ndarray, np.ndarray]:
        return self.guard.check(images, state, task, executed)

    def _encode(self, task: Task, frames: np.ndarray) -> Features:
        return self._networks.encoder.encode(frames[None], task.instruction)

    def _advance(self, task: Task, frames: np.ndarray, state: np.ndarray, features: Features, executed: int) -> Inputs:
        """Move the playback on, or begin one if this is another task or episode."""
        networks, settings = self._networks, self._settings
        key, stats = networks.encoder.key(features), networks.stats or task.stats
        if not (self._playback and self._playback.advance(task, state, stats, executed)):
            places = find_places(task, key, state, stats, settings.k + SPARE)
            self._playback, self._aligner = Playback(task, state, places, settings.retries), self._method.aligner()
        query = task.instruction, frames, state, features, key, task.spec, stats, settings, self._noise
        return Inputs(*query, task, self._playback, networks)

    def _judge(self, inputs: Inputs) -> None:
        inputs.playback.judge(inputs.stats, compares=self._aligner.compares)

    def _output(self, inputs: Inputs, matches: Matches, chunk: np.ndarray) -> Output:
        playback, stride = inputs.playback, inputs.spec.stride
        places = playback.places if playback.returning and matches else [(m.demo, m.step) for m in matches]
        segments = [(episode, segment_at(episode, step, inputs.spec)) for episode, step in places]
        sources = [Source(e.id, i * stride, float(inputs.task.keys[e][i] @ inputs.key)) for e, i in segments]
        belief = float(np.mean([match.same_task for match in matches])) if self._aligner.compares else None
        confidence = 0.0 if playback.failure else _confidence(inputs.task, inputs.key, belief)
        return Output(chunk[:stride].copy(), chunk.copy(), sources, confidence, playback.done, playback.failure)


def _limit(inputs: Inputs, chunk: np.ndarray) -> np.ndarray:
    """`chunk` within the task's limits; or in its place, holding still or the way back for another try."""
    playback, shape = inputs.playback, (inputs.spec.window, inputs.spec.action_dim)
    if not isinstance(chunk, np.ndarray) or chunk.shape != shape:
        raise RavlaError(
            f"The method's refiner gave {type(chunk).__name__} {np.shape(chunk)}; expected an array {shape}."
        )
    if not np.isfinite(chunk).all():
        raise RavlaError("The policy computed actions that are not finite, and returns none. Check its checkpoint.")
    if playback.held is not None:
        playback.sent = np.tile(playback.held, (inputs.spec.window, 1))
    else:
        chunk = playback.way_back(inputs.stats) if playback.returning else chunk
        playback.sent = inputs.task.limits.apply(chunk, inputs.state)
    return playback.sent


def _confidence(task: Task, key: np.ndarray, belief: float | None) -> float:
    """From how far `key` is from its nearest segment, beside how far the demonstrations are from each other; and from
    the aligner's `belief` in the scene, though a comparer that was trained on a single task believes in any."""
    distance = max(0.0, 1 - task.search(key, 1)[0][2])
    familiarity = 1 / (1 + (distance / (UNFAMILIAR * task.usual_distance)) ** 2)
    if belief is None:
        return familiarity
    return min(belief, 2 * familiarity) if len(task.episodes) > 1 else belief
