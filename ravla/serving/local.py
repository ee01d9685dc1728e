"""One robot's use of a policy whose buffer may change at any time, and whose episodes may begin unannounced."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

import numpy as np

from ravla.buffer.buffer import Source, Task
from ravla.buffer.observation import live_state
from ravla.buffer.stored import EpisodeRemovedError
from ravla.buffer.tasks import LISTED, same_wording
from ravla.errors import ConfigError, InstructionError
from ravla.policy import Output, Policy, checks
from ravla.serving.reply import SILENCE_S, Images, Reply

RETRIES = 8  # each follows a removal during one call
NEARER = 4.0  # an arm was put back at the start if it is this many times nearer to it than it should be
LEAST_STEPS = 2.0  # and should be at least this many of its fastest steps away


class LocalPolicy:
    def __init__(self, policy: Policy, instruction: str | None = None, silence_s: float = SILENCE_S) -> None:
        """`instruction` stands in where a call gives none. A call after `silence_s` without one begins an episode."""
        if not silence_s > 0:
            raise ConfigError(f"The silence that ends an episode is {silence_s} s; expected a time above 0.")
        self.buffer, self.spec = policy.buffer, policy.buffer.spec
        self.instruction, self.silence_s = instruction, silence_s
        self._policy, self._session = policy, policy.session()
        self._last: tuple[float, Task, np.ndarray, list[Source]] | None = None

    def reset(self) -> None:
        """Begin a new episode."""
        self._session.reset()
        self._last = None

    def warm_up(self) -> None:
        """Load the models and caches by acting on a stored frame, so that the first real call is not a slow one."""
        episodes = self.buffer.task(self.instruction).episodes if self.instruction else self.buffer.episodes
        for episode in [episode for episode in episodes if episode.retrievable][:1]:
            with suppress(EpisodeRemovedError):
                images = dict(zip(self.spec.cameras, next(episode.frames(0, 1)), strict=True))
                self._policy.session().act(images, episode.states[0], episode.instruction)

    def act(
        self, images: Images, state: np.ndarray, instruction: str | None = None, executed: int | None = None
    ) -> Reply:
        """See `ravla.policy.Session.act`. With no instruction: the one given at the start, or else the only task."""
        if instruction is None:
            instruction = self.instruction or self._only_task()
        task, state = self.buffer.task(instruction), live_state(state, self.spec)
        if self._begins_afresh(task, state, self.spec.stride if executed is None else executed):
            self.reset()
        with _camera_warnings() as warnings:
            out = self._act_despite_removals(images, state, instruction, executed)
        self._last = time.monotonic(), task, state, out.sources
        motion = model.motion if (model := self.buffer.caches.encoder.checkpoint) else task.motion
        sources, max_step = [asdict(source) for source in out.sources], motion.action_step.tolist()
        return Reply(out.actions, out.chunk, sources, float(out.confidence), bool(out.done), max_step, warnings)

    def _only_task(self) -> str:
        tasks = list(dict.fromkeys(episode.instruction for episode in self.buffer.episodes if episode.retrievable))
        if not tasks:
            raise self.buffer.store.empty_error()
        if same_wording(tasks[0], tasks) != tasks:
            listed = ", ".join(map(repr, tasks[:LISTED])) + (" and more" if len(tasks) > LISTED else "")
            raise InstructionError(
                f"Got no instruction, and the taught tasks are {listed}. Send one as the prompt, or give --instruction."
            )
        return tasks[0]

    def _begins_afresh(self, task: Task, state: np.ndarray, executed: int) -> bool:
        """Whether to find the place again, for a reason that a session cannot see for itself."""
        if self._last is None:
            return False
        then, old_task, old_state, sources = self._last
        if time.monotonic() - then > self.silence_s:
            return True
        if task is not old_task and not task.keys.keys() <= old_task.keys.keys():
            return True  # a new demonstration may be a correction of this very situation
        return bool(sources) and _back_at_start(old_task, sources[0], old_state, state, executed)

    def _act_despite_removals(
        self, images: Images, state: np.ndarray, instruction: str, executed: int | None
    ) -> Output:
        for _ in range(RETRIES):
            with suppress(EpisodeRemovedError):
                return self._session.act(images, state, instruction, executed)
            self.buffer.forget()
            executed = 0  # the session has already moved on
        return self._session.act(images, state, instruction, executed)


def _back_at_start(task: Task, followed: Source, before: np.ndarray, now: np.ndarray, executed: int) -> bool:
    """Whether the arm has suddenly come to where demonstrations begin, though the one it follows does not lead there.

    This catches the reset after a task that ends close to its start, which is too small a move to count as a jump.
    """
    episode = next((episode for episode in task.episodes if episode.id == followed.episode), None)
    if episode is None:
        return False
    positions = list(episode.spec.positions)
    scale = task.motion.state_scale[positions]
    starts = np.stack([other.states[0, positions] for other in task.episodes])
    ahead = episode.states[followed.frame : followed.frame + executed + episode.spec.stride + 1]
    gaps = (np.vstack([now, before, ahead])[:, None, positions] - starts) / scale
    distances = np.linalg.norm(gaps, axis=2).min(1)
    step = float(np.linalg.norm(task.motion.state_step[positions] / scale))
    return bool(distances[1:].min() > max(NEARER * distances[0], LEAST_STEPS * step))


@contextmanager
def _camera_warnings() -> Iterator[list[str]]:
    """What the observation checks log on this thread; a remote robot's operator does not see the server's log."""
    warnings: list[str] = []
    thread = threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.levelno >= logging.WARNING:
            warnings.append(record.getMessage())
        return True

    checks.log.addFilter(note)
    try:
        yield warnings
    finally:
        checks.log.removeFilter(note)
