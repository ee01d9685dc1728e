"""Cosine search with FAISS: exact when the keys are few, and by a stored inverted file when they are many.

On macOS the same searches run in NumPy.
"""

import hashlib
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from importlib import import_module
from typing import Any, Self

import numpy as np
import safetensors.numpy

from ravla.buffer import numpy_search
from ravla.buffer.caches import Caches
from ravla.buffer.instructions import normalised
from ravla.buffer.records import read_summary, write_summary
from ravla.buffer.store import CACHES, INDEX
from ravla.buffer.stored import EpisodeRemovedError, StoredEpisode
from ravla.core.progress import track

APPROXIMATE_ABOVE = 50_000  # keys
AXES = 128  # a key is coded in this many bytes, one for each principal axis
PROBES = 16  # lists that are searched
SPARE = 15  # more hits than were asked for are ranked by their whole keys
MOST_HITS = 2048  # FAISS's limit on a GPU
KEYS_A_LIST = 64  # in the sample that the lists are fitted to
ROUNDS = 8  # of k-means
UNSAVED = 0.02  # the share of episodes that may be coded at each opening before the file is written again
REFIT = 2.0  # the growth at which the lists are fitted again
Hit = tuple[StoredEpisode, int, float]  # episode, segment and similarity
log = logging.getLogger(__name__)


def _load_faiss() -> Any:
    """FAISS, or None on macOS. There its OpenMP library and torch's crash a process that loads both."""
    return None if sys.platform == "darwin" else import_module("faiss")


class Index:
    """Row numbers count through the segments of `episodes` in order."""

    _faiss: Any

    def __init__(self, episodes: Sequence[StoredEpisode]) -> None:
        self.episodes, self._starts = episodes, np.cumsum([0, *(episode.segments for episode in episodes)])

    def search(self, key: np.ndarray, k: int) -> list[Hit]:
        """At most `k` segments, best first."""
        if not np.isfinite(key).all():
            raise ValueError("The search key is not finite.")
        similarities, rows = self._faiss.search(np.asarray(key, np.float32)[None], min(k, self._faiss.ntotal))
        found = rows[0] >= 0  # FAISS pads with -1, which would index the last row
        owners = np.searchsorted(self._starts, rows[0][found], "right") - 1
        episodes, segments = [self.episodes[owner] for owner in owners], rows[0][found] - self._starts[owners]
        return list(zip(episodes, segments.tolist(), similarities[0][found].tolist(), strict=True))


class ExactIndex(Index):
    def __init__(self, keys: dict[StoredEpisode, np.ndarray]) -> None:
        super().__init__(list(keys))
        rows = np.concatenate(list(keys.values()))
        if faiss := _load_faiss():
            self._faiss = faiss.IndexFlatIP(rows.shape[1])
            self._faiss.add(rows)
        else:
            self._faiss = numpy_search.Flat(rows)


@dataclass
class Coded:
    """An inverted file as plain arrays, since FAISS's own files are not safe to read from strangers."""

    axes: np.ndarray  # (key size, AXES)
    centroids: np.ndarray  # (lists, AXES)
    ranges: np.ndarray  # of the quantiser
    ids: np.ndarray  # uint64 (episodes,)
    counts: np.ndarray  # their numbers of segments
    codes: np.ndarray  # uint8 (segments, code size)

    @classmethod
    def fit(cls, keys: np.ndarray, lists: int) -> Self:
        """With no episodes yet."""
        centred = keys - keys.mean(0)
        axes = np.ascontiguousarray(np.linalg.eigh(centred.T @ centred)[1][:, -AXES:])
        if faiss := _load_faiss():
            index = faiss.index_factory(axes.shape[1], f"IVF{lists},SQ8")
            index.cp.niter, index.cp.min_points_per_centroid = ROUNDS, 1
            index.train(keys @ axes)
            fitted = index.quantizer.reconstruct_n(0, lists), faiss.vector_to_array(index.sq.trained)
        else:
            fitted = numpy_search.fit(keys @ axes, lists, ROUNDS)
        codes = np.empty((0, numpy_search.number_size(lists) + axes.shape[1]), np.uint8)
        return cls(axes, *fitted, np.empty(0, np.uint64), np.empty(0, int), codes)

    def empty_index(self) -> Any:
        if not (faiss := _load_faiss()):
            return numpy_search.InvertedFile(self.centroids, self.ranges, PROBES)
        index: Any = faiss.index_factory(self.axes.shape[1], f"IVF{len(self.centroids)},SQ8")
        index.quantizer.add(self.centroids)
        faiss.copy_array_to_vector(self.ranges, index.sq.trained)
        index.is_trained, index.nprobe = True, PROBES
        return index

    def is_sound(self) -> bool:
        """Whether FAISS, which trusts these sizes and list numbers, would stay within its memory."""
        numbers = self.codes[:, : self.codes.shape[1] - self.axes.shape[1]]
        known = (numbers @ 256 ** np.arange(numbers.shape[1])).max(initial=0) < len(self.centroids)
        return bool(known and len(self.ranges) == 2 * self.axes.shape[1] and self.counts.sum() == len(self.codes))

    def by_episode(self) -> dict[str, np.ndarray]:
        spans = zip(self.ids.tolist(), self.counts.tolist(), np.cumsum(self.counts).tolist(), strict=True)
        return {f"{number:016x}": self.codes[end - count : end] for number, count, end in spans}


