"""Is this the robot, and are these its cameras? Every live observation passes here before any method sees it."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np

from ravla.buffer.observation import live_frames, live_state
from ravla.buffer.task import Task
from ravla.core.errors import ObservationError
from ravla.policy.cameras import CameraGuard
from ravla.policy.views import Views
from ravla.robots.statistics import Statistics, far_outside
from ravla.robots.units import FACTORS, likely_cause, unit_ratio

ASTRAY = 0.2  # of the spread, in the mean: a state nearer than this to a demonstrated one is not doubted
FAR_BETTER = 0.25  # in other units, a state lies no more than this share as far from the demonstrations
_views: WeakKeyDictionary[Task, Views] = WeakKeyDictionary()


class Guard:
    """One robot's. It remembers the latest frames, to tell a frozen camera."""

    def __init__(self) -> None:
        self._cameras: CameraGuard | None = None
        self.suspicions: list[str] = []  # about the latest frames; they become errors if they last

    def check(
        self, images: Mapping[str, np.ndarray], state: np.ndarray, task: Task, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The frames and the state as the policy reads them, `steps` after the last. Raises if a sensor is at fault."""
        frames, state = live_frames(images, task.spec), live_state(state, task.spec)
        require_demonstrated(state, task, task.trained or task.stats)
        if task not in _views:
            _views[task] = Views(task.sample, task.stats)
        self._cameras = self._cameras or CameraGuard(task.spec)
        self.suspicions = self._cameras.check(frames, state, _views[task], steps)
        return frames, state


def require_demonstrated(state: np.ndarray, task: Task, stats: Statistics) -> None:
    """Refuse a state in other units, of zeros, or far outside what the demonstrations and the checkpoint know."""
    spec, placed = task.spec, list(task.spec.positions)
    distance = _distance(state, task, [1.0])[0]
    if distance > ASTRAY / 4 and not state[spec.arm].any():
        raise ObservationError(
            "The state is all zeros, which it never is in the demonstrations. Its sensor or driver is probably not "
            "running, or has not been read yet."
        )
    if distance > ASTRAY and (scaled := _distance(state, task, list(FACTORS))).min() < FAR_BETTER * distance:
        cause = likely_cause(1 / list(FACTORS)[int(scaled.argmin())])
        raise ObservationError(f"The state is {_brief(state)}. Beside the demonstrations' that is {cause}. Convert it.")
    if far_outside(spec.state_space.near(state, task.stats.state_mean)[None], task.stats.state_range) is None:
        return
    ranges = np.concatenate([stats.state_range, task.stats.state_range])
    known, near = np.stack([ranges.min(0), ranges.max(0)]), spec.state_space.near(state, stats.state_mean)
    shut = np.isin(range(len(state)), spec.grippers)  # on air, a gripper closes further than it ever did
    known = np.where(shut, [known[0].clip(max=0), known[1].clip(0)], known)
    if (i := far_outside(near[None], known)) is not None:
        ratio = unit_ratio(state[None, placed], known[:, placed])
        raise ObservationError(
            f"{spec.state_name(i)} is {state[i]:.4g}, far outside the demonstrated {known[0, i]:.4g} to "
            f"{known[1, i]:.4g}. "
            + (f"The state is {likely_cause(ratio)}." if ratio else "Check its units and the order of its values.")
        )


def _distance(state: np.ndarray, task: Task, factors: list[float]) -> np.ndarray:
    """For each factor: how far the arm's positions, multiplied by it, lie from the nearest demonstrated ones."""
    spec, placed = task.spec, list(task.spec.positions)
    gaps = spec.state_space.difference(np.array(factors, np.float32)[:, None, None] * state, task.states)[..., placed]
    return np.sqrt(np.square(gaps / task.stats.state_scale[placed]).mean(2).min(1))


def _brief(state: np.ndarray) -> str:
    return np.array2string(state, precision=3, threshold=8, separator=", ", suppress_small=True)
