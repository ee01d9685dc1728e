"""Whether a live observation is of the kind that was demonstrated."""

import logging
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from PIL import Image

from ravla.buffer.buffer import Task
from ravla.buffer.stored import EpisodeRemovedError
from ravla.errors import ObservationError
from ravla.expert.motion import Motion, far_outside

FAR_BETTER = 0.4  # an altered frame is reported if it leaves less than this share of the difference
SLIGHT = 2.0  # grey levels added to that remainder: a moved object alone can make a plain scene look mirrored
UNFAMILIAR = 4.0  # confidence is one half at this many times the usual distance between demonstrations
ALTERATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "turned by 180°": lambda frame: frame[::-1, ::-1],
    "turned by 90°": np.rot90,
    "turned by 270°": lambda frame: np.rot90(frame, 3),
    "flipped upside down": lambda frame: frame[::-1],
    "mirrored": lambda frame: frame[:, ::-1],
    "red and blue are swapped": lambda frame: frame[..., ::-1],
}
log = logging.getLogger(__name__)


def require_demonstrated(state: np.ndarray, task: Task, motion: Motion) -> None:
    """Refuse a state far outside what the checkpoint and the demonstrations know."""
    ranges = np.concatenate([motion.state_range, task.motion.state_range])
    known = np.stack([ranges.min(0), ranges.max(0)])
    inside = (known[0] <= state).all() and (state <= known[1]).all()  # the usual case, and quicker to tell
    if not inside and (i := far_outside(state[None], known)) is not None:
        raise ObservationError(
            f"{task.episodes[0].spec.state_name(i)} is {state[i]:.4g}, far outside the demonstrated "
            f"{known[0, i]:.4g} to {known[1, i]:.4g} (the live state spans {state.min():.4g} to {state.max():.4g}). "
            "Check its units and the order of its values."
        )


def familiarity(task: Task, key: np.ndarray) -> float:
    """0 to 1, from how far `key` is from its nearest segment, beside how far the demonstrations are from each other."""
    distance = max(0.0, 1 - task.search(key, 1)[0][2])
    return 1 / (1 + (distance / (UNFAMILIAR * task.usual_distance)) ** 2)


def warn_if_turned(frames: np.ndarray, task: Task) -> None:
    """Say so if a turned, colour-swapped or other camera's frame matches the demonstrations far better."""
    shown = []
    for episode in task.episodes[:3]:
        with suppress(EpisodeRemovedError):
            for segment in range(0, episode.segments, -(-episode.segments // 4)):
                shown.append([_thumbnail(frame) for frame in next(episode.frames(segment, segment + 1))])
    if not shown:
        return
    cameras, live = task.episodes[0].spec.cameras, [_thumbnail(frame) for frame in frames]
    for camera, frame, recorded in zip(cameras, live, np.swapaxes(shown, 0, 1), strict=True):
        others = {f"when {how}": alter(frame) for how, alter in ALTERATIONS.items()}
        others |= {f"when {name!r} takes its place": other for name, other in zip(cameras, live, strict=True)}
        gaps = {how: np.abs(recorded - other).mean((1, 2, 3)).min() for how, other in others.items()}
        best = min(gaps, key=gaps.__getitem__)
        if gaps[best] + SLIGHT < FAR_BETTER * gaps[f"when {camera!r} takes its place"]:
            log.warning("The camera %r matches the demonstrations far better %s. Check how it is read.", camera, best)


def _thumbnail(frame: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(frame).resize((16, 16), Image.Resampling.BOX), np.float32)
