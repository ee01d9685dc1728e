"""Diffusion Policy's replay buffers: a zarr group, as a folder or a zip, with all episodes end to end."""

import itertools
import math
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ravla.data.frames import array_frames, holds_images
from ravla.data.source import Entry, Source, by_number, check_chunks, check_width, reading, require_content
from ravla.data.video import timed_frames
from ravla.episode import Frames
from ravla.errors import ConfigError

ENDS = "meta/episode_ends"
MAX_EPISODES = 1_000_000


class ReplayBuffer(Source):
    """A real robot's recording keeps its frames in videos/<episode>/<camera>.mp4 beside the group."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "Diffusion Policy zarr")
        with reading(path):
            self._group, self._stored = _open_group(path)
            self._arrays = dict(sorted(self._group["data"].arrays()))
            for key, array in self._arrays.items():
                if holds_images(array.shape):
                    self.cameras[key] = key
                elif array.ndim in (1, 2, 3) and array.dtype.kind in "biuf" and key != "timestamp":
                    self.columns.append(key)
            self._list_entries()
            if "timestamp" in self._arrays and self.entries and self.entries[0].length > 1:
                period = float(np.median(np.diff(self.column(self.entries[0], "timestamp").ravel())))
                self.fps = round(1 / period, 2) if period > 0 else None
        self.action = self.first_present(["action"])
        self.state = self.first_present(["agent_pos"], ["robot_eef_pose"], ["state"])
        if self.first_present(["state", "keypoint", "n_contacts"]):
            self.state = ["state:0:2"]  # Push-T: the rest is the block's pose, which a policy must see for itself

    def _list_entries(self) -> None:
        array = self._group[ENDS]
        if array.ndim != 1 or array.shape[0] > MAX_EPISODES:
            raise ValueError(f"{ENDS} has shape {array.shape}; expected a list of at most {MAX_EPISODES} numbers")
        self._edges = [0, *map(int, self._read(array, slice(0, array.shape[0])))]
        if min(lengths := np.diff(self._edges).tolist(), default=0) < 0:
            raise ValueError(f"{ENDS} goes down; expected the running total of the episodes' steps")
        if longer := [key for key, array in self._arrays.items() if array.ndim and array.shape[0] > self._edges[-1]]:
            self.problems.append(f"The rows of {', '.join(longer)} after the last episode's end are left out.")
        names = () if self.cameras else {video.stem for video in self.path.parent.glob("videos/*/*.mp4")}
        videos = {f"camera_{name}": name for name in sorted(names, key=by_number)}
        self.cameras |= videos
        for number, length in enumerate(lengths):
            lacks = frozenset(key for key in videos.values() if not self._video(number, key).is_file())
            self.entries.append(Entry(self.path, number, length, lacks=lacks))

    def _video(self, number: int, key: str) -> Path:
        return self.path.parent / "videos" / str(number) / f"{key}.mp4"

    def column(self, entry: Entry, key: str) -> np.ndarray:
        check_width(key, self._arrays[key].shape[1:])
        return self._read(self._arrays[key], self._rows(entry))

    def timestamps(self, entry: Entry) -> np.ndarray | None:
        return self.column(entry, "timestamp") if "timestamp" in self._arrays else None

    def frames(self, entry: Entry, key: str) -> Frames:
        if key not in self._arrays:
            if self.fps is None:
                raise ValueError("it has no timestamp column, which is needed to match its steps to its videos")
            return timed_frames(self._video(entry.number, key), entry.length, self.fps)
        array, rows = self._arrays[key], self._rows(entry)
        frames = array_frames(array, lambda part: self._read(array, part), rows.start, entry.length)
        self._check_stored(array, rows)
        return frames

    def _rows(self, entry: Entry) -> slice:
        return slice(*self._edges[entry.number : entry.number + 2])

    def _read(self, array: Any, rows: slice) -> np.ndarray:
        if "pickle" in repr((array.filters, array.compressors)).lower():
            raise ValueError(f"{array.name} is pickled, and reading a pickle can run code")
        check_chunks(array)
        self._check_stored(array, rows)
        return array[rows]

    def _check_stored(self, array: Any, rows: slice) -> None:
        """zarr reads a missing chunk as zeros, which would hide an unfinished download."""
        if rows.stop > array.shape[0]:
            raise ValueError(f"{array.name} has {array.shape[0]} rows; expected at least {rows.stop}")
        sizes = array.shards or array.chunks
        grid = [range(math.ceil(extent / size)) for extent, size in zip(array.shape, sizes, strict=True)]
        grid[0] = range(rows.start // sizes[0], math.ceil(rows.stop / sizes[0]))
        for chunk in itertools.product(*grid):
            if not self._stored(name := f"{array.path}/{array.metadata.encode_chunk_key(chunk)}"):
                raise ValueError(f"the chunk {name} is missing")


def _open_group(path: Path) -> tuple[Any, Callable[[str], bool]]:
    """The group, and a test of whether its store has a file."""
    try:
        import zarr
    except ImportError as error:
        raise ConfigError(
            f"{path} is a zarr data set, which needs ravla's zarr extra: pip install '.[zarr]' in ravla's folder."
        ) from error
    with suppress(ImportError):  # some image caches use its JPEG 2000; zarr names the codec if it is missing
        from imagecodecs.numcodecs import register_codecs

        register_codecs(verbose=False)
    if path.is_dir():
        return zarr.open_group(path, mode="r"), lambda name: (path / name).is_file()
    with zipfile.ZipFile(require_content(path)) as archive:
        names = set(archive.namelist())
    roots = {name.partition(ENDS)[0] for name in names if f"{ENDS}/" in name and not name.startswith("__MACOSX")}
    if len(roots) != 1:
        raise ValueError(f"it holds {len(roots)} zarr groups with {ENDS}; expected one, so unpack it and choose")
    return zarr.open_group(zarr.storage.ZipStore(path, mode="r"), path=roots.pop(), mode="r"), names.__contains__
