"""Whether live frames come from the demonstrated cameras, the right way round, and are alive."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ravla.errors import ObservationError
from ravla.policy.views import Appearance, Camera, Views, thumbnails
from ravla.spec import RobotSpec

LASTING_S = 0.35  # a slow camera's repeated frame, or a passing hand, takes less
NO_CHANGE, PLAIN_CHANGE = 1.0, 5.0  # grey levels, in the cell of a thumbnail that changes most
# A frame is wrong if an alteration leaves no more than this share of its mismatch: at once, or if that lasts.
SURE, LIKELY = 0.3, 0.55
SLACK = 0.02  # added to what is left, since a moved object alone can make a plain scene look mirrored
TURNS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mirrored": lambda frame: frame[:, ::-1],
    "flipped upside down": lambda frame: frame[::-1],
    "turned by 180°": lambda frame: frame[::-1, ::-1],
    "turned by 90°": lambda frame: frame.swapaxes(0, 1)[::-1],
    "turned by 270°": lambda frame: frame.swapaxes(0, 1)[:, ::-1],
}


@dataclass
class Watch:
    """One camera's recent past."""

    picture: np.ndarray  # the latest new one
    state: np.ndarray  # the robot's when it came
    unchanged_s: float = 0.0  # of motion since then
    suspect_s: float | None = None  # since the first of the suspect frames in a row


class CameraGuard:
    def __init__(self, spec: RobotSpec) -> None:
        self._spec = spec
        self._watches: list[Watch] = []
        self._state: np.ndarray | None = None

    def check(self, frames: np.ndarray, state: np.ndarray, views: Views, steps: int) -> None:
        """Raise if a camera is wrong or dead. `steps` have been run since the last call."""
        live, rows, seconds = thumbnails(frames), views.nearby(state), steps / self._spec.fps
        moving = self._state is not None and views.distance(state, self._state) > 0.1 * views.pace * seconds
        self._watches, self._state, faults = self._watches or [Watch(own, state) for own in live], state, []
        for number, (camera, watch) in enumerate(zip(views.cameras, self._watches, strict=True)):
            if np.abs(live[number] - watch.picture).max() > NO_CHANGE:
                watch.picture, watch.state, watch.unchanged_s = live[number], state, 0.0
            elif moving:
                watch.unchanged_s += seconds
            fault, sure = self._judge(number, live, camera, rows)
            watch.suspect_s = None if not fault else 0.0 if watch.suspect_s is None else watch.suspect_s + seconds
            if fault and (sure or (watch.suspect_s or 0) >= LASTING_S):
                faults.append(f"The camera {self._spec.cameras[number]!r} {fault}.")
            elif watch.unchanged_s >= LASTING_S and _should_change(camera, rows, views.distance(state, watch.state)):
                faults.append(
                    f"The camera {self._spec.cameras[number]!r} is frozen: its picture has not changed in "
                    f"{watch.unchanged_s:.2f} s of motion, as it did in the demonstrations. Check its cable and driver."
                )
        if faults:
            raise ObservationError(" ".join(faults))

    def _judge(self, number: int, live: np.ndarray, camera: Camera, rows: np.ndarray) -> tuple[str | None, bool]:
        """What is wrong with one camera's frame, and whether one frame is proof of it."""
        names = [name for other, name in enumerate(self._spec.cameras) if other != number]
        altered = [live[number], *(turn(live[number]) for turn in TURNS.values()), *np.delete(live, number, 0)]
        now, then = camera.describe(np.stack(altered)), Appearance(*(part[rows] for part in camera.shown))
        fits = now.pattern @ then.pattern.T
        if dead := _dead(now, then, float(fits[0].max())):
            return f"{dead[0]}, unlike in the demonstrations. Check its cable, its lens and the light", dead[1]
        mismatch = 1 - fits.max(1)
        best = 1 + int(mismatch[1:].argmin())
        if (share := (mismatch[best] + SLACK) / max(mismatch[0], 1e-6)) < LIKELY and mismatch[best] < 0.4:
            how = [*(f"it is {turn}" for turn in TURNS), *(f"{name!r} takes its place" for name in names)][best - 1]
            return f"matches the demonstrations far better when {how}. Pass frames as they were recorded", share < SURE
        if (swap := _swap(now, then, int(fits[0].argmax()))) > 0.5:
            return "has red and blue swapped, as OpenCV gives them. Pass RGB frames: frame[..., ::-1]", swap > 0.8
        return None, False


def _should_change(camera: Camera, rows: np.ndarray, travel: np.ndarray) -> bool:
    rates = camera.changes[rows]
    return bool(np.isfinite(rates).any() and np.percentile(rates[np.isfinite(rates)], 25) * travel > PLAIN_CHANGE)


def _dead(now: Appearance, then: Appearance, fit: float) -> tuple[str, bool] | None:
    brightness, usual = now.colour[0].max(), then.colour.max(1).min()
    if brightness < 0.25 * usual - 3 and (brightness < 6 or now.contrast[0] < 0.03):
        return "is black", True
    if then.smoothness.min() > 0.3 and now.smoothness[0] < then.smoothness.min() / 2 and fit < 0.3:
        return "shows noise", True
    if now.contrast[0] < min(0.02, then.contrast.min() / 5):
        return "shows one plain colour", bool(brightness > 250)
    return None


def _swap(now: Appearance, then: Appearance, nearest: int) -> float:
    """Up to 1: how plainly the frame's reds lie where the demonstrations' blues did."""
    ours, theirs = now.warmth[0], then.warmth[nearest]
    if min(ours.std(), theirs.std()) > 0.02:
        return float(-ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs))
    colour, usual = now.colour[0] / (now.colour[0].sum() + 1), then.colour[nearest] / (then.colour[nearest].sum() + 1)
    gap = np.abs(colour - usual).sum()
    return float(1 - np.abs(colour[::-1] - usual).sum() / gap) if gap > 0.4 else 0.0
