"""The records of a cache file: one for each segment, all of one size, each ending in its checksum.

And summaries: single files that spare a large buffer from reading every episode, and are also only caches.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

from ravla.buffer.shelf import Shelf
from ravla.core.errors import StoreError

WORD = 8  # bytes


def record_type(fields: list[tuple[str, str, tuple[int, ...]]]) -> np.dtype:
    return np.dtype([*fields, ("check", "<u8")], align=True)


def seal(record: np.dtype, columns: Mapping[str, Any]) -> bytes:
    rows = np.zeros(len(next(iter(columns.values()))), record)
    for name, values in columns.items():
        rows[name] = values
    rows["check"] = _checksums(_words(rows))
    return rows.tobytes()


def intact(rows: np.ndarray) -> bool:
    words = _words(rows)
    return np.array_equal(words[:, -1], _checksums(words))


def file_intact(file: BinaryIO, count: int) -> bool:
    """Whether `file` holds `count` sound records. This needs no model, since their size follows from the file's."""
    size, rest = divmod(file.seek(0, 2), count)
    if rest or not size or size % WORD:
        return False
    file.seek(0)
    return all(intact(np.frombuffer(file.read(size), np.uint8)[None]) for _ in range(count))


def write_summary(shelf: Shelf, name: str, content: bytes) -> None:
    """Readers write these, and must not fail on a buffer that is read-only or on a full disk."""
    with suppress(StoreError):
        shelf.write(name, [google_crc32c.value(content).to_bytes(4, "little"), content], durable=False)


def read_summary(shelf: Shelf, name: str) -> bytes | None:
    """None if it is missing or damaged."""
    with suppress(OSError), shelf.open(name) as file:
        checksum, content = int.from_bytes(file.read(4), "little"), file.read()
        if google_crc32c.value(content) == checksum:
            return content
    return None


def _words(rows: np.ndarray) -> np.ndarray:
    return rows.view("<u8").reshape(len(rows), -1)


def _checksums(words: np.ndarray) -> np.ndarray:
    """One more than the sum of each record's other words: a CRC would cost as much as a training step."""
    return words[:, :-1].sum(1) + np.uint64(1)
