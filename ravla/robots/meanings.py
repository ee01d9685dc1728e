"""What each dimension of a robot's actions means, read from its names and from how the state follows it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ravla.geometry.rotations import Space
from ravla.robots.spec import ABSOLUTE, DELTA, VELOCITY
from ravla.robots.statistics import Trajectory, unwrapped
from ravla.robots.units import find_rotations

GRIPPER = re.compile(r"grip|finger|claw|jaw|suction", re.IGNORECASE)
RATE = re.compile(r"(^|[\W_])(q?vel|velocit(y|ies)|speed|twist|base_action|v[xyz])($|[\W_])", re.IGNORECASE)
CHANGE = re.compile(r"delta|displacement|world_vector|^d([xyz]|roll|pitch|yaw)$", re.IGNORECASE)
TARGET = re.compile(r"\.pos$|target|qpos|position", re.IGNORECASE)
ANONYMOUS = re.compile(r"\d\]?$|^$")  # as motor_6 and qpos[6] are
SPAN_S = 0.3  # motion is compared over this time, which outlasts an arm's lag
# A gripper moves in bursts: for this share of the time that the arm's joints do, or less. Up to the second it may.
BURSTS, MAYBE_BURSTS = 0.6, 0.75


@dataclass
class Meanings:
    """A kind is None where the data cannot tell."""

    kinds: list[str | None]
    gripper_actions: list[int]
    grippers: list[int]
    maybe_grippers: list[int]  # actions that may or may not command one
    state_units: list[str]
    action_units: list[str]


class Evidence:
    """How each action relates to each state dimension over all `episodes`, as tables of (actions, states)."""

    def __init__(
        self, episodes: Sequence[Trajectory], fps: float, state_names: Sequence[str], action_names: Sequence[str]
    ) -> None:
        self.fps, self.raw = fps, np.concatenate([episode.actions for episode in episodes], dtype=float)
        raw_states = np.concatenate([episode.states for episode in episodes], dtype=float)
        self.state_names = list(state_names) or [""] * raw_states.shape[1]
        self.action_names = list(action_names) or [""] * self.raw.shape[1]
        self.state_units = find_rotations(raw_states, self.state_names)
        self.action_units = find_rotations(self.raw, self.action_names)
        self.paths = unwrapped(episodes, Space(self.state_units), Space(self.action_units))
        self.states = np.concatenate([path.states[1:] for path in self.paths])
        self.actions = np.concatenate([path.actions[:-1] for path in self.paths])
        self.own = np.eye(self.raw.shape[1], raw_states.shape[1], dtype=bool)  # the same place in both
        self.constant = np.ptp(self.raw, axis=0) <= 1e-6 * np.abs(self.raw).max(0)
        extreme = (self.raw == self.raw.min(0)) | (self.raw == self.raw.max(0))
        self.two_valued = ~self.constant & (extreme.mean(0) >= 0.9)  # but for a step between now and then
        spans = [(path, max(1, min(round(SPAN_S * fps), len(path.states) // 4))) for path in self.paths]
        self.moved = np.concatenate([(path.states[n:] - path.states[:-n]) / n for path, n in spans])
        self.changed = np.concatenate([(path.actions[n:] - path.actions[:-n]) / n for path, n in spans])
        totals = [(np.cumsum(path.actions, 0) - path.actions, n) for path, n in spans]
        self.commanded = np.concatenate([(total[n:] - total[:-n]) / n for total, n in totals])

    @cached_property
    def correlation(self) -> np.ndarray:
        return _cosines(self.actions - self.actions.mean(0), self.states - self.states.mean(0))

    @cached_property
    def equal(self) -> np.ndarray:
        """Where the state takes the action's value, give or take its lag."""
        ours, theirs = self.actions.std(0)[:, None], self.states.std(0)
        bias = self.actions.mean(0)[:, None] - self.states.mean(0)
        gap = ours**2 + theirs**2 - 2 * ours * theirs * self.correlation + bias**2
        moving = (gap < (0.6 * ours) ** 2) & ~self.constant[:, None]
        resting = (
            self.own & (gap < (0.1 * self.actions.mean(0)[:, None]) ** 2) & (theirs < 3 * ours + 0.02 * np.abs(bias))
        )
        return moving | resting

    @cached_property
    def integral(self) -> np.ndarray:
        """0 to 1: how well the state changes in proportion to the action, if a steady value would not do as well."""
        fit = _cosines(self.commanded, self.moved) ** 2
        steady = _cosines(np.ones((len(self.moved), 1)), self.moved) ** 2
        telling = np.where(self.constant[:, None], self.own & (fit > 0.98), 1 - fit < 0.7 * (1 - steady) + 1e-3)
        return np.sqrt(fit) * telling

    @cached_property
    def targets(self) -> np.ndarray:
        """The actions that are surely targets: in the state's own units, or in others."""
        in_step = (self.correlation > 0.95) & (_cosines(self.changed, self.moved) > 0.8)
        follows = np.where(self.integral.max(1, keepdims=True) > 0.95, self.equal & self.own, self.equal | in_step)
        return follows & ~_named(RATE, self.state_names)

    @cached_property
    def changes(self) -> np.ndarray:
        """The actions that are surely changes or velocities."""
        free = ~self.targets.any(0) & ~self.targets.any(1, keepdims=True)
        return free & np.where(self.two_valued[:, None], self.own & (self.integral > 0.95), self.integral > 0.75)

    @cached_property
    def busy(self) -> np.ndarray:
        """For each action, roughly the share of the time in which it changes."""
        sizes = np.abs(self.changed)
        sizes = sizes * (sizes > 0.05 * sizes.max(0))
        return sizes.mean(0) ** 2 / (np.square(sizes).mean(0) + 1e-30)

    def rests_at_zero(self, i: int) -> bool:
        ends = np.array([path.actions[[0, -1], i] for path in self.paths])
        return bool(np.abs(ends).max() <= 0.05 * np.abs(self.raw[:, i]).max())


