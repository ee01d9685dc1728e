"""Whether live frames come from the demonstrated cameras, the right way round, and are alive."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ravla.core.errors import ObservationError
from ravla.policy.views import NEARBY, SIDE, Appearance, Camera, Views, thumbnails
from ravla.robots.spec import RobotSpec

LASTING_S = 0.35  # a slow camera's repeated frame, or a passing hand, takes less
# A picture is frozen if it changes by no more than a key where the demonstrations changed by its value: it is the same
# again, or the same but for noise. In grey levels, of the cell of a thumbnail that changes most.
FROZEN = {0: 2.5, 3: 30.0}
MOVING, JUMP = 0.1, 4.0  # times the mean demonstrated pace: the arm moves; it was put somewhere else
# The share of a frame's mismatch that an alteration may leave: for an error at once, to be suspected, and to stay so.
SURE, LIKELY, BETTER = 0.25, 0.55, 0.8
FITS = 0.55  # a frame that lacks less than this of the demonstrations' pattern could be one of theirs
SLACK, HUE_SLACK = 0.05, 0.01  # added to each mismatch, so that two near matches do not count as different
MOVED = 0.25  # the slack where no break with the last frame shows: objects that lie elsewhere explain this much
COPY = 0.1  # the most squared distance, as a share of the pattern's, between two frames of the very same scene
TINT = 0.2  # the weight of a shift of all hues alike, which another light causes too
NEARER, FAINT = 2.0, 2.0  # a frame follows the last if this much nearer than any alteration, by grey levels that show
TURNS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mirrored": lambda frame: frame[:, ::-1],
    "flipped upside down": lambda frame: frame[::-1],
    "turned by 180°": lambda frame: frame[::-1, ::-1],
    "turned by 90°": lambda frame: frame.swapaxes(0, 1)[::-1],
    "turned by 270°": lambda frame: frame.swapaxes(0, 1)[:, ::-1],
}
_CELLS = np.arange(SIDE * SIDE * 3).reshape(SIDE, SIDE, 3)
_READINGS = np.stack([_CELLS, _CELLS[..., ::-1], *(turn(_CELLS) for turn in TURNS.values())])  # as it is, and altered
Rows = Callable[[], np.ndarray]
Expectation = Callable[[np.ndarray], float]  # the demonstrated change of a picture, for a move from some state to here


class Fault(NamedTuple):
    text: str
    sure: bool  # or only suspected so far
    ambiguous: bool = False  # objects that lie elsewhere would look the same, so only other views can confirm it


class Monitor:
    """One camera, with its recent past."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.last: np.ndarray | None = None  # the previous thumbnail, as it should have been
        self._refuted = np.zeros(0, bool)  # alterations that have plainly fitted worse, and cannot have set in since
        self._suspect: int | None = None  # the alteration that the previous frame seemed to need
        self._suspect_s: float | None = None  # since the first of the suspect frames in a row
        # For each noise in FROZEN: the latest new picture, the state when it came, and the seconds of motion since.
        self._newest: dict[int, tuple[np.ndarray | None, np.ndarray, float]] = {}

    def wrong(
        self, live: dict[str, np.ndarray], camera: Camera, rows: Rows, seconds: float, moved_s: float
    ) -> Fault | None:
        """What is amiss with this camera's thumbnail among those of all, beside the demonstrated frames `rows`."""
        others = [name for name in live if name != self.name]
        readings = np.concatenate([live[self.name].take(_READINGS), *(live[name][None] for name in others)])
        if self._continues(readings):
            self.last = readings[0]
            return None
        how = ["red and blue are swapped, as from OpenCV", *(f"it is {turn}" for turn in TURNS)]
        how += [f"{name!r} takes its place" for name in others]
        now, then = camera.describe(readings), camera.demos.take(rows().ravel())
        last = None if self.last is None else camera.describe(self.last[None])
        fault = _dead(now, then) or self._altered(readings, now, last, then, how)
        if not fault:
            self._suspect = self._suspect_s = None
            return None
        elapsed = moved_s if fault.ambiguous else seconds
        self._suspect_s = 0.0 if self._suspect_s is None else self._suspect_s + elapsed
        return Fault(fault.text, fault.sure or self._suspect_s >= LASTING_S)

    def _continues(self, readings: np.ndarray) -> bool:
        """Whether the frame plainly follows from one that was plainly sound. Most do, and need no closer look."""
        if self.last is None or self._suspect_s is not None or not self._refuted.all():
            return False
        gaps = np.square(readings - self.last).reshape(len(readings), -1).sum(1)
        return bool(gaps[1:].min() > NEARER * gaps[0] + FAINT**2 * self.last.size)

    def _altered(
        self, readings: np.ndarray, now: Appearance, last: Appearance | None, then: Appearance, how: list[str]
    ) -> Fault | None:
        """`now` describes the `readings`: the frame, and then each alteration of it."""
        missing, hues = _missing(now.pattern, then.pattern[::NEARBY]), _swapped(now, then)
        shares, alone = _shares(missing, hues, SLACK), _shares(missing, hues, MOVED)
        alone[1:] = np.minimum(alone[1:], _copies(now.pattern, then.pattern))
        refuted, breaks, scores = shares > 1 / LIKELY, np.ones_like(shares), alone
        if last:  # a fault that begins now also breaks with the last frame. Objects that move do not
            breaks = _breaks(now, last)
            self._refuted &= breaks > 1 / LIKELY  # a symmetric view or a fast move would hide the break
            scores = np.where(refuted, shares, np.sqrt(shares * breaks))
            scores = np.where(self._refuted, scores, np.minimum(scores, alone))
        self._refuted = refuted | (self._refuted if last else False)
        if scores.min() < LIKELY:
            self._suspect = int(scores.argmin())
        elif self._suspect is None or alone[self._suspect] >= BETTER:
            self.last = readings[0]
            return None
        best = self._suspect
        ambiguous = bool(best and missing[0] < FITS and breaks[best] >= LIKELY)
        sure = shares[best] < SURE and not ambiguous and (not last or shares[best] * breaks[best] < SURE**2)
        # An ambiguous frame is remembered as it is. Altered, it would make the next one seem to break with it.
        self.last = readings[1 + best if breaks[best] < 1 and not ambiguous else 0] if last else None
        text = f"matches the demonstrations far better when {how[best]}. Pass RGB frames, each as it was recorded"
        return Fault(text, bool(sure), ambiguous)

    def frozen(self, picture: np.ndarray, state: np.ndarray, moved_s: float, expected: Expectation) -> Fault | None:
        for noise, least in FROZEN.items():
            newest, since, seconds = self._newest.get(noise, (None, state, 0.0))
            same = newest is not None and np.abs(picture - newest).max() <= noise
            self._newest[noise] = (newest, since, seconds + moved_s) if same else (picture, state, 0.0)
            if same and seconds + moved_s >= LASTING_S and expected(since) >= least:
                return Fault("is frozen: unlike in the demonstrations, the arm moves and its picture does not", True)
        return None


