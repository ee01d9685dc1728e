"""Features and keys of stored episodes, filed under a fingerprint of the models that made them.

A cache file is an array of equal records, one for each segment, so that training reads single segments at random.
A file that is missing or damaged is built again from the episode's frames.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import islice
from typing import Protocol

import numpy as np
import torch

from ravla.backbones import Features, Shape, join
from ravla.buffer.records import intact, record_type, seal
from ravla.buffer.store import CACHES, Store
from ravla.buffer.stored import StoredEpisode
from ravla.core.errors import StoreError

SPAN = 32  # segments whose features are in memory at once
RESIDENT_BYTES = 32 << 20  # of the features last used, on a CPU; the system caches the rest
RESIDENT_SHARE = 0.25  # of its free memory, on a GPU
log = logging.getLogger(__name__)


class FrameEncoder(Protocol):
    """What a store is handed to build its caches with."""

    device: torch.device

    @property
    def feature_cache(self) -> str:
        """A name that changes whenever the features would."""

    @property
    def key_cache(self) -> str: ...

    @property
    def batch(self) -> int:
        """How many segments to encode at once."""

    def encode(self, frames: np.ndarray, instruction: str) -> Features: ...

    def keys(self, features: Features) -> np.ndarray: ...


class Caches:
    def __init__(self, store: Store, encoder: FrameEncoder) -> None:
        self.store, self.encoder = store, encoder

    @cached_property
    def _blank(self) -> Features:
        spec = self.store.spec
        frames = np.zeros((1, len(spec.cameras), spec.image_size, spec.image_size, 3), np.uint8)
        return self.encoder.encode(frames, "size")

    @cached_property
    def shape(self) -> Shape:
        return Shape.of(self._blank)

    @cached_property
    def _feature_record(self) -> np.dtype:
        return record_type([("patches", "i1", self.shape[:3]), ("text", "i1", (self.shape.text,))])

    @cached_property
    def _key_record(self) -> np.dtype:
        return record_type([("key", "<f4", self.encoder.keys(self._blank).shape[1:])])

    @property
    def segment_bytes(self) -> int:
        return self._feature_record.itemsize + self._key_record.itemsize

    def has_features(self, episode: StoredEpisode) -> bool:
        return self.store.shelf.has(f"{CACHES}/{self.encoder.feature_cache}/{episode.id}")

    def features(self, episode: StoredEpisode, start: int, stop: int) -> Features:
        """The features of segments `start` to `stop`."""
        name, record = f"{CACHES}/{self.encoder.feature_cache}/{episode.id}", self._feature_record
        rows = self._read(name, record, start, stop)
        if rows is None:
            parts = ({"patches": part.patches.cpu(), "text": part.text.cpu()} for part in self._encode(episode))
            self.store.shelf.write(name, (seal(record, part) for part in parts), durable=False)
            rows = self._read(name, record, start, stop)
        if rows is None:
            raise StoreError(f"{self.store.shelf}/{name} does not read back as it was written. Check the disk.")
        return Features(torch.from_numpy(rows["patches"]), torch.from_numpy(rows["text"]))

    @cached_property
    def segment(self) -> Callable[[StoredEpisode, int], Features]:
        """One segment's features, on the models' device. The latest stay there, so they must not be changed."""
        device = self.encoder.device
        room = RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else RESIDENT_BYTES
        resident = lru_cache(int(room // max(self._feature_record.itemsize, 1 << 14)))
        return resident(lambda episode, segment: self.features(episode, segment, segment + 1).to(device))

    def gather(self, segments: Iterable[tuple[StoredEpisode, int]]) -> Features:
        return join([self.segment(episode, segment) for episode, segment in segments])

    def keys(self, episode: StoredEpisode, start: int = 0, stop: int | None = None) -> np.ndarray:
        """(segments, size) unit vectors."""
        name = f"{CACHES}/{self.encoder.key_cache}/{episode.id}"
        if (rows := self._read(name, self._key_record, start, episode.segments if stop is None else stop)) is not None:
            return rows["key"]
        keys = np.concatenate([self.encoder.keys(self.features(episode, *span)) for span in _spans(episode)])
        self.store.shelf.write(name, seal(self._key_record, {"key": keys}), durable=False)
        return keys[start:stop]

    def build(self, episode: StoredEpisode) -> None:
        """Read the episode's features and keys through, which builds whichever is missing or damaged."""
        for span in _spans(episode):
            self.features(episode, *span)
        self.keys(episode)

    def _encode(self, episode: StoredEpisode) -> Iterator[Features]:
        frames = episode.frames()
        while batch := list(islice(frames, self.encoder.batch)):
            yield self.encoder.encode(np.stack(batch), episode.instruction)

    def _read(self, name: str, record: np.dtype, start: int, stop: int) -> np.ndarray | None:
        rows = np.empty(stop - start, record)
        try:
            with self.store.shelf.open(name) as file:
                file.seek(start * record.itemsize)
                size = file.readinto(rows.view(np.uint8))  # type: ignore[attr-defined]
        except FileNotFoundError:
            return None
        if size == rows.nbytes and intact(rows):
            return rows
        log.warning("The cache %s/%s is damaged, and is being built again.", self.store.shelf, name)
        return None


def _spans(episode: StoredEpisode) -> list[tuple[int, int]]:
    return [(start, min(start + SPAN, episode.segments)) for start in range(0, episode.segments, SPAN)]