def read_meanings(seen: Evidence) -> Meanings:
    kinds = _sure_kinds(seen)
    commands = _named(GRIPPER, seen.action_names)
    commands &= not commands.all()
    sure = [kind for kind, command in zip(kinds, commands | seen.two_valued, strict=True) if kind and not command]
    usual = max(sorted(set(sure)), key=sure.count, default="")
    if usual == ABSOLUTE:  # among changes, a switch may as well be a joystick at full tilt
        commands |= seen.two_valued & (seen.busy > 0) & np.array([kind in (ABSOLUTE, None) for kind in kinds])
    likely = [kind or _likely_kind(seen, i, usual) for i, kind in enumerate(kinds)]
    found, maybe = _find_grippers(seen, kinds, likely, commands, usual)
    for i in found:  # only a name, or an opening that adds it up, makes a gripper's command a change
        adds_up = (seen.changes[i] & _named(GRIPPER, seen.state_names)).any() and (seen.raw[:, i] == 0).mean() > 0.5
        likely[i] = kinds[i] if adds_up or RATE.search(seen.action_names[i]) else ABSOLUTE
    state_units = seen.state_units.copy()
    action_units = seen.action_units.copy()
    for _, part in Space(action_units).rotations:
        if set(likely[part]) != {ABSOLUTE}:
            action_units[part] = [""] * len(likely[part])
    if len(state_units) == len(action_units):  # one of a pair may never quite reach the cut
        for i in np.flatnonzero((seen.targets & seen.own).any(1)).tolist():
            if (unit := state_units[i] or action_units[i]).startswith("wrapped"):
                state_units[i] = action_units[i] = unit
    return Meanings(likely, found, _openings(seen, found), maybe, state_units, action_units)


def _sure_kinds(seen: Evidence) -> list[str | None]:
    rows, columns = np.nonzero(seen.changes & (seen.integral == seen.integral.max(1, keepdims=True)))
    rates = np.linalg.norm(seen.commanded, axis=0)[rows] / np.linalg.norm(seen.moved, axis=0)[columns]
    change = VELOCITY if len(rates) and abs(np.median(rates) / seen.fps - 1) < 0.1 else DELTA
    tests = [_named(RATE, seen.action_names), _named(CHANGE, seen.action_names)]
    tests += [seen.targets.any(1), seen.changes.any(1), _named(TARGET, seen.action_names) & ~seen.changes.any()]
    return [str(kind) or None for kind in np.select(tests, [VELOCITY, DELTA, ABSOLUTE, change, ABSOLUTE], "")]


