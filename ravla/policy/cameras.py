"""Whether live frames come from the demonstrated cameras, the right way round, and are alive."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ravla.core.errors import ObservationError
from ravla.policy.views import Appearance, Camera, Views, thumbnails
from ravla.robots.spec import RobotSpec

LASTING_S = 0.35  # a slow camera's repeated frame, or a passing hand, takes less
NO_CHANGE, PLAIN_CHANGE = 1.0, 2.5  # grey levels, in the cell of a thumbnail that changes most
MOVING, JUMP = 0.1, 4.0  # times the mean demonstrated pace: the arm moves; it was put somewhere else
# A frame is wrong if an alteration leaves no more than this share of its mismatch: at one look, or for a while.
SURE, LIKELY = 0.25, 0.55
FITS = 0.55  # and if no more than this is missing from it then
SLACK = 0.05  # added to each mismatch, so that two near matches do not count as different
TURNS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mirrored": lambda frame: frame[:, ::-1],
    "flipped upside down": lambda frame: frame[::-1],
    "turned by 180°": lambda frame: frame[::-1, ::-1],
    "turned by 90°": lambda frame: frame.swapaxes(0, 1)[::-1],
    "turned by 270°": lambda frame: frame.swapaxes(0, 1)[:, ::-1],
}


class Fault(NamedTuple):
    text: str
    sure: bool  # or only suspected so far


class Watch:
    """One camera, with its recent past."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.last: Appearance | None = None  # the previous frame, as it should have been
        self._refuted = np.zeros(
            0, bool
        )  # the alterations that have plainly fitted worse, and cannot have set in since
        self._news: tuple[np.ndarray, np.ndarray] | None = None  # the latest new picture, and the state when it came
        self._unchanged_s = 0.0  # of motion since then
        self._suspect_s: float | None = None  # since the first of the suspect frames in a row

    def wrong(self, live: dict[str, np.ndarray], camera: Camera, rows: np.ndarray, seconds: float) -> Fault | None:
        """What is amiss with this camera's thumbnail among those of all, beside the demonstrated frames `rows`."""
        own, others = live[self.name], [name for name in live if name != self.name]
        readings = [own, own[..., ::-1], *(turn(own) for turn in TURNS.values()), *(live[name] for name in others)]
        how = ["red and blue are swapped, as from OpenCV", *(f"it is {turn}" for turn in TURNS)]
        how += [f"{name!r} takes its place" for name in others]
        now = camera.describe(np.stack(readings))
        fault = _dead(now, camera.shown.take(rows.ravel())) or self._altered(now, camera.shown.take(rows[:, 0]), how)
        self._suspect_s = None if not fault else 0.0 if self._suspect_s is None else self._suspect_s + seconds
        return fault and Fault(fault.text, fault.sure or (self._suspect_s or 0) >= LASTING_S)

    def _altered(self, now: Appearance, then: Appearance, how: list[str]) -> Fault | None:
        """`now` is the frame and then each alteration of it."""
        shares = scores = breaks = _shares(now, then)
        if self.last:  # a fault that begins now also breaks with the last frame. Objects that move do not
            breaks = _breaks(now, self.last)
            self._refuted &= breaks > 1 / LIKELY  # in a symmetric view it could begin unseen
            scores = np.where(shares > 1 / LIKELY, shares, np.sqrt(shares * breaks))
            scores = np.where(self._refuted, scores, np.minimum(scores, shares.clip(SURE)))
        self._refuted = (shares > 1 / LIKELY) | (self._refuted if self.last else False)
        best = int(scores.argmin())
        if scores[best] >= LIKELY:
            self.last = now.take(np.array([0]))
            return None
        self.last = self.last and now.take(np.array([1 + best if breaks[best] < 1 else 0]))
        text = f"matches the demonstrations far better when {how[best]}. Pass RGB frames, each as it was recorded"
        return Fault(text, bool(scores[best] < SURE))

    def frozen(
        self, picture: np.ndarray, state: np.ndarray, moved_s: float, expected: Callable[[np.ndarray], float]
    ) -> Fault | None:
        """`expected` gives the change that the demonstrations showed, for a move from some state to this one."""
        if self._news is None or (change := np.abs(picture - self._news[0]).max()) > NO_CHANGE:
            self._news, self._unchanged_s = (picture, state), 0.0
            return None
        self._unchanged_s += moved_s
        if self._unchanged_s < LASTING_S or expected(self._news[1]) < PLAIN_CHANGE * (1 + change):
            return None
        return Fault("is frozen: unlike in the demonstrations, the arm moves and its picture does not", True)


