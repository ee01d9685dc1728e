"""LeRobot data sets, v2.0, v2.1 and v3.0, read without LeRobot."""

import re
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ravla.data.frames import Cursor, LazyFrames, decode_image
from ravla.data.hub import Snapshot
from ravla.data.lerobot_meta import Metadata, Record, visible
from ravla.data.options import has_words
from ravla.data.parquet import Rows
from ravla.data.source import Entry, Source, reading, short_names, spans
from ravla.data.video import video_frames
from ravla.episode import Frames
from ravla.errors import DataError

_DATA_FILES = "data/*/*.parquet"
_BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")


class LeRobot(Source):
    """Rows are in Parquet files and frames in videos or in the rows; v3.0 puts several episodes in a file."""

    def __init__(self, path: Path, hub: Snapshot | None = None) -> None:
        with reading(f"The metadata in {path / 'meta'}"):
            self._meta = meta = Metadata(path)
        super().__init__(path, f"LeRobot {meta.version}", fps=meta.fps)
        self._hub = hub
        self._exists = cache(lambda file: (hub is not None and file in hub.files) or file.is_file())
        self._last_rows: tuple[Entry, Rows] | None = None
        if meta.fps is None:
            self.problems.append(f"fps in meta/info.json is {meta.info.get('fps')!r}; expected a positive number.")
        if has_words(robot := meta.info.get("robot_type")):
            self.robot = str(robot).strip()
        if isinstance(total := meta.info.get("total_episodes"), int) and total != len(meta.records):
            self.problems.append(f"meta/info.json counts {total} episodes, but {len(meta.records)} are listed.")
        with reading(f"The metadata in {path / 'meta'}"):
            self._read_features(meta.info["features"])
            self._list_entries()

    def _read_features(self, features: dict[str, Record]) -> None:
        cameras, self._videos = [], []
        for key, feature in features.items():
            kind = str(feature["dtype"])
            details = (feature.get("info") or {}) | (feature.get("video_info") or {})
            if kind not in ("video", "image"):
                if re.match("u?int|float|double|bool", kind) and key not in _BOOKKEEPING:
                    self.columns.append(key)
                    self.names[key] = _flatten(feature.get("names"))
            elif details.get("is_depth_map") or details.get("video.is_depth_map"):
                self.problems.append(f"{key} is a depth stream and is left out.")
            else:
                cameras.append(key)
                self._videos += [key] * (kind == "video")
        self.cameras = short_names(cameras, r"observation\.(images?\.)?")
        self.state = self.first_present(["observation.state"], ["state"])
        self.action = self.first_present(["action"], ["actions"])

    def _list_entries(self) -> None:
        """Keep what a partial download has, and say what it lacks."""
        absent, tasks = [], set(self._meta.tasks.values())
        for number, record in self._meta.records.items():
            if not self._exists(self._meta.file(number)) and not (self._meta.shared_files and number in self._places):
                absent.append(number)
                continue
            lacks = frozenset(key for key in self._videos if not self._exists(self._meta.file(number, key)))
            listed = self._meta.listed_tasks(number)
            entry = Entry(self.path, number, int(record["length"]), listed[0] if listed else "", lacks)
            self.entries.append(entry if len(listed) == 1 and listed[0] in tasks else self._settle_task(entry))
        if absent:
            count = f"{len(absent)} of the {len(self._meta.records)} listed episodes"
            self.problems.append(f"{count} have no data file and are left out: {spans(absent)}.")

    def _settle_task(self, entry: Entry) -> Entry:
        """The list of episodes leaves this one's task open, so ask its rows."""
        if not self._meta.tasks or not self._meta.file(entry.number).is_file():
            return entry
        try:
            with reading(entry.source):
                tasks = self._tasks_in_rows(entry)
        except DataError:
            return entry  # loading it reports the damage
        if len(tasks) > 1:
            self.problems.append(f"Episode {entry.number} changes task part-way; its first, {tasks[0]!r}, is used.")
        return replace(entry, instruction=tasks[0])

    def _tasks_in_rows(self, entry: Entry) -> list[str]:
        rows = self._rows(entry)
        indices = rows.numbers("task_index")[:, 0].tolist() if "task_index" in rows.columns else []
        return list(dict.fromkeys(self._meta.tasks.get(index, entry.instruction) for index in indices or [-1]))

    def instruction(self, entry: Entry) -> str:
        return self._tasks_in_rows(entry)[0]

    def column(self, entry: Entry, key: str) -> np.ndarray:
        return self._rows(entry).numbers(key)

    def timestamps(self, entry: Entry) -> np.ndarray | None:
        rows = self._rows(entry)
        return rows.numbers("timestamp") if "timestamp" in rows.columns else None

    def frames(self, entry: Entry, key: str) -> Frames:
        if key in self._videos:
            path = self._local(self._meta.file(entry.number, key))
            return video_frames(path, entry.length, *self._meta.window(entry.number, key))
        rows = self._rows(entry)
        cursor = Cursor(entry.length, lambda step: rows.cells(key, step))
        return LazyFrames(entry.length, lambda step: decode_image(self._image(cursor.take(step).as_py())))

    def _image(self, cell: Any) -> bytes:
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        return self._local(self._meta.inside(cell)).read_bytes() if isinstance(cell, str) else cell or b""

    def _rows(self, entry: Entry) -> Rows:
        """The episode's rows, checked against the metadata."""
        if self._last_rows and self._last_rows[0] is entry:
            return self._last_rows[1]
        path = self._local(self._meta.file(entry.number))
        if not self._meta.shared_files:
            rows = Rows.whole(path)
        elif found := (self._exists(path) and _episodes_in(path).get(entry.number)) or self._search(entry.number):
            rows = found
        else:
            raise ValueError(f"neither {path} nor any other data file has its rows")
        if rows.count != entry.length:
            raise ValueError(f"{rows.path} has {rows.count} rows for it; the metadata says {entry.length}")
        if "frame_index" in rows.columns and len(jumps := np.flatnonzero(np.diff(rows.numbers("frame_index").T) != 1)):
            raise ValueError(f"frame_index jumps after row {jumps[0]}; expected every row, in order")
        self._last_rows = entry, rows
        return rows

    def _local(self, path: Path) -> Path:
        if self._hub:
            self._hub.fetch(path)
        return path

    def _search(self, number: int) -> Rows | None:
        if self._hub and number not in self._places:
            for path in self._hub.files:
                if path.match(_DATA_FILES):
                    self._hub.fetch(path)
            del self._places
        return self._places.get(number)

    @cached_property
    def _places(self) -> dict[int, Rows]:
        """Where each episode's rows really are: converters have written the wrong file into the metadata."""
        places: dict[int, Rows] = {}
        for path in visible(self.path, _DATA_FILES):
            try:
                places = _episodes_in(path) | places
            except (OSError, ValueError):
                continue  # a stray file; or a damaged one, which the episodes that name it report
        return places


def _episodes_in(path: Path) -> dict[int, Rows]:
    """The longest unbroken run of rows that the file has for each episode."""
    whole = Rows.whole(path)
    if not len(numbers := whole.numbers("episode_index")[:, 0]):
        return {}
    firsts = np.flatnonzero(np.r_[True, numbers[1:] != numbers[:-1]])
    runs = sorted(zip(np.diff(firsts, append=len(numbers)).tolist(), firsts.tolist(), strict=True))
    return {int(numbers[first]): replace(whole, first=first, count=count) for count, first in runs}


def _flatten(names: Any) -> list[str]:
    """The names of a column's dimensions, which may be nested in lists and dicts."""
    if isinstance(names, dict):
        names = list(names.values())
    if isinstance(names, list):
        return [name for part in names for name in _flatten(part)]
    return [names] if isinstance(names, str) else []