class CameraGuard:
    def __init__(self, spec: RobotSpec) -> None:
        self._fps, self._monitors = spec.fps, [Monitor(name) for name in spec.cameras]
        self._last: tuple[Views, np.ndarray] | None = None

    def check(self, frames: np.ndarray, state: np.ndarray, views: Views, steps: int) -> list[str]:
        """Raise if a camera is wrong or dead, `steps` after the last call. Returns what is only suspected."""
        live = {monitor.name: small for monitor, small in zip(self._monitors, thumbnails(frames), strict=True)}
        rows, seconds = partial(views.nearby, state), steps / self._fps
        before, self._last = self._last, (views, state)
        pace = float(views.distance(state, before[1])) / (views.pace + 1e-9) if before else 0.0  # as seconds of motion
        faults, moved_s = [], seconds * (pace > MOVING * seconds)
        for monitor, camera in zip(self._monitors, views.cameras, strict=True):
            if not before or before[0] is not views or pace > JUMP * max(seconds, LASTING_S):
                monitor.last = None
            fault = monitor.wrong(live, camera, rows, seconds, moved_s)
            expected = partial(views.least_change, camera, state)
            frozen = monitor.frozen(live[monitor.name], state, moved_s, expected)
            fault = fault if fault and fault.sure else frozen or fault
            faults += [Fault(f"The camera {monitor.name!r} {fault.text}.", fault.sure)] if fault else []
        for (a, first), (b, second) in combinations(enumerate(live), 2):
            if not views.alike[a, b] and np.array_equal(live[first], live[second]):
                faults.append(Fault(f"The cameras {first!r} and {second!r} show the same picture.", True))
        if any(fault.sure for fault in faults):
            raise ObservationError(" ".join(fault.text for fault in faults if fault.sure))
        return [fault.text for fault in faults]


