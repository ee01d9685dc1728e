"""What each camera showed in a task's demonstrations, as thumbnails to judge live frames by."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from PIL import Image

from ravla.buffer.stored import EpisodeRemovedError, StoredEpisode
from ravla.expert.motion import Motion

SIDE = 16  # of a thumbnail
EPISODES, FRAMES = 6, 96  # at most, and of each of them
NEARBY = 8  # frames of each demonstration that a live one is compared with: those where the arm was nearest
CHANGE_S = 0.3  # over which a picture's change is measured
_stills: WeakKeyDictionary[StoredEpisode, tuple[range, np.ndarray]] = WeakKeyDictionary()


def thumbnails(frames: np.ndarray) -> np.ndarray:
    """uint8 (cameras, size, size, 3) as float32 (cameras, SIDE, SIDE, 3)."""
    images = (Image.fromarray(frame).resize((SIDE, SIDE), Image.Resampling.BOX, reducing_gap=1) for frame in frames)
    return np.array(list(images), np.float32)


class Appearance(NamedTuple):
    """Of some thumbnails of one camera. But for `brightness`, the light's strength, colour and slope change nothing."""

    pattern: np.ndarray  # unit vectors, or zero for a blank frame
    warmth: np.ndarray  # (cells,): where there is more red than blue
    colour: np.ndarray  # the mean red, green and blue
    contrast: np.ndarray  # as a share of the brightness
    smoothness: np.ndarray  # the correlation of neighbouring cells


class Camera:
    def __init__(self, shown: np.ndarray, changes: np.ndarray) -> None:
        """`shown` is (frames, SIDE, SIDE, 3), and `changes` how fast each changed as the arm moved."""
        lit = shown.max((0, 3)) > 2
        inside = np.outer(lit.any(1), lit.any(0)) | ~lit.any()  # not the bars that pad a frame
        self._cells, self._pairs = np.flatnonzero(inside), np.flatnonzero(inside[:, :-1] & inside[:, 1:])
        plane = np.stack([np.ones(len(self._cells)), *np.divmod(self._cells, SIDE)], 1)
        self._plane = np.linalg.qr(plane)[0].astype(np.float32)
        self.shown, self.changes = self.describe(shown), changes

    def describe(self, thumbnails: np.ndarray) -> Appearance:
        count = len(thumbnails)
        cells = thumbnails.reshape(count, -1, 3)[:, self._cells].transpose(0, 2, 1)
        colour = cells.mean(2)
        relative = cells / (colour[..., None] + 8)
        detail = relative - relative @ self._plane @ self._plane.T
        size = np.linalg.norm(flat := detail.reshape(count, -1), axis=1)
        grey = thumbnails.sum(3)
        steps = np.square(np.diff(grey, axis=2).reshape(count, -1)[:, self._pairs]).mean(1)
        smoothness = 1 - steps / (2 * cells.sum(1).var(1) + 1e-6)
        pattern = flat / np.maximum(size, 0.1)[:, None]
        return Appearance(pattern, detail[:, 0] - detail[:, 2], colour, relative.std(2).max(1), smoothness)


class Views:
    def __init__(self, episodes: Sequence[StoredEpisode], motion: Motion) -> None:
        self._spec, self._motion = episodes[0].spec, motion
        states, shown, changes = [], [], []
        for episode in episodes[:: -(-len(episodes) // EPISODES)]:
            with suppress(EpisodeRemovedError):
                steps, stills = _stills[episode] = _stills.get(episode) or _read(episode)
                ahead = np.arange(len(steps)) + max(1, round(CHANGE_S * self._spec.fps / steps.step))
                later, placed = ahead.clip(max=len(steps) - 1), episode.states[steps]
                changes.append((np.abs(stills[later] - stills).max((2, 3, 4)), self.distance(placed[later], placed)))
                states.append(placed)
                shown.append(stills)
        if not states:
            raise EpisodeRemovedError("The task's demonstrations have been removed.")
        self._states, self._starts = np.concatenate(states), np.cumsum([0, *map(len, states)])
        change, travel = (np.concatenate(part) for part in zip(*changes, strict=True))
        self.pace = float(travel.mean()) / CHANGE_S  # the arm's, in its spreads a second
        rates = np.where(travel[:, None] > travel.mean() / 4, change / (travel[:, None] + 1e-9), np.inf)
        self.cameras = [Camera(stills, rates[:, i]) for i, stills in enumerate(np.concatenate(shown).swapaxes(0, 1))]

    def distance(self, states: np.ndarray, others: np.ndarray) -> np.ndarray:
        """In units of the state's spread."""
        return np.linalg.norm(self._spec.state_space.difference(states, others) / self._motion.state_scale, axis=-1)

    def nearby(self, state: np.ndarray) -> np.ndarray:
        """The numbers of the frames that were taken from about `state`."""
        distances, starts = self.distance(self._states, state), self._starts
        spans = zip(starts, starts[1:], strict=False)
        return np.concatenate([start + distances[start:stop].argsort()[:NEARBY] for start, stop in spans])


def _read(episode: StoredEpisode) -> tuple[range, np.ndarray]:
    every = -(-episode.segments // FRAMES)
    steps = range(0, len(episode), every * episode.spec.stride)
    return steps, np.stack([thumbnails(frames) for frames in episode.frames(every=every)])
