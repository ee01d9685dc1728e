"""What may be sent to a robot: nothing faster than a task's demonstrations, and how to hold still."""

from collections.abc import Sequence

import numpy as np

from ravla.robots.spec import RobotSpec
from ravla.robots.statistics import Statistics, Trajectory


class Limits:
    def __init__(
        self, demos: Sequence[Trajectory], stats: Statistics, spec: RobotSpec, trained: Statistics | None
    ) -> None:
        """`stats` are those of the `demos`. Targets may also lie wherever the `trained` ones did."""
        self.stats, self.spec = stats, spec
        self.bounds = stats.bounds(spec)
        if trained:
            every = range(spec.action_dim)
            wider = spec.arm_targets & np.isin(every, spec.action_space.plain(every))
            both = np.concatenate([self.bounds, trained.bounds(spec)])
            self.bounds = np.where(wider, [both.min(0), both.max(0)], self.bounds)
        self.measured = spec.arm_targets & (np.count_nonzero(stats.gain, axis=1) == 1)  # a state reads them back
        self.measured &= (stats.gain.max(1) == 1) | (stats.lead < stats.action_scale / 2)
        actions = np.concatenate([episode.actions for episode in demos])
        self._middle = (actions.min(0) + actions.max(0)) / 2  # as they were written, which tells where angles are cut

    def hold(self, state: np.ndarray, last_action: np.ndarray) -> np.ndarray:
        """The action that keeps the arm where it is, and the grippers as they were commanded."""
        action = np.where(self.measured, self.stats.target_of(state, self.spec), self.spec.stopped(last_action))
        return self._as_demonstrated(action)

    def apply(self, chunk: np.ndarray, state: np.ndarray) -> np.ndarray:
        """`chunk` within the demonstrated bounds. Targets start from the measured state, at the demonstrated speed."""
        chunk = self.stats.unwrap(chunk, state, self.spec).clip(*self.bounds)
        if self.spec.arm_targets.any():
            previous, step = self.stats.target_of(state, self.spec), self.stats.action_step
            for number, row in enumerate(chunk):
                allowed = step if number else np.maximum(self.stats.lead, step)
                previous = row[:] = self.spec.paced(row, previous, allowed)
        return self._as_demonstrated(chunk)

    def _as_demonstrated(self, actions: np.ndarray) -> np.ndarray:
        space = self.spec.action_space
        return space.near(space.valid(actions), self._middle).astype(np.float32)