class CameraGuard:
    def __init__(self, spec: RobotSpec) -> None:
        self._fps, self._watches = spec.fps, [Watch(name) for name in spec.cameras]
        self._last: tuple[Views, np.ndarray] | None = None

    def check(self, frames: np.ndarray, state: np.ndarray, views: Views, steps: int) -> list[str]:
        """Raise if a camera is wrong or dead, `steps` after the last call. Returns what is only suspected."""
        live = {watch.name: picture for watch, picture in zip(self._watches, thumbnails(frames), strict=True)}
        rows, seconds, before, self._last = views.nearby(state), steps / self._fps, self._last, (views, state)
        pace = float(views.distance(state, before[1])) / (views.pace + 1e-9) if before else 0.0  # as seconds of motion
        faults = []
        for watch, camera in zip(self._watches, views.cameras, strict=True):
            if not before or before[0] is not views or pace > JUMP * max(seconds, LASTING_S):
                watch.last = None
            fault = watch.wrong(live, camera, rows, seconds)
            expected = partial(views.least_change, camera, rows, state)
            frozen = watch.frozen(live[watch.name], state, seconds * (pace > MOVING * seconds), expected)
            fault = fault if fault and fault.sure else frozen or fault
            faults += [Fault(f"The camera {watch.name!r} {fault.text}.", fault.sure)] if fault else []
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
    if (
        now.grainy[0]
        and now.contrast[0] > 0.01
        and not then.grainy.any()
        and (then.pattern @ now.pattern[0]).max() < 0.3
    ):
        return Fault("shows noise" + advice, True)
    if now.contrast[0] < min(0.02, then.contrast.min() / 5):
        return Fault("shows one plain colour" + advice, bool(brightness > 250))
    return None


def _shares(now: Appearance, then: Appearance) -> np.ndarray:
    """For each alteration in `now`, the share of the frame's mismatch with `then` that it leaves, if it fits at all."""
    missing, warmth = _missing(now.pattern, then.pattern), _missing(now.warmth[:2], then.warmth)
    left, shares = missing[1:], missing[1:] / missing[0]
    hues, usual = (colour / (colour.sum(1, keepdims=True) + 1) for colour in (now.colour[:2], then.colour))
    own, swapped = np.abs(hues[:, None] - usual).sum(2).min(1)
    if np.linalg.norm(then.warmth, axis=1).max() < 0.9:  # all of one hue, so only the hue itself can tell
        left[0], shares[0] = swapped, (swapped + SLACK) / own if own > 0.4 else 1
    else:  # a tinted light shifts the colours of whatever is too bright for the camera
        left[0], shares[0] = warmth[1] + 2 * swapped, warmth[1] / warmth[0]
    return np.where(left < FITS, shares, shares.clip(0.9))


def _breaks(now: Appearance, last: Appearance) -> np.ndarray:
    """For each alteration in `now`, the share of the frame's change since the `last` that it leaves."""
    change, warmth = 1.02 - now.pattern @ last.pattern[0], 1.02 - now.warmth[:2] @ last.warmth[0]
    return np.array([warmth[1] / warmth[0], *(change[2:] / change[0])])


def _missing(patterns: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """How much each of `patterns` lacks of what all those `shown` have in common. An object elsewhere adds nothing."""
    common = np.clip(0, shown.min(0), shown.max(0))
    lacking = (np.abs(common) - np.sign(common) * patterns).clip(0) @ np.abs(common)
    return SLACK + lacking / max(common @ common, SLACK)