class ApproximateIndex(Index):
    """Finds candidates by short codes, and ranks them by their whole keys, which stay on disk."""

    def __init__(self, episodes: Sequence[StoredEpisode], caches: Caches) -> None:
        self._caches, shelf = caches, caches.store.shelf
        name, lists = _file_name(episodes, caches), int(sum(episode.segments for episode in episodes) ** 0.5)
        coded = _read(read_summary(shelf, name))
        if coded is None or lists**2 > REFIT * len(coded.centroids) ** 2:
            log.info("Building a search index of %d episodes. It is kept for later.", len(episodes))
            chosen = np.random.default_rng(0).permutation(len(episodes))[: -(-KEYS_A_LIST * len(episodes) // lists)]
            sample = np.concatenate([keys for row in chosen if (keys := self._keys(episodes[row])) is not None])
            coded = Coded.fit(sample, min(lists, len(sample)))
        self._axes, self._faiss, codes = coded.axes, coded.empty_index(), coded.by_episode()
        new = [episode for episode in episodes if len(codes.get(episode.id, ())) != episode.segments]
        for episode in track(new, "Coding keys", len(new) if len(new) > 200 else 0):
            codes.pop(episode.id, None)
            if (keys := self._keys(episode)) is not None:
                codes[episode.id] = self._faiss.sa_encode(keys @ coded.axes)
        super().__init__([episode for episode in episodes if episode.id in codes])
        coded.ids = np.array([int(episode.id, 16) for episode in self.episodes], np.uint64)
        coded.counts, coded.codes = np.diff(self._starts), np.concatenate([codes[e.id] for e in self.episodes])
        if len(new) > UNSAVED * len(episodes):
            write_summary(shelf, name, safetensors.numpy.save(vars(coded)))
        self._faiss.add_sa_codes(coded.codes)
        if (faiss := _load_faiss()) and faiss.get_num_gpus():
            self._faiss = faiss.index_cpu_to_all_gpus(self._faiss)

    def search(self, key: np.ndarray, k: int) -> list[Hit]:
        hits = []
        for episode, segment, _ in super().search(key @ self._axes, min(k + SPARE, MOST_HITS)):
            if (keys := self._keys(episode, segment, segment + 1)) is not None:
                hits.append((episode, segment, float(keys[0] @ key)))
        return sorted(hits, key=lambda hit: -hit[2])[:k]

    def _keys(self, episode: StoredEpisode, start: int = 0, stop: int | None = None) -> np.ndarray | None:
        with suppress(EpisodeRemovedError):
            return self._caches.keys(episode, start, stop)
        return None


def _file_name(episodes: Sequence[StoredEpisode], caches: Caches) -> str:
    """One file for each task, and one for all tasks together."""
    tasks = {ascii(normalised(instruction)) for instruction in {episode.instruction for episode in episodes}}
    task = hashlib.sha256(tasks.pop().encode()).hexdigest()[:16] if len(tasks) == 1 else "all"
    return f"{CACHES}/{caches.encoder.key_cache}/{INDEX}{task}"


def _read(content: bytes | None) -> Coded | None:
    with suppress(safetensors.SafetensorError, KeyError, IndexError, ValueError):
        arrays = safetensors.numpy.load(content or b"")
        if (coded := Coded(*(arrays[field.name] for field in fields(Coded)))).is_sound():
            return coded
    return None
