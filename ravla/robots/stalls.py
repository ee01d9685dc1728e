"""Whether an arm is blocked: told to move, and not moving, for longer than it ever was in the demonstrations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ravla.robots.spec import RobotSpec
from ravla.robots.statistics import Statistics, Trajectory

PUSHING = 0.5  # of the mean demonstrated command
CREEPING = 0.15  # of the mean demonstrated speed
LEAST_S, LEAST_WINDOWS = 0.6, 1.5
PATIENCE = 1.5  # times the longest demonstrated stall, as when pressing a button


@dataclass(frozen=True)
class Stall:
    state: np.ndarray  # where it began
    steps: int = 0


class Stalls:
    def __init__(self, demos: Sequence[Trajectory], stats: Statistics, spec: RobotSpec) -> None:
        self._spec, self._stats = spec, stats
        self._moving = ~spec.grips & stats.gain[:, spec.arm].any(1)  # a base that no state reads back cannot be judged
        unseen = ~spec.grips & ~spec.targets & ~self._moving & stats.action_range.any(0)
        self.reversible = not unseen.any()  # whether the robot can be steered back to where it began
        self._push = np.mean([self._command(e.states, e.actions).mean() for e in demos])
        speed = np.mean([self._distance(e.states[1:], e.states[:-1]).mean() for e in demos])
        least = max(LEAST_S * spec.fps, LEAST_WINDOWS * spec.window)
        self._radius, longest = CREEPING * speed * least, 0
        for episode in demos[:8]:
            stall = Stall(episode.states[0])
            for step in range(spec.stride, len(episode.states), spec.stride):
                run = episode.actions[step - spec.stride : step]
                stall = self.follow(stall, run, episode.states[step])
                longest = max(longest, stall.steps)
        self.limit = max(least, PATIENCE * longest)  # steps

    def follow(self, stall: Stall, actions: np.ndarray, state: np.ndarray) -> Stall:
        """`stall`, after the `actions` (n, A) have brought the arm to `state`."""
        if not len(actions):
            return stall
        pushed = self._command(state, actions).mean() > PUSHING * self._push
        stayed = self._distance(state, stall.state) < self._radius
        return Stall(stall.state, stall.steps + len(actions)) if pushed and stayed else Stall(state)

    def _command(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        spec = self._spec
        push = spec.action_space.difference(actions, self._stats.target_of(states, spec) * spec.targets)
        return np.linalg.norm((push / self._stats.action_scale)[..., self._moving], axis=-1)

    def _distance(self, states: np.ndarray, others: np.ndarray) -> np.ndarray:
        gaps = self._spec.state_space.difference(states, others) / self._stats.state_scale
        return np.linalg.norm(gaps[..., self._spec.arm], axis=-1)
