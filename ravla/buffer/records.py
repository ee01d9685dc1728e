"""The records of a cache file: one for each segment, all of one size, each ending in its checksum."""

from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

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


def _words(rows: np.ndarray) -> np.ndarray:
    return rows.view("<u8").reshape(len(rows), -1)


def _checksums(words: np.ndarray) -> np.ndarray:
    """One more than the sum of each record's other words: a CRC would cost as much as a training step."""
    return words[:, :-1].sum(1) + np.uint64(1)
