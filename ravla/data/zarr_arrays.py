"""Opening a zarr group, and reading its arrays without taking a lost chunk for zeros."""

import itertools
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ravla.core.errors import ConfigError
from ravla.data.reader import CutShortError, check_chunks, require_content

ENDS = "meta/episode_ends"
Stored = Callable[[str], bool]  # whether the store has a file
Gap = tuple[str, slice, tuple[slice, ...]]  # the first chunk of a run that has no files, its rows, and its other axes


def open_group(path: Path) -> tuple[Any, Stored]:
    try:
        import zarr
    except ImportError as error:
        raise ConfigError(
            f"{path} is a zarr data set, which needs ravla's zarr extra: pip install '.[zarr]' in ravla's folder."
        ) from error
    for module in ("imagecodecs.numcodecs", "imagecodecs.zarr"):  # for zarr's formats 2 and 3
        with suppress(ImportError):
            import_module(module).register_codecs(verbose=False)
    if path.is_dir():
        return zarr.open_group(path, mode="r"), lambda name: (path / name).is_file()
    with zipfile.ZipFile(require_content(path)) as archive:
        names = set(archive.namelist())
    roots = {name.partition(ENDS)[0] for name in names if f"{ENDS}/" in name and not name.startswith("__MACOSX")}
    if len(roots) != 1:
        raise ValueError(f"it holds {len(roots)} zarr groups with {ENDS}; expected one, so unpack it and choose")
    return zarr.open_group(zarr.storage.ZipStore(path, mode="r"), path=roots.pop(), mode="r"), names.__contains__


def arrays_below(group: Any, path: Path) -> dict[str, Any]:
    """The arrays at any depth, by their keys."""
    try:
        return {key: member for key, member in sorted(group.members(max_depth=None)) if hasattr(member, "shape")}
    except (ValueError, KeyError) as error:
        if not (codec := re.search(r"codec (?:not available: )?'+([\w.-]+)'", str(error))):
            raise
        package = "imagecodecs" if codec[1].startswith("imagecodecs") else "the package that provides it"
        raise ConfigError(
            f"{path} is compressed with the codec {codec[1]}, which is not installed. "
            f"Install {package}{': pip install imagecodecs' * (package == 'imagecodecs')}."
        ) from error


def read(array: Any, rows: slice | tuple[slice, ...]) -> np.ndarray:
    if "pickle" in repr((array.filters, array.compressors)).lower():
        raise ValueError(f"{array.name} is pickled, and reading a pickle can run code")
    check_chunks(array)
    return array[rows]


def gaps(array: Any, rows: slice, stored: Stored) -> Iterator[Gap]:
    """The runs of chunks among `rows` that have no file. zarr reads them as the fill value."""
    if rows.stop > array.shape[0]:
        raise CutShortError(f"{array.name} has {array.shape[0]} rows; expected at least {rows.stop}")
    height, *sizes = array.shards or array.chunks
    grid = [range(math.ceil(extent / size)) for extent, size in zip(array.shape[1:], sizes, strict=True)]
    for across in itertools.product(*grid):
        chunks = range(rows.start // height, math.ceil(rows.stop / height))
        names = {chunk: f"{array.path}/{array.metadata.encode_chunk_key((chunk, *across))}" for chunk in chunks}
        for present, run in itertools.groupby(names.items(), lambda chunk: stored(chunk[1])):
            if not present:
                missing = dict(run)
                span = slice(min(missing) * height, min((max(missing) + 1) * height, array.shape[0]))
                others = tuple(slice(i * size, (i + 1) * size) for i, size in zip(across, sizes, strict=True))
                yield missing[min(missing)], span, others


def continues_fill(array: Any, rows: slice, gap: Gap, stored: Stored) -> bool:
    """Whether a gap is part of a longer run of the fill value, which zarr would have left unwritten.

    The stored rows next to it in the episode decide; if it covers the episode, those next to it in the array.
    """
    _, span, others = gap

    def is_stored(row: int) -> bool:
        return 0 <= row < array.shape[0] and all(gap[2] != others for gap in gaps(array, slice(row, row + 1), stored))

    beside = list(filter(is_stored, (span.start - 1, span.stop)))
    beside = [row for row in beside if rows.start <= row < rows.stop] or beside
    fill = array.fill_value or 0
    return bool(beside) and all((read(array, (slice(row, row + 1), *others)) == fill).all() for row in beside)
