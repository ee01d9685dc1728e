"""What demonstrations reveal about a robot: its ranges, and how actions move its state. No network is involved."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ravla.geometry.rotations import Space, nearest
from ravla.robots.spec import VELOCITY, RobotSpec

# Delta actions try to remove a share of a position error before the next look. An arm lags, so that share must be
# smaller when looks follow each other closely.
CORRECTION_S, MOST_CORRECTION = 1 / 6, 0.6
SCALE_FLOOR = 0.1  # no dimension's scale is below this share of the typical one
CLEAR_PAIR = 0.8  # above this correlation, an action is taken to drive that one state dimension alone
FAR = 2.0  # a value is refused when it lies this many ranges outside the demonstrated one


class Trajectory(Protocol):
    @property
    def states(self) -> np.ndarray: ...

    @property
    def actions(self) -> np.ndarray: ...


@dataclass(frozen=True)
class Statistics:
    state_mean: np.ndarray  # (S,)
    state_scale: np.ndarray
    state_range: np.ndarray  # (2, S): lowest, highest
    state_step: np.ndarray  # the largest change from one state to the next, but for the rarest jolts
    action_mean: np.ndarray  # (A,)
    action_scale: np.ndarray
    action_range: np.ndarray
    action_step: np.ndarray  # the largest change from one action to the next
    # Changes and velocities: action = gain @ (change of state in a step). Targets: gain @ state + bias ± lead.
    gain: np.ndarray  # (A, S)
    bias: np.ndarray
    lead: np.ndarray

    @classmethod
    def fit(cls, episodes: Sequence[Trajectory], spec: RobotSpec, scenes: Sequence[Hashable] = ()) -> "Statistics":
        """With the `scenes` of the episodes, the state's spread is that within a scene: tables differ in height."""
        episodes = unwrapped(episodes, spec.state_space, spec.action_space)
        states = np.concatenate([episode.states for episode in episodes]).astype(np.float64)
        actions = np.concatenate([episode.actions for episode in episodes]).astype(np.float64)
        gain, bias = _fit_targets(states, actions)
        gain[~spec.targets], bias[~spec.targets] = 0, 0
        read_back = (gain[spec.arm_targets] != 0).any(0)  # state dimensions that targets account for
        gain[~spec.targets] = _fit_changes(episodes, spec, [i for i in spec.arm if not read_back[i]])[~spec.targets]
        limits = np.stack([actions.min(0), actions.max(0)])
        both_ways = np.outer([-1, 1], np.abs(limits).max(0))  # what can go one way can go the other, or stop
        limits = np.where(spec.targets, limits, both_ways)
        values = (
            *(
                states.mean(0),
                _scale(_level(episodes, scenes) if scenes else states, spec.grippers),
                np.stack([states.min(0), states.max(0)]),
            ),
            np.percentile(np.abs(np.concatenate([np.diff(episode.states, axis=0) for episode in episodes])), 99, 0),
            *(actions.mean(0), _scale(actions, spec.gripper_actions), limits),
            np.max([np.abs(np.diff(episode.actions, axis=0)).max(0) for episode in episodes], axis=0),
            *(gain, bias, np.abs(actions - states @ gain.T - bias).max(0)),
        )
        return cls(*(value.astype(np.float32) for value in values))

    def re_aim(self, chunk: np.ndarray, offset: np.ndarray, error: np.ndarray, spec: RobotSpec) -> np.ndarray:
        """A demonstrated chunk (..., window, A), moved to the demonstration's path plus `offset` (..., positions).

        `error` is that shifted path's state minus the robot's.
        """
        gain = self.gain * ~spec.grips[:, None]
        share = min(spec.stride / spec.fps / CORRECTION_S, MOST_CORRECTION)
        remaining = (1 - share) ** (np.arange(spec.window, dtype=np.float32) // spec.stride)
        steering = (error @ gain.T)[..., None, :] * (remaining * share / spec.stride)[:, None]
        return chunk + np.where(spec.targets, (offset @ gain[:, spec.positions].T)[..., None, :], steering)

    def normalised(self, state: np.ndarray, spec: RobotSpec) -> np.ndarray:
        return spec.state_space.difference(state, self.state_mean) / self.state_scale

    def target_of(self, state: np.ndarray, spec: RobotSpec) -> np.ndarray:
        """The targets at which the robot has `state`. Other kinds of action get no meaningful value."""
        return spec.state_space.near(state, self.state_mean) @ self.gain.T + self.bias

    def unwrap(self, chunk: np.ndarray, state: np.ndarray, spec: RobotSpec) -> np.ndarray:
        """`chunk` with its rotations going on from `state` without a jump, so that plain arithmetic holds for it."""
        return spec.action_space.unwrap(chunk, self.target_of(state, spec)) if spec.action_space.rotations else chunk

    def bounds(self, spec: RobotSpec) -> np.ndarray:
        """(2, A): motions no larger, and gripper commands no wider, than were seen. Targets get some room."""
        low, high = self.action_range
        return np.stack([low - spec.arm_targets * (high - low) / 2, high + spec.arm_targets * (high - low) / 2])


class Rows(NamedTuple):
    states: np.ndarray
    actions: np.ndarray


def unwrapped(episodes: Sequence[Trajectory], states: Space, actions: Space) -> Sequence[Trajectory]:
    """`episodes`, with all rotations written as the first state's are, and without jumps."""
    state, action = episodes[0].states[0], episodes[0].actions[0].copy()
    for (unit, theirs), (same, ours) in zip(states.rotations, actions.rotations, strict=False):
        if unit == same:
            action[ours] = nearest(unit, action[ours], state[theirs])
    return [Rows(states.unwrap(e.states, state), actions.unwrap(e.actions, action)) for e in episodes]


def chunk_at(rows: np.ndarray, start: int, length: int) -> np.ndarray:
    """`length` rows from `start`; past the end, the last row repeats."""
    return rows[np.minimum(np.arange(start, start + length), len(rows) - 1)]


def far_outside(values: np.ndarray, known: np.ndarray) -> int | None:
    """The first dimension in which `values` (N, D) lie far outside the range `known` (2, D), as other units would."""
    if (known[0] <= values).all() and (values <= known[1]).all():  # the usual case, and quicker to tell
        return None
    span = known[1] - known[0]
    margin = FAR * np.maximum(span, max(np.percentile(span, 75) / 2, 1e-3))
    far = (values.min(0) < known[0] - margin) | (values.max(0) > known[1] + margin)
    return int(far.argmax()) if far.any() else None


def _level(episodes: Sequence[Trajectory], scenes: Sequence[Hashable]) -> np.ndarray:
    """All states, with each scene's moved to the same mean."""
    by_scene: dict[Hashable, list[np.ndarray]] = {}
    for episode, scene in zip(episodes, scenes, strict=True):
        by_scene.setdefault(scene, []).append(episode.states)
    tables = [np.concatenate(states, dtype=np.float64) for states in by_scene.values()]
    return np.concatenate([table - table.mean(0) for table in tables]) + np.concatenate(tables).mean(0)


def _scale(values: np.ndarray, grippers: Sequence[int]) -> np.ndarray:
    """Standard deviations with a floor, so that a nearly constant dimension is not blown up."""
    spread = values.std(0)
    arm = np.delete(spread, list(grippers)) if len(grippers) < len(spread) else spread
    scale = np.maximum(spread, SCALE_FLOOR * (np.sqrt(np.mean(arm**2)) or 1.0))
    # A gripper has units of its own: floor it by its own size.
    own = np.maximum(spread, SCALE_FLOOR * np.abs(values).max(0))
    return np.where(np.isin(np.arange(len(spread)), grippers) & (own > 0), own, scale)


def _regress(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """W with y = x @ W.T, for centred columns. A few demonstrations move all joints together, so that least squares
    alone would spread an action over unrelated joints; one clear partner is preferred."""
    x_size, y_size = np.linalg.norm(x, axis=0) + 1e-9, np.linalg.norm(y, axis=0) + 1e-9
    x, y = x / x_size, y / y_size
    correlation = y.T @ x
    weights = np.linalg.solve(x.T @ x + 0.05 * np.eye(x.shape[1]), correlation.T).T
    for row, partner in enumerate(np.abs(correlation).argmax(1)):
        if abs(correlation[row, partner]) > CLEAR_PAIR:
            weights[row] = np.eye(x.shape[1])[partner] * correlation[row, partner]
    moves = x_size > 1e-3 * x_size.max()
    return weights * y_size[:, None] / x_size * moves


def _fit_changes(episodes: Sequence[Trajectory], spec: RobotSpec, steered: list[int]) -> np.ndarray:
    """Fitted over whole windows, which outlast the arm's lag. A velocity that no state adds up gets no gain."""
    gain, moves, commands = np.zeros((spec.action_dim, spec.state_dim)), [], []
    if not steered:
        return gain
    for episode in episodes:
        span = min(spec.window, len(episode.states) - 1)
        total = np.concatenate([np.zeros((1, spec.action_dim)), np.cumsum(episode.actions[:-1], axis=0, dtype=float)])
        moves.append((episode.states[span:] - episode.states[:-span])[:, steered])
        commands.append(total[span:] - total[:-span])
    moved, commanded = np.concatenate(moves), np.concatenate(commands)
    gain[:, steered] = _regress(moved, commanded)
    unexplained = np.linalg.norm(commanded - moved @ gain[:, steered].T, axis=0) > np.linalg.norm(commanded, axis=0) / 2
    gain[unexplained & (np.array(spec.kinds) == VELOCITY)] = 0
    return gain


def _fit_targets(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gain = _regress(states - states.mean(0), actions - actions.mean(0))
    bias = actions.mean(0) - gain @ states.mean(0)
    # Usually a target is a state dimension itself, and that is known exactly, also far from the demonstrations.
    tolerance = _scale(actions, ()) / 2
    for row, column in enumerate(actions.T):
        gaps = np.abs(states - column[:, None]).mean(0)
        same_order = states.shape[1] == actions.shape[1] and gaps[row] < tolerance[row]
        partner = row if same_order else gaps.argmin()
        if gaps[partner] < tolerance[row]:
            gain[row], bias[row] = np.eye(states.shape[1])[partner], 0
    return gain, bias