def _dead(now: Appearance, then: Appearance) -> Fault | None:
    advice = ", unlike in the demonstrations. Check its cable, its lens and the light"
    brightness, usual = now.colour[0].max(), np.median(then.colour.max(1))
    if brightness < 0.25 * usual - 3 and (brightness < 6 or now.contrast[0] < 0.03):
        return Fault("is black" + advice, True)
    if now.grainy[0] and now.contrast[0] > 0.01 and not then.grainy.any() and _unrelated(now.pattern[0], then.pattern):
        return Fault("shows noise" + advice, True)
    if now.contrast[0] < min(0.02, then.contrast.min() / 5):
        return Fault("shows one plain colour" + advice, bool(brightness > 250))
    return None


def _unrelated(pattern: np.ndarray, demos: np.ndarray) -> bool:
    return bool((demos @ pattern <= 0.3 * np.linalg.norm(demos, axis=1) * np.linalg.norm(pattern)).all())


def _shares(missing: np.ndarray, hues: float, slack: float) -> np.ndarray:
    """For each alteration, the share of the frame's mismatch that it leaves, if it fits at all."""
    shares = (missing[1:] + slack) / (missing[0] + slack)
    return _with_hues(np.where(missing[1:] < FITS, shares, shares.clip(0.9)), hues)


def _with_hues(shares: np.ndarray, hues: float) -> np.ndarray:
    """The `hues` decide on red and blue, wherever things lie. The pattern helps if they are alike either way."""
    return np.array([hues if hues > 1 / BETTER else min(hues, shares[0]), *shares[1:]])


def _copies(patterns: np.ndarray, demos: np.ndarray) -> np.ndarray:
    """The shares of turns that make the frame one of the `demos`, which may have too little in common to tell."""
    sizes = np.square(patterns).sum(1)
    gaps = 1 + (np.square(demos).sum(1) - 2 * patterns @ demos.T).min(1) / (sizes + 1e-3)
    return np.where(gaps[2:] < COPY, (gaps[2:] + COPY) / (gaps[0] + COPY), np.inf)


def _breaks(now: Appearance, last: Appearance) -> np.ndarray:
    """For each alteration in `now`, the share of the frame's change since the `last` that it leaves."""
    change = np.square(now.pattern - last.pattern).sum(1) + SLACK * np.square(now.pattern[0]).sum() + 1e-3
    return _with_hues(change[1:] / change[0], _swapped(now, last))


def _swapped(now: Appearance, then: Appearance) -> float:
    """The share of the frame's mismatch with the hues of `then` that is left with red and blue swapped."""
    gaps = now.hues[:2, None] - then.hues
    tint = gaps.mean(3, keepdims=True)
    own, swapped = (np.sqrt(np.square(gaps - tint).mean((2, 3))) + TINT * np.abs(tint).mean((2, 3))).min(1) + HUE_SLACK
    return float(swapped / own)


def _missing(patterns: np.ndarray, demos: np.ndarray) -> np.ndarray:
    """How much each of `patterns` lacks of what all those `demos` have in common. An object elsewhere adds nothing."""
    common = np.clip(0, demos.min(0), demos.max(0))
    lacking = (np.abs(common) - np.sign(common) * patterns).clip(0) @ np.abs(common)
    return lacking / max(common @ common, SLACK)
