"""Diffusion Policy's replay buffers: a zarr group, as a folder or a zip, with all episodes end to end."""

from pathlib import Path

import numpy as np

from ravla.core.errors import ConfigError, DataError
from ravla.core.files import suggest
from ravla.data.frames import array_frames, holds_images
from ravla.data.names import from_attributes
from ravla.data.options import ReadOptions
from ravla.data.reader import Entry, Reader, by_number, check_width, reading
from ravla.data.video import timed_frames
from ravla.data.zarr_arrays import ENDS, arrays_below, continues_fill, gaps, open_group, read
from ravla.robots.episode import MAX_STEPS, Frames

MAX_EPISODES = 1_000_000
_PERIODS = (1e-4, 1.0)  # outside these, timestamps count something other than seconds
_TIMED = 9  # episodes that the rate is taken from


class ReplayBuffer(Reader):
    """A real robot's recording keeps its frames in videos/<episode>/<camera>.mp4 beside the group."""

    description = "a Diffusion Policy zarr folder or zip"
    marker = ENDS
    suffix = ".zarr.zip"
    format = "Diffusion Policy zarr"
    searched = "the arrays below data/, or in videos/ beside it"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._empty_chunks = options.empty_chunks or ()
        self._videos = path.parent / ("videos" if (path.parent / "videos").is_dir() else "video")
        with reading(path):
            self._group, self._stored = open_group(path)
            self._arrays = arrays_below(self._group["data"], path)
            for key, array in self._arrays.items():
                if holds_images(array.shape):
                    self.cameras[key] = key
                elif self.leave_out_if_stream(key, array.shape[1:]):
                    continue
                elif array.ndim in (1, 2, 3) and array.dtype.kind in "biuf" and key != "timestamp":
                    self.columns.append(key)
                    self.names[key] = from_attributes(array.attrs)
            self._list_entries()
        for key in self._empty_chunks:
            if key not in self._arrays:
                advice = suggest(key, list(self._arrays))
                raise ConfigError(f"data.empty_chunks names {key!r}, which is not an array of {path}. {advice}")
        self._find_rate()
        self.action = self.first_present(["action"])
        self.state = self.first_present(["agent_pos"], ["robot_eef_pose"], ["state"])
        if self.first_present(["state", "keypoint", "n_contacts"]):
            self.state = ["state:0:2"]  # Push-T: the rest is the block's pose, which a policy must see for itself

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return super().recognises(path) or (path.is_file() and path.suffix.lower() == ".zip")

    def _find_rate(self) -> None:
        timed = [entry for entry in self.entries if 1 < entry.length <= MAX_STEPS][:_TIMED]
        if not (periods := [period for entry in timed for period in self.periods(entry)]):
            return
        if _PERIODS[0] < (period := float(np.median(periods))) < _PERIODS[1]:
            self.fps = round(1 / period, 2)
        else:
            self.problems.append(f"Its timestamps are {period:.3g} apart, which is not taken for seconds.")
            del self._arrays["timestamp"]

    def _list_entries(self) -> None:
        array = self._group[ENDS]
        if array.ndim != 1 or array.shape[0] > MAX_EPISODES:
            raise ValueError(f"{ENDS} has shape {array.shape}; expected a list of at most {MAX_EPISODES} numbers")
        rows = slice(0, array.shape[0])
        self._edges = [0, *map(int, np.trim_zeros(read(array, rows), "b"))]
        for chunk, span, _ in gaps(array, rows, self._stored):
            if span.start < max(len(self._edges) - 1, 1):
                raise ValueError(f"the chunk {chunk} is missing")
        if len(self._edges) <= array.shape[0]:
            self.problems.append(f"{ENDS} ends in 0, or lacks its last chunk. Those episodes are left out.")
        if min(lengths := np.diff(self._edges).tolist(), default=0) < 0:
            raise ValueError(f"{ENDS} goes down; expected the running total of the episodes' steps")
        if longer := [key for key, array in self._arrays.items() if array.ndim and array.shape[0] > self._edges[-1]]:
            self.problems.append(f"The rows of {', '.join(longer)} after the last episode's end are left out.")
        names = () if self.cameras else {video.stem for video in self._videos.glob("*/*.mp4")}
        videos = {f"camera_{name}": name for name in sorted(names, key=by_number)}
        self.cameras |= videos
        for number, length in enumerate(lengths):
            lacks = frozenset(key for key in videos.values() if not self._video(number, key).is_file())
            self.entries.append(Entry(self.path, number, length, lacks=lacks))

    def _video(self, number: int, key: str) -> Path:
        return self._videos / str(number) / f"{key}.mp4"

    def column(self, entry: Entry, key: str) -> np.ndarray:
        check_width(key, self._arrays[key].shape[1:])
        self._check_stored(entry, key)
        return read(self._arrays[key], self._rows(entry))

    def timestamps(self, entry: Entry) -> np.ndarray | None:
        return self.column(entry, "timestamp") if "timestamp" in self._arrays else None

    def frames(self, entry: Entry, key: str) -> Frames:
        if key not in self._arrays:
            if (times := self.timestamps(entry)) is None:
                raise ValueError("it has no timestamps in seconds, which are needed to match its steps to its videos")
            return timed_frames(self._video(entry.number, key), times.ravel() - times.flat[0])
        array = self._arrays[key]
        frames = array_frames(array, lambda part: read(array, part), self._rows(entry).start, entry.length)
        self._check_stored(entry, key)
        return frames

    def _rows(self, entry: Entry) -> slice:
        return slice(*self._edges[entry.number : entry.number + 2])

    def _check_stored(self, entry: Entry, key: str) -> None:
        """zarr writes no file for a chunk of zeros, and reads a chunk that was lost as zeros too."""
        array, rows = self._arrays[key], self._rows(entry)
        for gap in gaps(array, rows, self._stored):
            if key in self._empty_chunks:
                continue
            if key in self.cameras or not continues_fill(array, rows, gap, self._stored):
                effect = "blank frames" if key in self.cameras else f"a jump to {array.fill_value or 0:g}"
                raise DataError(
                    f"Episode {entry.source} cannot be read: the chunk {gap[0]} is missing, which would give {effect}. "
                    f"If it was lost, copy it again. If zarr left it out as empty, add data.empty_chunks={key}."
                )
