"""One robot's use of a policy whose buffer may change at any time, and whose episodes may begin unannounced."""

import time
from contextlib import suppress
from dataclasses import asdict

import numpy as np

from ravla.buffer.instructions import listed, same_wording
from ravla.buffer.store import Store
from ravla.buffer.stored import EpisodeRemovedError
from ravla.buffer.task import Task
from ravla.core.errors import ConfigError, InstructionError, ObservationError
from ravla.policy.policy import Policy
from ravla.robots.episode import Episode
from ravla.serving.reply import SILENCE_S, Images, Reply


class LocalPolicy:
    def __init__(self, policy: Policy, instruction: str | None = None, silence_s: float = SILENCE_S) -> None:
        """`instruction` stands in where a call gives none. A call after `silence_s` without one begins an episode."""
        if not silence_s > 0:
            raise ConfigError(f"The silence that ends an episode is {silence_s} s; expected a time above 0.")
        self.buffer, self.spec = policy.buffer, policy.buffer.spec
        self.instruction, self.silence_s = instruction, silence_s
        self._policy, self._session = policy, policy.session()
        self._last: tuple[float, Task] | None = None

    def reset(self) -> None:
        """Begin a new episode."""
        self._session.reset()
        self._last = None

    def warm_up(self) -> None:
        """Load and compile the models by acting once, so that the first real call is not a slow one.

        With nothing taught yet, a made-up demonstration serves.
        """
        policy = self._policy
        episodes = self.buffer.task(self.instruction).episodes if self.instruction else self.buffer.episodes
        if not any(episode.retrievable for episode in episodes):
            policy = Policy(Store(None), policy.checkpoint, policy.method, policy.settings)
            policy.teach([self._made_up()])
            episodes = policy.buffer.episodes
        episode = next(episode for episode in episodes if episode.retrievable)
        with suppress(EpisodeRemovedError, ObservationError):
            images = dict(zip(self.spec.cameras, next(episode.frames(0, 1)), strict=True))
            policy.session().act(images, episode.states[0], episode.instruction)

    def _made_up(self) -> Episode:
        spec, stats = self.spec, self._policy.networks.stats
        frames = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
        state = stats.state_mean if stats else np.zeros(spec.state_dim)
        action = stats.action_mean if stats else np.zeros(spec.action_dim)
        images = dict.fromkeys(spec.cameras, frames)
        return Episode(images, np.stack([state] * 2), np.stack([action] * 2), "warm up", spec.fps, spec)

    def act(
        self, images: Images, state: np.ndarray, instruction: str | None = None, executed: int | None = None
    ) -> Reply:
        """See `Session.act`. With no instruction: the one given at the start, or else the only task."""
        if instruction is None:
            instruction = self.instruction or self._only_task()
        task = self.buffer.task(instruction)
        if self._begins_afresh(task):
            self.reset()
        out = self._session.act(images, state, instruction, executed)
        self._last = time.monotonic(), task
        sources, max_step = [asdict(source) for source in out.sources], task.stats.action_step.tolist()
        warnings = self._session.guard.suspicions
        return Reply(out.actions, out.chunk, sources, float(out.confidence), out.done, max_step, warnings, out.failure)

    def _only_task(self) -> str:
        tasks = self.buffer.tasks.wordings()
        if same_wording(tasks[0], tasks) != tasks:
            raise InstructionError(
                f"Got no instruction, and the taught tasks are {listed(tasks)}. Send one as the prompt, or give "
                "--instruction."
            )
        return tasks[0]

    def _begins_afresh(self, task: Task) -> bool:
        """Whether to find the place again: after a silence, or for a new demonstration, which may be a correction of
        this very situation."""
        if self._last is None:
            return False
        then, old = self._last
        return time.monotonic() - then > self.silence_s or not (task is old or task.keys.keys() <= old.keys.keys())
