"""Running one taught skill with the retrieval policy."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from ravla.buffer.observation import live_frames
from ravla.buffer.store import Store
from ravla.buffer.task import Task
from ravla.core.errors import SimulatorError
from ravla.evaluation.rollout import require_robot
from ravla.planner.focus import Focus
from ravla.policy.policy import Policy
from ravla.policy.session import Output
from ravla.robots.episode import Episode
from ravla.sim import Observation, Simulator

Watch = Callable[[Observation, str], None]  # is shown what the robot sees, and the skill that it is doing
PATIENCE = 3  # a skill is given up after this many times the length of its longest demonstration


class Skills:
    """The tasks of a policy's buffer. With `focus`, the policy sees only the colours that a skill is about."""

    def __init__(self, policy: Policy, focus: bool = True) -> None:
        self.policy, self._focus = policy, focus
        # The planner retries, since it sees what went wrong.
        self._settings = replace(policy.settings, retries=0)
        self._prepared: dict[str, tuple[list[str], Policy, Focus]] = {}

    @property
    def names(self) -> list[str]:
        """Taught wordings, and their aliases: one in the words of the planner's training is scored best."""
        return [*self.policy.buffer.tasks.wordings(), *self.policy.buffer.store.aliases()]

    def run(self, skill: str, simulator: Simulator, watch: Watch | None = None) -> None:
        """Follow the skill's demonstrations to their end, let the arm settle, and take it to rest if it can."""
        spec = self.policy.buffer.spec
        require_robot(simulator, spec)
        policy, focus = self._prepare(skill)
        task, session = policy.buffer.task(skill), policy.session()

        def move(actions: Iterable[np.ndarray]) -> None:
            for step, action in enumerate(actions):
                if watch and step % spec.stride == 0:
                    watch(simulator.observe(), skill)
                if simulator.step(action)[1]:
                    raise EndedError(f"The environment ended the episode during {skill!r}.")

        for _ in range(PATIENCE * max(episode.segments for episode in task.episodes)):
            seen = simulator.observe()
            frames = live_frames(seen.images, spec)
            images = dict(zip(spec.cameras, map(focus, frames) if focus else frames, strict=True))
            output = session.act(images, seen.state, skill)
            move(output.actions)
            if output.failure or _at_end(output, task):
                break
        move([task.limits.hold(simulator.observe().state, output.chunk[-1])] * spec.window)
        move(getattr(simulator, "rest", tuple)())

    def _prepare(self, skill: str) -> tuple[Policy, Focus | None]:
        """A policy for the skill's present demonstrations, in which the same colours are hidden as in live frames."""
        buffer, spec = self.policy.buffer, self.policy.buffer.spec
        if not self._focus:
            return self._policy_of(buffer.store), None
        stored = buffer.task(skill).episodes
        ids = [episode.id for episode in stored]
        if skill not in self._prepared or self._prepared[skill][0] != ids:
            demos = [np.stack(list(episode.frames())) for episode in stored]
            focus, focused = Focus(demos), self._policy_of(Store(None))
            for episode, frames in zip(stored, demos, strict=True):
                painted = [[focus(frame) for frame in cameras] for cameras in frames]
                steps = [painted[step // spec.stride] for step in range(len(episode))]
                images = dict(zip(spec.cameras, zip(*steps, strict=True), strict=True))
                focused.buffer.add([Episode(images, episode.states, episode.actions, skill, spec.fps, spec)])
            self._prepared[skill] = ids, focused, focus
        return self._prepared[skill][1:]

    def _policy_of(self, store: Store) -> Policy:
        return Policy(store, self.policy.checkpoint, self.policy.method, self._settings)


class EndedError(SimulatorError):
    """The environment allows no more steps."""


def _at_end(output: Output, task: Task) -> bool:
    """Past its last segment, the policy would go on steering, and drag along what it has just let go of."""
    last = {episode.id: (episode.segments - 1) * episode.spec.stride for episode in task.episodes}
    return output.done or any(source.frame >= last[source.episode] for source in output.sources[:1])
