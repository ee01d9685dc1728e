"""LeRobot data sets, v2.0, v2.1 and v3.0, read without LeRobot."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ravla.core.errors import DataError
from ravla.data.frames import Cursor, LazyFrames, decode_image
from ravla.data.hub import Snapshot
from ravla.data.labels import Claims, wording
from ravla.data.lerobot_meta import Metadata, Record, visible
from ravla.data.lerobot_rows import EpisodeRows, choose_take, takes_in, whole_file
from ravla.data.names import flatten, from_modality, only_count
from ravla.data.options import ReadOptions, has_words
from ravla.data.reader import CutShortError, Entry, Reader, leaving_out, listing, read_json, reading, short_names, spans
from ravla.data.video import Clip, declared_frames
from ravla.robots.episode import Frames
from ravla.robots.spec import MAX_DIMENSIONS

_DATA_FILES = "data/*/*.parquet"
_BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_DEPTH_FLAGS = ("is_depth_map", "video.is_depth_map")
_SURVEYED = 100  # episodes with videos of their own, whose headers are read on opening
_SAME_RATE = 0.05


class LeRobot(Reader):
    """Rows are in Parquet files and frames in videos or in the rows; v3.0 puts several episodes in a file."""

    description = "a LeRobot folder (with meta/info.json) or hub id"
    marker = "meta/info.json"
    has_splits = False  # those that it stores are often wrong
    searched = "the features of meta/info.json whose dtype is video or image"

    def __init__(self, path: Path, options: ReadOptions, hub: Snapshot | None = None) -> None:
        super().__init__(path, options)
        self._hub = hub
        self._exists = cache(lambda file: (hub is not None and file in hub.files) or file.is_file())
        self._takes_in, self._whole_file = lru_cache(8)(takes_in), lru_cache(1)(whole_file)
        with reading(f"The metadata in {path / 'meta'}"):
            self._meta = meta = Metadata(path)
            self.format, self.fps, self.problems = f"LeRobot {meta.version}", meta.fps, meta.problems
            if has_words(robot := meta.info.get("robot_type")):
                self.robot = str(robot).strip()
            self._read_features(meta.info["features"])
            self._list_entries()
        if (modality := path / "meta/modality.json").is_file():
            with leaving_out(modality, self.problems):
                self._name_slices(read_json(modality), meta.info["features"])

    def _read_features(self, features: dict[str, Record]) -> None:
        cameras, self._videos = [], []
        for key, feature in features.items():
            kind = str(feature["dtype"]).strip().lower()
            details = (feature.get("info") or {}) | (feature.get("video_info") or {})
            if kind not in ("video", "image"):
                if self.leave_out_if_stream(key, _shape(feature)):
                    continue
                if re.match("u?int|float|double|bool", kind) and key not in _BOOKKEEPING:
                    self.columns.append(key)
                    self.names[key] = flatten(feature.get("names"))
            elif any(str(details.get(flag)).lower() in ("true", "1") for flag in _DEPTH_FLAGS):
                self.note_camera(f"{key} is a depth stream and is left out.")
            else:
                cameras.append(key)
                self._videos += [key] * (kind == "video")
        self.cameras = short_names(cameras, r"observation\.(images?\.)?")
        self.state = self.first_present(["observation.state"], ["state"])
        self.action = self.first_present(["action"], ["actions"])

    def _name_slices(self, modality: Record, features: dict[str, Record]) -> None:
        for key in self.columns:
            width = math.prod(_shape(features[key]))
            if width <= MAX_DIMENSIONS and (len(self.names[key]) != width or only_count(self.names[key])):
                self.names[key] = from_modality(modality, key, width) or self.names[key]

    def _list_entries(self) -> None:
        """Keep what a partial download has, and say what it lacks."""
        absent, meta = [], self._meta
        for number, record in meta.records.items():
            if not self._exists(meta.file(number)) and not (meta.shared_files and number in self._places):
                absent.append(number)
                continue
            lacks = frozenset(key for key in self._videos if not self._exists(meta.file(number, key)))
            self.entries.append(Entry(self.path, number, record["length"], lacks=lacks))
        if absent:
            count = f"{len(absent)} of the {len(meta.records)} listed episodes"
            self.problems.append(f"{count} have no data file and are left out: {spans(absent)}.")
        if not self.entries:
            self.problems += self._misplaced("data_path", [meta.file(absent[0])], ["parquet"])
        elif lost := [key for key in self._videos if all(key in entry.lacks for entry in self.entries)]:
            expected = [meta.file(self.entries[0].number, key) for key in lost]
            for message in self._misplaced("video_path", expected, ["mp4", "mkv", "avi", "mov"]):
                self.note_camera(message)

    def _misplaced(self, field: str, expected: list[Path], suffixes: list[str]) -> list[str]:
        """A message about files of the right type that are not where the metadata says, if there are any."""
        named = {self._meta.file(number, key) for number in self._meta.records for key in ["", *self._videos]}
        folders = {file.parent for file in named if self._exists(file)}  # of the other cameras
        files = (file for suffix in suffixes for file in visible(self.path, f"**/*.{suffix}"))
        others = (file for file in files if file.parent not in folders and not file.is_relative_to(self.path / "meta"))
        if not (found := list(islice(others, 4))):
            return []
        return [
            f"{field} in meta/info.json gives {listing(expected, self.path, 1)}, which is not there; the folder holds "
            f"{listing(found, self.path)}. Move the files, or correct {field}."
        ]

    def survey(self, entries: Sequence[Entry], cameras: Sequence[str]) -> None:
        self._note_unlisted()
        for entry in entries if self._meta.shared_files else entries[:_SURVEYED]:
            for key in cameras:
                with suppress(DataError), reading(entry.source):  # loading it reports the damage
                    if key in self._videos and self.is_local(entry) and self._declared(entry, key) > entry.length + 1:
                        self.frames(entry, key)

    def _declared(self, entry: Entry, key: str) -> int:
        if self._meta.shared_files:
            return self._meta.listed_frames(entry.number, key)
        return declared_frames(self._meta.file(entry.number, key))

    def _note_unlisted(self) -> None:
        """A recorder writes an episode's rows before it lists the episode."""
        meta = self._meta
        files, named = list(visible(self.path, _DATA_FILES)), {meta.file(number) for number in meta.records}
        for file in [file for file in files if file not in named or file == files[-1]] if meta.shared_files else ():
            with leaving_out(file, self.problems):
                if unlisted := self._takes_in(file).keys() - meta.records.keys():
                    self.note(f"{file} holds episodes that are not listed, and are left out: {spans(unlisted)}.")
        if not meta.shared_files and (stray := [file for file in files if file not in named]):
            self.note(f"meta/episodes.jsonl does not list {listing(stray, self.path)}, which is left out.")

    def is_local(self, entry: Entry) -> bool:
        files = (self._meta.file(entry.number, key) for key in ["", *self._videos])
        return self._hub is None or all(file.is_file() or file not in self._hub.files for file in files)

    def claims(self, entry: Entry, fetch: bool) -> Claims:
        listed, table = self._meta.listed_tasks(entry.number), self._meta.tasks
        if not (fetch or self._hub is None or self._meta.file(entry.number).is_file()):
            return {"metadata": listed}
        try:
            with reading(entry.source):
                column = self._take(entry).task_index
        except DataError:
            if fetch:
                raise
            column = None
        indices = [] if column is None else list(dict.fromkeys(column.tolist()))
        tasks, wordings = [], set(map(wording, listed))
        for index in indices:  # merged lists can give one index to several tasks
            tasks += [task for task in table.get(index, ()) if wording(task) in wordings] or table.get(index, [])
        if tasks:
            tasks += [f"task_index {index}" for index in indices if index not in table]
        return {"rows": tasks, "metadata": listed}

    def column(self, entry: Entry, key: str) -> np.ndarray:
        return self._take(entry).rows.numbers(key)

    def timestamps(self, entry: Entry) -> np.ndarray | None:
        rows = self._take(entry).rows
        return rows.numbers("timestamp") if "timestamp" in rows.columns else None

    def frames(self, entry: Entry, key: str) -> Frames:
        if key in self._videos:
            return self._video(entry, key)
        rows = self._take(entry).rows
        cursor = Cursor(entry.length, lambda step: rows.cells(key, step))
        return LazyFrames(entry.length, lambda step: decode_image(self._image(cursor.take(step).as_py())))

    def _video(self, entry: Entry, key: str) -> Frames:
        """One frame more than the steps is the view after the last action. More may be a discarded take's."""
        path, window = self._local(self._meta.file(entry.number, key)), self._meta.window(entry.number, key)
        clip = Clip(path, window.start, window.end)
        if window.shared_steps and (total := Clip(path).count) > window.shared_steps + 1:
            found, cause = f"{path} has {total} frames for {window.shared_steps} steps", "no episode's start is stored"
        elif clip.count > entry.length + 1:
            found, cause = f"{path} has {clip.count} frames for its {entry.length} steps", self._misaligned(entry, clip)
        else:
            return clip.frames(entry.length)
        if cause and self.options.extra_frames != "drop":
            raise DataError(
                f"Episode {entry.source} cannot be aligned: {found}, and {cause}. If the extra frames are all at the "
                "end, add data.extra_frames=drop; otherwise leave it out with --episodes."
            )
        self.note(f"Episode {entry.number}: {found}. The extra frames at the end are left out.")
        return clip.frames(entry.length)

    def _misaligned(self, entry: Entry, clip: Clip) -> str:
        """Why the first frames of a clip that is too long may not be the episode's; empty if nothing says so."""
        times, steps = self.timestamps(entry), self._take(entry).frame_index
        if times is None or self.fps is None:
            return "no timestamps say which belong to its rows"
        if abs(clip.period * self.fps - 1) > _SAME_RATE:
            return f"it runs at {1 / clip.period:.3g} frames a second, not at {self.fps:g}"
        if (steps is not None and steps[0]) or np.abs(times.ravel() * self.fps - np.arange(entry.length)).max() > 0.5:
            return "its rows' times are not those of the first frames"
        if sum(take.rows.count for take in self._takes(entry)) > entry.length:
            return "it has the rows of another take too"
        if abs(clip.count - max(round(clip.count / entry.length), 2) * entry.length) <= 1:
            return "that is what a faster camera gives"
        return ""

    def _image(self, cell: Any) -> bytes:
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        return self._local(self._meta.inside(cell)).read_bytes() if isinstance(cell, str) else cell or b""

    def _take(self, entry: Entry) -> EpisodeRows:
        """The episode's rows, checked against the metadata."""
        take = choose_take(takes := self._takes(entry), entry.length)
        if others := sum(other.rows.count for other in takes) - entry.length:
            self.note(
                f"Episode {entry.number}: {take.rows.path} has {others} rows of another take, which are left out."
            )
        return take

    def _takes(self, entry: Entry) -> list[EpisodeRows]:
        number, path = entry.number, self._local(self._meta.file(entry.number))
        if not self._meta.shared_files:
            return [self._whole_file(path)]
        if self._exists(path) and number in self._takes_in(path):
            return self._takes_in(path)[number]
        if self._hub and number not in self._places:
            for file in self._hub.files:
                if file.match(_DATA_FILES):
                    self._hub.fetch(file)
            del self._places
        if number not in self._places:
            raise CutShortError(f"neither {path} nor any other data file has its rows")
        return self._takes_in(self._places[number])[number]

    def _local(self, path: Path) -> Path:
        if self._hub:
            self._hub.fetch(path)
        return path

    @cached_property
    def _places(self) -> dict[int, Path]:
        """Where each episode's rows really are: converters have written the wrong file into the metadata."""
        places: dict[int, Path] = {}
        for path in visible(self.path, _DATA_FILES):
            with suppress(OSError, ValueError):  # a stray file; or a damaged one, which its episodes report
                places = dict.fromkeys(takes_in(path), path) | places
        return places


def _shape(feature: Record) -> list[int]:
    """Empty if it is not declared as numbers; the rows' own shape is what counts."""
    with suppress(TypeError, ValueError, OverflowError):
        return [int(size) for size in feature.get("shape") or ()]
    return []
