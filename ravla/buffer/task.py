"""The demonstrations of one task at one moment, ready to search."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ravla.buffer import search
from ravla.buffer.caches import Caches
from ravla.buffer.stored import EpisodeRemovedError, StoredEpisode
from ravla.core.progress import track
from ravla.robots.grasps import Grasps
from ravla.robots.limits import Limits
from ravla.robots.stalls import Stalls
from ravla.robots.statistics import Statistics

SAMPLE = 64  # episodes that stand for a task too large to read


@dataclass(frozen=True)
class Source:
    """A retrieved segment."""

    episode: str  # its episode's id
    frame: int  # the step at which it starts
    similarity: float  # the cosine between its key and the observation's


class Task:
    keys: Mapping[StoredEpisode, np.ndarray]
    sample: list[StoredEpisode]  # whose states and actions are in memory: all episodes, unless the task is large

    def __init__(self, episodes: Sequence[StoredEpisode], caches: Caches, trained: Statistics | None = None) -> None:
        """`trained` are a checkpoint's statistics of this robot."""
        large = sum(episode.segments for episode in episodes) > search.APPROXIMATE_ABOVE
        keys, read = {}, episodes[:: -(-len(episodes) // SAMPLE)] if large else episodes
        for episode in track(read, "Loading keys", len(read) if len(read) > SAMPLE else 0):
            with suppress(EpisodeRemovedError):
                episode.states, episode.actions  # noqa: B018  read now: they stay usable if the episode is removed
                keys[episode] = caches.keys(episode)
        if not keys:
            raise caches.store.empty_error()
        self._index = search.ApproximateIndex(episodes, caches) if large else search.ExactIndex(keys)
        self.episodes, self.sample = list(self._index.episodes), list(keys)
        self.keys = _KeysOnDisk(self.episodes, caches) if large else keys
        self.instruction, self.spec = self.episodes[0].instruction, self.episodes[0].spec
        self.caches, self.trained = caches, trained

    def search(self, key: np.ndarray, k: int) -> list[search.Hit]:
        """Episode, segment and similarity of the `k` nearest segments."""
        return self._index.search(key, k)

    @cached_property
    def stats(self) -> Statistics:
        return Statistics.fit(self.sample, self.spec)

    @cached_property
    def states(self) -> np.ndarray:
        """A few hundred of the demonstrated states, with the starts among them."""
        states = np.concatenate([episode.states for episode in self.sample])
        starts = [episode.states[0] for episode in self.sample[:SAMPLE]]
        return np.vstack([*starts, states[:: -(-len(states) // 256)]])

    @cached_property
    def limits(self) -> Limits:
        return Limits(self.sample, self.stats, self.spec, self.trained)

    @cached_property
    def grasps(self) -> Grasps:
        return Grasps(self.sample, self.stats, self.spec, self.trained)

    @cached_property
    def stalls(self) -> Stalls:
        return Stalls(self.sample, self.stats, self.spec)

    @cached_property
    def usual_distance(self) -> float:
        """The median cosine distance from a segment to the nearest one of another demonstration.

        With a single demonstration, to the segment a window later.
        """
        first, *others = (self.keys[episode] for episode in self.sample[:4])
        if others:
            nearest = (first[:: -(-len(first) // 256)] @ np.concatenate(others).T).max(1)
        else:
            spec = self.sample[0].spec
            nearest = (first * np.roll(first, min(spec.window // spec.stride, len(first) - 1), axis=0)).sum(1)
        return max(float(np.median(1 - nearest)), 1e-5)


class _KeysOnDisk(Mapping[StoredEpisode, np.ndarray]):
    def __init__(self, episodes: Sequence[StoredEpisode], caches: Caches) -> None:
        self._episodes, self._read = dict.fromkeys(episodes), lru_cache(SAMPLE)(caches.keys)

    def __getitem__(self, episode: StoredEpisode) -> np.ndarray:
        return self._read(episode)

    def __contains__(self, episode: object) -> bool:
        return episode in self._episodes

    def __iter__(self) -> Iterator[StoredEpisode]:
        return iter(self._episodes)

    def __len__(self) -> int:
        return len(self._episodes)
