"""Hiding from the policy the objects that a skill is not about.

The policy finds a demonstration's object in the present frame, and takes one block for another. What all
demonstrations of a skill have in common is its object and the background, so any other vivid colour is painted over.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

HUES = 64
VIVID, LIT = 165, 40  # the least saturation and brightness, of 255, at which a pixel has a hue
PRESENT = 4e-4  # the share of a demonstration's pixels from which a hue counts as present
FRINGE = 4  # a hue this many times rarer than the next one is compression's doing


def _hues(frame: np.ndarray) -> np.ndarray:
    """Each pixel's hue from 0, or `HUES` where it is dull."""
    hue, saturation, value = map(np.asarray, Image.fromarray(frame).convert("HSV").split())
    return np.where((saturation >= VIVID) & (value >= LIT), hue // (256 // HUES), HUES)


def _nearby(by_hue: np.ndarray) -> np.ndarray:
    return np.max([np.roll(by_hue, turn) for turn in (-1, 0, 1)], axis=0)


def _present(frames: np.ndarray) -> np.ndarray:
    hues = _hues(frames.reshape(-1, *frames.shape[-2:]))
    shares = np.bincount(hues.ravel(), minlength=HUES + 1)[:HUES] / hues.size
    return _nearby((shares > PRESENT) & (FRINGE * shares > _nearby(_nearby(shares))))


class Focus:
    def __init__(self, demonstrations: Sequence[np.ndarray]) -> None:
        """Each demonstration is uint8 (frames, cameras, size, size, 3)."""
        self.kept = np.append(np.all([_present(frames) for frames in demonstrations], axis=0), True)

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        """`frame`, with the other colours replaced by background from its mirror image.

        The policy would take a patch of one colour for an object.
        """
        hues = _hues(frame)
        other = np.pad(~self.kept[hues], 1)
        hidden = other[1:-1, 1:-1] | other[2:, 1:-1] | other[:-2, 1:-1] | other[1:-1, 2:] | other[1:-1, :-2]
        background, painted = (hues == HUES) & ~hidden, frame.copy()
        if background.any():
            mirrored = hidden & background[:, ::-1]
            painted[hidden] = np.median(frame[background][::64], axis=0)
            painted[mirrored] = frame[:, ::-1][mirrored]
        return painted
