"""Following a demonstration: the step that fits the robot, and its actions re-aimed at a shifted path."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ravla.robots.spec import DELTA, VELOCITY, RobotSpec
from ravla.robots.statistics import Statistics, Trajectory, chunk_at

SEARCH = 1.0  # strides on either side of the expected step
PLACE, GRIP, PACE = 0.12, 0.35, 0.5  # equally bad: these shares of the arm's and a gripper's spread, and of a stride


@dataclass(frozen=True)
class Match[Demo: Trajectory]:
    """A place in a demonstration, and how the present scene differs from it."""

    demo: Demo
    step: int  # may lie past the end, where the last motion is carried on
    segment: int  # whose frame was retrieved
    offset: np.ndarray  # in the units of the state's positions
    uncertainty: float = 1.0  # the error expected in the offset
    same_task: float = 1.0  # the probability that both scenes are of one kind
    slipped: float = 0.0  # the probability that the object has been missed or lost
    distance: float = 0.0  # how far the object and the goal lie from the demonstration's, with their uncertainties

    @staticmethod
    def at[Own: Trajectory](demo: Own, step: int, spec: RobotSpec) -> "Match[Own]":
        """With no offset."""
        return Match(demo, step, segment_at(demo, step, spec), np.zeros(len(spec.positions), np.float32))


def path(demo: Trajectory, steps: np.ndarray, spec: RobotSpec) -> np.ndarray:
    """The demonstration's states at `steps`. A demonstration may stop at the very instant of success, so with delta
    actions the path goes straight on past its end."""
    last = len(demo.states) - 1
    states = demo.states[np.minimum(steps, last)]
    if spec.usual_kind == DELTA:
        velocity = spec.state_space.difference(demo.states[last], demo.states[last - 1])[list(spec.positions)]
        states[:, spec.positions] += np.maximum(steps - last, 0)[:, None] * velocity
    return states


def gaps(match: Match, steps: np.ndarray, state: np.ndarray, spec: RobotSpec) -> np.ndarray:
    """(steps, S): the shifted demonstration's states less the robot's."""
    states = path(match.demo, steps, spec)
    states[:, spec.positions] += match.offset
    return spec.state_space.difference(states, state)


def mismatch(gap: np.ndarray, stats: Statistics, spec: RobotSpec) -> np.ndarray:
    """How badly each row of `gap` fits: 1 for a gap that is just noticeable."""
    gap = gap / stats.state_scale
    arm = np.square(gap[:, spec.positions] / PLACE).sum(1) * min(1, 3 / len(spec.positions))
    return arm + np.square(gap[:, spec.grippers] / GRIP).sum(1)


def settle(match: Match, state: np.ndarray, stats: Statistics, spec: RobotSpec) -> Match:
    """`match` at the nearby step that fits `state` best. Where all fit alike, as in a pause, it stays put,
    so that time alone carries the robot through."""
    reach = round(SEARCH * spec.stride)
    steps = np.arange(max(0, match.step - reach), match.step + reach + 1)
    cost = mismatch(gaps(match, steps, state, spec), stats, spec) + np.square((steps - match.step) / spec.stride / PACE)
    return replace(match, step=int(steps[cost.argmin()]))


def segment_at(demo: Trajectory, step: int, spec: RobotSpec) -> int:
    return min(round(step / spec.stride), (len(demo.states) - 1) // spec.stride)


def demo_chunk(match: Match, state: np.ndarray, stats: Statistics, spec: RobotSpec) -> np.ndarray:
    """The demonstration's actions from the match on, for a robot at `state`. Velocities end with it."""
    chunk = chunk_at(match.demo.actions, match.step, spec.window)
    chunk[max(len(match.demo.actions) - match.step, 0) :, np.array(spec.kinds) == VELOCITY] = 0
    return stats.unwrap(chunk, state, spec)


def aimed_chunk(match: Match, state: np.ndarray, stats: Statistics, spec: RobotSpec) -> np.ndarray:
    """The demonstration's next actions, re-aimed at its shifted path."""
    error = gaps(match, np.array([match.step]), state, spec)[0]
    chunk = demo_chunk(match, state, stats, spec)
    return stats.re_aim(chunk, match.offset, error, spec).clip(*stats.bounds(spec))


def weights(matches: Sequence[Match]) -> np.ndarray:
    """Shares that add up to 1, larger for surer offsets."""
    sureness = np.array([match.uncertainty for match in matches]) ** -2.0
    return sureness / sureness.sum()
