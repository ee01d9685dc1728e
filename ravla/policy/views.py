"""What each camera showed in a task's demonstrations, as thumbnails to judge live frames by."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ravla.buffer.stored import EpisodeRemovedError, StoredEpisode
from ravla.robots.statistics import Statistics

SIDE = 16  # of a thumbnail
EPISODES, FRAMES = 6, 96  # at most, and of each of them
NEARBY = 8  # frames of each demonstration that a live one is compared with: those where the arm was nearest
STRONG = 0.15  # of the brightness: more contrast counts no more, so that one bright object does not outvote the scene
CHANGE_S = 0.3  # over which a picture's change is measured
_stills: WeakKeyDictionary[StoredEpisode, tuple[range, np.ndarray]] = WeakKeyDictionary()


def thumbnails(frames: np.ndarray) -> np.ndarray:
    """uint8 (cameras, size, size, 3) as float32 (cameras, SIDE, SIDE, 3)."""
    if (size := frames.shape[1]) % SIDE:
        picked = np.linspace(0, size - 1, size + -size % SIDE).round().astype(int)
        frames, size = frames[:, picked][:, :, picked], len(picked)
    rows = frames.reshape(-1, size // SIDE, 3 * size).sum(1, np.uint16).astype(np.float32)
    return (rows.reshape(-1, 3 * size // SIDE) @ _mean(size // SIDE)).round().reshape(-1, SIDE, SIDE, 3)


@cache
def _mean(cell: int) -> np.ndarray:
    return np.tile(np.eye(3, dtype=np.float32), (cell, 1)) / cell**2


class Appearance(NamedTuple):
    """Of some thumbnails of one camera."""

    pattern: np.ndarray  # where it is light and dark, whatever the light's strength, colour and slope
    hues: np.ndarray  # (3, cells): the logs of red / green, green / blue and blue / red, each sorted
    colour: np.ndarray  # the mean red, green and blue
    contrast: np.ndarray  # as a share of the brightness
    grainy: np.ndarray  # whether every cell differs, and from its neighbour as much as from any other

    def take(self, rows: np.ndarray) -> "Appearance":
        return Appearance(*(part[rows] for part in self))


class Camera:
    def __init__(self, demos: np.ndarray, changes: np.ndarray) -> None:
        """`demos` is (frames, SIDE, SIDE, 3), and `changes` how fast each changed as the arm moved."""
        lit = demos.max((0, 3)) > 2
        inside = np.outer(_unpadded(lit.any(1)), _unpadded(lit.any(0)))
        self._cells, self._pairs = np.flatnonzero(inside), np.flatnonzero(inside[:, :-1] & inside[:, 1:])
        plane = np.stack([np.ones(len(self._cells)), *np.divmod(self._cells, SIDE)], 1)
        self._plane = np.linalg.qr(plane)[0].astype(np.float32)
        self.demos, self.changes = self.describe(demos), changes

    def describe(self, thumbnails: np.ndarray) -> Appearance:
        count = len(thumbnails)
        cells = thumbnails.reshape(count, -1, 3)[:, self._cells].transpose(0, 2, 1)
        colour = cells.mean(2)
        relative = cells / (colour[..., None] + 8)
        detail = relative - relative @ self._plane @ self._plane.T
        grey = np.square(cells.sum(1) - colour.sum(1, keepdims=True))
        steps = np.square(np.diff(thumbnails.sum(3), axis=2).reshape(count, -1)[:, self._pairs]).mean(1)
        grainy = (steps > 1.3 * grey.mean(1)) & (np.square(grey).mean(1) < 4.5 * np.square(grey.mean(1)))
        background = np.sort(detail)[..., len(self._cells) // 2, None]
        pattern = (detail - background).clip(-STRONG, STRONG).reshape(count, -1) / STRONG / 10
        logs = np.log(cells + 0.25 * colour[..., None] + 1)
        hues = np.sort(logs - logs[:, [1, 2, 0]])
        return Appearance(pattern, hues, colour, relative.std(2).max(1), grainy)


def _unpadded(lit: np.ndarray) -> np.ndarray:
    """The rows or columns that lie clear of the bars which pad a frame."""
    inside = lit & np.roll(lit, 1) & np.roll(lit, -1)
    return inside if inside.sum() >= 4 else np.ones_like(lit)


class Views:
    def __init__(self, episodes: Sequence[StoredEpisode], stats: Statistics) -> None:
        self._spec, self._stats = episodes[0].spec, stats
        states, pictures, changes = [], [], []
        for episode in episodes[:: -(-len(episodes) // EPISODES)]:
            with suppress(EpisodeRemovedError):
                steps, stills = _stills[episode] = _stills.get(episode) or _read(episode)
                ahead = np.arange(len(steps)) + max(1, round(CHANGE_S * self._spec.fps / steps.step))
                later, placed = ahead.clip(max=len(steps) - 1), episode.states[steps]
                unlit = stills - stills.mean((2, 3), keepdims=True)  # a light that changes is not the arm's doing
                changes.append((np.abs(unlit[later] - unlit).max((2, 3, 4)), self.distance(placed[later], placed)))
                states.append(placed)
                pictures.append(stills)
        if not states:
            raise EpisodeRemovedError("The task's demonstrations have been removed.")
        self._states, self._starts = np.concatenate(states), np.cumsum([0, *map(len, states)])
        change, travel = (np.concatenate(part) for part in zip(*changes, strict=True))
        self.pace = float(travel.mean()) / CHANGE_S  # the arm's, in its spreads a second
        rates = np.where(travel[:, None] > travel.mean() / 4, change / (travel[:, None] + 1e-9), np.inf)
        by_camera = np.concatenate(pictures).swapaxes(0, 1)
        # Whether two cameras ever showed the same picture.
        self.alike = np.array([[np.abs(a - b).max((1, 2, 3)).min() < 8 for a in by_camera] for b in by_camera])
        self.cameras = [Camera(stills, rates[:, i]) for i, stills in enumerate(by_camera)]

    def distance(self, states: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Of the arm, in units of its spread."""
        gaps = self._spec.state_space.difference(states, others) / self._stats.state_scale
        return np.linalg.norm(gaps[..., self._spec.arm], axis=-1)

    def least_change(self, camera: Camera, state: np.ndarray, before: np.ndarray) -> float:
        """The grey levels by which a move from `before` to `state` changed most of the camera's frames near there."""
        rates = np.sort(camera.changes[self.nearby(state).ravel()])
        rates = rates[np.isfinite(rates)]
        return float(rates[len(rates) // 4] * self.distance(state, before)) if len(rates) else 0.0

    def nearby(self, state: np.ndarray) -> np.ndarray:
        """(demonstrations, NEARBY): the numbers of the frames that were taken nearest to `state`, nearest first."""
        distances, spans = self.distance(self._states, state), pairwise(self._starts)
        return np.stack([start + np.resize(distances[start:stop].argsort(), NEARBY) for start, stop in spans])


def _read(episode: StoredEpisode) -> tuple[range, np.ndarray]:
    every = -(-episode.segments // FRAMES)
    steps = range(0, len(episode), every * episode.spec.stride)
    return steps, np.stack([thumbnails(frames) for frames in episode.frames(every=every)])
