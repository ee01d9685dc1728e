"""What makes demonstrations hard to learn from, although they can be read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ravla.data.reader import spans

IDLE_S = 1.0  # a pause this long is reported
IDLE_SHARE = 0.04  # idle: nothing moves by more than this share of the most that it ever does in that time
QUIET = 0.05  # a dimension's motion counts as at least this share of the widest, so that noise is not motion
OUTLYING = 6.0  # robust standard deviations from the median of a task's episodes
FEWEST_TO_COMPARE = 5
LISTED = 5


@dataclass(frozen=True)
class Digest:
    """What is kept of an episode, whatever its length."""

    name: str
    instruction: str
    steps: int
    states: np.ndarray  # (3, S): lowest, mean, highest
    actions: np.ndarray
    idle: list[tuple[int, int]]  # first and last step of each pause
    blank: list[str]  # cameras

    @classmethod
    def of(
        cls, name: str, instruction: str, states: np.ndarray, actions: np.ndarray, fps: float, blank: list[str]
    ) -> "Digest":
        state, action = (np.stack([t.min(0), t.mean(0, dtype=float), t.max(0)]) for t in (states, actions))
        return cls(name, instruction, len(states), state, action, idle_stretches(states, fps), blank)


def idle_stretches(states: np.ndarray, fps: float) -> list[tuple[int, int]]:
    """The first and last step of each stretch of at least IDLE_S in which the robot stands still."""
    span = max(2, round(IDLE_S * fps))
    if span >= len(states):
        return []
    starts = states[:-span]
    moved = np.zeros_like(starts)
    for ahead in np.linspace(1, span, 8).astype(int):
        moved = np.maximum(moved, np.abs(states[ahead:][: len(starts)] - starts))
    still = (moved <= IDLE_SHARE * np.maximum(moved.max(0), QUIET * moved.max())).all(1)
    covered = np.convolve(still, np.ones(span + 1)) > 0
    edges = np.flatnonzero(np.diff(covered, prepend=False, append=False))
    return [(int(first), int(end) - 1) for first, end in edges.reshape(-1, 2)]


def find_problems(digests: Sequence[Digest], fps: float) -> list[str]:
    if not digests:
        return []
    return [*_blank(digests), *_idle(digests, fps), *_constant(digests), *_outlying(digests)]


def _blank(digests: Sequence[Digest]) -> list[str]:
    cameras = dict.fromkeys(camera for digest in digests for camera in digest.blank)
    return [f"The camera {c!r} is blank in {_some([d.name for d in digests if c in d.blank])}." for c in cameras]


def _idle(digests: Sequence[Digest], fps: float) -> list[str]:
    longest = [(d.name, *max(d.idle, key=lambda span: span[1] - span[0])) for d in digests if d.idle]
    longest.sort(key=lambda pause: pause[1] - pause[2])
    pauses = [f"{name} (steps {first} to {last}, {(last - first) / fps:.1f} s)" for name, first, last in longest]
    return [f"The robot stands idle in {_some(pauses)}."] if pauses else []


def _constant(digests: Sequence[Digest]) -> list[str]:
    found = []
    for what, tables in (("state", [d.states for d in digests]), ("action", [d.actions for d in digests])):
        if len({table.shape for table in tables}) > 1:
            found.append(f"The episodes differ in their number of {what} values.")
        elif len(constant := np.flatnonzero(np.ptp(np.concatenate(tables), axis=0) < 1e-6)):
            found.append(f"Constant in every episode: {what}[{spans(constant.tolist(), 20)}].")
    return found


def _outlying(digests: Sequence[Digest]) -> list[str]:
    """Episodes whose length, or mean in some dimension, is far from those of their task's other episodes."""
    tasks: dict[tuple[object, ...], list[Digest]] = {}
    for digest in digests:
        tasks.setdefault((digest.instruction, digest.states.shape, digest.actions.shape), []).append(digest)
    found = []
    for group in (group for group in tasks.values() if len(group) >= FEWEST_TO_COMPARE):
        tables = np.stack([np.c_[[0, d.steps, d.steps / 2], d.states, d.actions] for d in group])
        values, usual, ranges = tables[:, 1], np.median(tables[:, 1], axis=0), np.median(tables[:, 2] - tables[:, 0], 0)
        floor = np.maximum(ranges, QUIET * ranges[1:].max()) / 4
        spread = np.maximum(1.4826 * np.median(np.abs(values - usual), axis=0), floor + 1e-9)
        states, actions = group[0].states.shape[1], group[0].actions.shape[1]
        names = ["length", *(f"mean state[{i}]" for i in range(states)), *(f"mean action[{i}]" for i in range(actions))]
        for digest, row in zip(group, values, strict=True):
            scores = np.abs(row - usual) / spread
            if scores[i := scores.argmax()] > OUTLYING:
                found.append(f"{digest.name} ({names[i]} is {row[i]:.4g}, against {usual[i]:.4g})")
    return [f"Unlike the rest of their task: {_some(found)}."] if found else []


def _some(episodes: list[str]) -> str:
    more = f" and {len(episodes) - LISTED} more" if len(episodes) > LISTED else ""
    return f"{len(episodes)} episode(s): {', '.join(episodes[:LISTED])}{more}"
