"""Opening an HDF5 file, what its arrays hold, and whether they can be read."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ravla.core.errors import ConfigError
from ravla.data.reader import CutShortError, is_other_stream, require_content


class _Padded(io.FileIO):
    """A file that was cut short, followed by zeros up to its former size."""

    def __init__(self, path: Path, size: int) -> None:
        super().__init__(path)
        self._size = size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(self._size + offset) if whence == io.SEEK_END else super().seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        return len(view)


@contextmanager
def open_file(path: Path) -> Iterator[Any]:
    """Also a file that was cut short or never closed. Then `is_cut` is true, and its arrays need `check_within`."""
    with ExitStack() as stack:
        try:
            file = h5py.File(require_content(path), "r", locking=False)  # locks fail on many network file systems
        except OSError as error:
            if not (cut := re.search(r"truncated file.*stored_eof = ([0-9]+)|already open for write", str(error))):
                raise
            file = h5py.File(stack.enter_context(_Padded(path, int(cut[1] or path.stat().st_size))), "r")
        yield stack.enter_context(file)


def is_cut(file: Any) -> bool:
    return bool(file.driver == "fileobj")


def check_within(key: str, array: Any, size: int) -> None:
    """Raise unless all of an array is stored in the first `size` bytes of its file."""
    ends = []
    if array.chunks:
        array.id.chunk_iter(lambda chunk: ends.append(chunk.byte_offset + chunk.size))
    else:
        ends.append((array.id.get_offset() or 0) + array.id.get_storage_size())
    if max(ends, default=0) > size:
        raise CutShortError(f"the file is cut short before the end of {key}")


def holds_files(key: str, array: Any) -> bool:
    """Whether each row is an image file: padded bytes, or a byte string."""
    encoded = (array.ndim == 2 and array.dtype == np.uint8) or (array.ndim == 1 and array.dtype.kind in "OSV")
    if not encoded or re.search("image|rgb", key):
        return bool(encoded)
    with suppress(OSError, IndexError, TypeError, ValueError):
        pictorial = is_other_stream(key) or re.search("cam|colou?r", key)
        return bool(pictorial) and bytes(array[0]).startswith((b"\xff\xd8\xff", b"\x89PNG"))
    return False


def check_written(key: str, array: Any) -> None:
    """A recorder sizes its arrays first. What it never wrote has no storage, and reads as zeros."""
    if array.is_virtual or not array.size:
        return
    if array.chunks:
        needed = math.prod(-(-extent // size) for extent, size in zip(array.shape, array.chunks, strict=True))
        whole = array.id.get_num_chunks() >= needed
    else:
        whole = array.id.get_storage_size() > 0
    if not whole:
        raise CutShortError(f"some rows of {key} were never written")


def check_filters(key: str, array: Any) -> None:
    settings = array.id.get_create_plist()
    for code, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not _has_filter(code):
            raise ConfigError(
                f"{key} in {array.file.filename} is compressed with the HDF5 filter {name.decode() or code}, which is "
                "not installed. Install hdf5plugin: pip install hdf5plugin."
            )


@cache
def _has_filter(code: int) -> bool:
    if not h5py.h5z.filter_avail(code):
        with suppress(ImportError):
            import_module("hdf5plugin")  # registers its filters
    return bool(h5py.h5z.filter_avail(code))