def _likely_kind(seen: Evidence, i: int, usual: str) -> str | None:
    """For an action that no state clearly follows, in a robot whose other actions are mostly of the `usual` kind."""
    column = seen.raw[:, i]
    if not usual:
        return None
    if seen.constant[i]:
        return ABSOLUTE if column[0] else usual
    if usual != ABSOLUTE:
        return usual if abs(column.mean()) < 1.5 * column.std() or column.min() <= 0 <= column.max() else None
    stateless = i >= seen.states.shape[1] or seen.correlation[i, i] < 0.5
    if stateless and seen.rests_at_zero(i):
        return VELOCITY
    paired = seen.raw.shape[1] == seen.states.shape[1] and (seen.targets & seen.own).any()
    return ABSOLUTE if paired or np.abs(seen.correlation[i, ~seen.targets.any(0)]).max(initial=0) > 0.7 else None


def _find_grippers(
    seen: Evidence, sure: list[str | None], likely: list[str | None], commands: np.ndarray, usual: str
) -> tuple[list[int], list[int]]:
    """The actions that command a gripper, and those that may. Without a name, one comes last in its arm's values."""
    found, maybe = np.flatnonzero(commands).tolist(), list[int]()
    arms = [i for i, kind in enumerate(likely) if usual != ABSOLUTE or kind in (ABSOLUTE, None)]
    moving = [i for i in arms if not seen.constant[i] and not commands[i]]
    if len(arms) < 3 or _named(GRIPPER, seen.action_names).any():
        return found, maybe
    for i in [arms[-1], *([arms[len(arms) // 2 - 1]] if len(arms) >= 8 and len(arms) % 2 == 0 else [])]:
        if commands[i]:
            continue
        if usual in (DELTA, VELOCITY):
            follows = np.abs(seen.correlation[i, ~seen.changes.any(0)]).max(initial=0) > 0.6
            command = likely[i] != usual or follows or seen.two_valued[i] or (seen.constant[i] and len(arms) % 7 == 0)
            bursts = 0.0 if command and sure[i] != usual else np.inf
        elif seen.constant[i] or not ANONYMOUS.search(seen.action_names[i]) or moving == [i]:
            bursts = np.inf
        else:
            bursts = seen.busy[i] / np.median(seen.busy[[j for j in moving if j != i]])
        if bursts >= MAYBE_BURSTS:
            break
        (found if bursts < BURSTS else maybe).append(i)
    return sorted(found), maybe


def _openings(seen: Evidence, commands: list[int]) -> list[int]:
    """The state dimensions that give a gripper's opening."""
    rates = _named(RATE, seen.state_names)
    if (named := _named(GRIPPER, seen.state_names) & ~rates).any():
        return [] if named.all() else np.flatnonzero(named).tolist()
    last, centred, found = seen.states.shape[1] - 1, seen.states - seen.states.mean(0), set[int]()
    free = ~rates & (np.array(seen.state_units) == "") & ~np.delete(seen.targets, commands, axis=0).any(0)
    for i in commands:
        fit = np.abs(seen.correlation[i]) * free
        if seen.raw.shape[1] == last + 1 and free[i]:
            found.add(i)
        elif (at_end := i == seen.raw.shape[1] - 1 and fit[last] > 0.2) or fit.max() > 0.8:
            j = last if at_end else int(fit.argmax())
            mirrors = (np.abs(_cosines(centred[:, [j]], centred)[0]) > 0.9) & free  # the other finger
            found |= {k for k in (j - 1, j, j + 1) if 0 <= k <= last and mirrors[k]}
    return sorted(found) if len(found) <= last else []


def _named(pattern: re.Pattern[str], names: Sequence[str]) -> np.ndarray:
    return np.array([bool(pattern.search(name)) for name in names])


def _cosines(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return ours.T @ theirs / (np.outer(np.linalg.norm(ours, axis=0), np.linalg.norm(theirs, axis=0)) + 1e-30)
