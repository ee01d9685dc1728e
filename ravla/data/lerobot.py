"""LeRobot data sets, v2.0, v2.1 and v3.0, read without LeRobot."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ravla.data.frames import Cursor, LazyFrames, decode_image
from ravla.data.options import is_rate
from ravla.data.parquet import Rows, open_parquet
from ravla.data.source import Entry, Source, by_number, read_json, read_text, reading, short_names, spans
from ravla.data.video import video_frames
from ravla.episode import Frames
from ravla.errors import DataError

VERSIONS = ("v2.0", "v2.1", "v3.0")
BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
Record = dict[str, Any]


class LeRobot(Source):
    """Rows are in Parquet files and frames in videos or in the rows; v3.0 puts several episodes in a file."""

    def __init__(self, path: Path) -> None:
        self._info = info = read_json(path / "meta/info.json")
        if (version := info.get("codebase_version")) not in VERSIONS:
            raise DataError(
                f"{path} has the LeRobot version {version!r}; expected one of {', '.join(VERSIONS)}. "
                "Convert it with LeRobot's own scripts."
            )
        super().__init__(path, f"LeRobot {version}")
        self._shared_files = version == "v3.0"
        self._present: dict[Path, bool] = {}
        self._last_rows: tuple[Entry, Rows] | None = None
        self.fps = float(info["fps"]) if is_rate(info.get("fps")) else None
        self.robot = info["robot_type"].strip() or None if isinstance(info.get("robot_type"), str) else None
        with reading(path / "meta/info.json"):
            self._read_features(info["features"])
        with reading(f"The metadata in {path / 'meta'}"):
            self._tasks = self._read_tasks()
            self._records = self._read_records()
            self._list_entries()

    def _read_features(self, features: dict[str, Record]) -> None:
        cameras, self._videos = [], []
        for key, feature in features.items():
            kind = str(feature["dtype"])
            details = (feature.get("info") or {}) | (feature.get("video_info") or {})
            if kind not in ("video", "image"):
                if re.match("u?int|float|double|bool", kind) and key not in BOOKKEEPING:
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

    def _read_tasks(self) -> dict[int, str]:
        records = self._read_table("tasks.parquet") or self._read_lines("tasks.jsonl")
        return {int(task["task_index"]): _text(task.get("task", task.get("__index_level_0__"))) for task in records}

    def _read_records(self) -> dict[int, Record]:
        """What the metadata says of each episode, by number."""
        records: dict[int, Record] = {}
        for record in self._read_table("episodes/*/*.parquet") or self._read_lines("episodes.jsonl"):
            if records.setdefault(number := int(record["episode_index"]), record) != record:
                raise ValueError(f"it describes episode {number} twice, differently")
        if not records:
            raise ValueError(f"no episodes are listed in {'episodes/' if self._shared_files else 'episodes.jsonl'}")
        if isinstance(total := self._info.get("total_episodes"), int) and total != len(records):
            self.problems.append(f"meta/info.json counts {total} episodes, but {len(records)} are listed.")
        return dict(sorted(records.items()))

    def _read_table(self, pattern: str) -> list[Record]:
        records = []
        for path in _visible(self.path / "meta", pattern) if self._shared_files else ():
            with open_parquet(path) as file:
                wanted = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
                records += file.read(wanted, use_threads=False).to_pylist()
        return records

    def _read_lines(self, name: str) -> list[Record]:
        if not (path := self.path / "meta" / name).is_file():
            return []
        with reading(path):
            lines = read_text(path).split("\n")
        records = []
        for number, line in enumerate(lines, 1):
            if line.strip():
                with reading(f"Line {number} of {path}"):
                    records.append(json.loads(line))
        return records

    def _list_entries(self) -> None:
        """Keep what a partial download has, and say what it lacks."""
        absent, tasks = [], set(self._tasks.values())
        for number, record in self._records.items():
            if not self._exists(self._file(number)) and not (self._shared_files and number in self._places):
                absent.append(number)
                continue
            lacks = frozenset(key for key in self._videos if not self._exists(self._file(number, key)))
            listed = [_text(task) for task in np.atleast_1d(record.get("tasks") or []).tolist()]
            entry = Entry(self.path, number, int(record["length"]), listed[0] if listed else "", lacks)
            self.entries.append(entry if len(listed) == 1 and listed[0] in tasks else self._settle_task(entry))
        if absent:
            count = f"{len(absent)} of the {len(self._records)} listed episodes"
            self.problems.append(f"{count} have no data file and are left out: {spans(absent)}.")

    def _settle_task(self, entry: Entry) -> Entry:
        """The list of episodes leaves this one's task open, so ask its rows."""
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
        return list(dict.fromkeys(self._tasks.get(index, entry.instruction) for index in indices or [-1]))

    def instruction(self, entry: Entry) -> str:
        return self._tasks_in_rows(entry)[0]

    def column(self, entry: Entry, key: str) -> np.ndarray:
        return self._rows(entry).numbers(key)

    def frames(self, entry: Entry, key: str) -> Frames:
        if key in self._videos:
            return video_frames(self._file(entry.number, key), entry.length, *self._window(entry.number, key))
        rows = self._rows(entry)
        cursor = Cursor(entry.length, lambda step: rows.cells(key, step))
        return LazyFrames(entry.length, lambda step: decode_image(self._image(cursor.take(step).as_py())))

    def _image(self, cell: Any) -> bytes:
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        return self._inside(cell).read_bytes() if isinstance(cell, str) else cell or b""

    def _rows(self, entry: Entry) -> Rows:
        """The episode's rows, checked against the metadata."""
        if self._last_rows and self._last_rows[0] is entry:
            return self._last_rows[1]
        path = self._file(entry.number)
        if not self._shared_files:
            rows = Rows.whole(path)
        elif found := (self._exists(path) and _episodes_in(path).get(entry.number)) or self._places.get(entry.number):
            rows = found
        else:
            raise ValueError(f"neither {path} nor any other data file has its rows")
        if rows.count != entry.length:
            raise ValueError(f"{rows.path} has {rows.count} rows for it; the metadata says {entry.length}")
        if "frame_index" in rows.columns and len(jumps := np.flatnonzero(np.diff(rows.numbers("frame_index").T) != 1)):
            raise ValueError(f"frame_index jumps after row {jumps[0]}; expected every row, in order")
        self._last_rows = entry, rows
        return rows

    @cached_property
    def _places(self) -> dict[int, Rows]:
        """Where each episode's rows really are: converters have written the wrong file into the metadata."""
        places: dict[int, Rows] = {}
        for path in _visible(self.path, "data/*/*.parquet"):
            try:
                places = _episodes_in(path) | places
            except (OSError, ValueError):
                continue  # a stray file; or a damaged one, which the episodes that name it report
        return places

    def _window(self, number: int, key: str) -> tuple[float, float]:
        """The times in its video between which the episode's frames lie."""
        if not self._shared_files:
            return 0.0, np.inf
        if self.fps is None:
            raise ValueError("meta/info.json has no fps, which is needed to find an episode in a shared video")
        half, (start, end) = 0.5 / self.fps, self._times[key][number]
        starts = self._starts[self._file(number, key)]
        following = starts[i] if (i := bisect_right(starts, start)) < len(starts) else np.inf
        # Most writers' end is exclusive, but some give the last frame's time.
        return start - half, min(end + half, following - half)

    @cached_property
    def _times(self) -> dict[str, dict[int, tuple[float, float]]]:
        """Camera -> episode -> its start and end. Episodes without stored times follow each other in their file."""
        times: dict[str, dict[int, tuple[float, float]]] = defaultdict(dict)
        steps: dict[Path, int] = defaultdict(int)
        for key in self._videos:
            for number, record in self._records.items():
                path = self._file(number, key)
                start, end = (record.get(f"videos/{key}/{edge}_timestamp") for edge in ("from", "to"))
                start = steps[path] / (self.fps or 1) if start is None else float(start)
                times[key][number] = start, np.inf if end is None else float(end)
                steps[path] += int(record["length"])
        return times

    @cached_property
    def _starts(self) -> dict[Path, list[float]]:
        starts = defaultdict(list)
        for key, times in self._times.items():
            for number, (start, _) in times.items():
                starts[self._file(number, key)].append(start)
        return {path: sorted(seconds) for path, seconds in starts.items()}

    def _file(self, number: int, camera: str = "") -> Path:
        """The file that the metadata names for an episode's rows, or for one camera's video."""
        if self._shared_files:
            record, prefix = self._records[number], f"videos/{camera}" if camera else "data"
            chunk, file = (int(record.get(f"{prefix}/{part}_index") or 0) for part in ("chunk", "file"))
        else:
            chunk, file = number // int(self._info.get("chunks_size") or 1000), number
        numbers = {"episode_index": number, "chunk_index": chunk, "file_index": file}
        numbers |= {"episode_chunk": chunk, "episode_file": file}

        def fill(match: re.Match[str]) -> str:
            if match[1] not in (*numbers, "video_key"):
                raise ValueError(f"the path {template!r} has the unknown placeholder {match[0]}")
            return camera if match[1] == "video_key" else format(numbers[match[1]], match[2] or "")

        if not isinstance(template := self._info.get(field := "video_path" if camera else "data_path"), str):
            raise ValueError(f"{field} in info.json is {template!r}; expected a path")
        return self._inside(re.sub(r"\{(\w+)(?::(\d{0,2}d))?\}", fill, template))

    def _inside(self, name: str) -> Path:
        relative = Path(name.replace("\\", "/"))
        if relative.anchor or ".." in relative.parts:
            raise ValueError(f"it names {name!r}; expected a path inside the data set")
        return self.path / relative

    def _exists(self, path: Path) -> bool:
        if path not in self._present:
            self._present[path] = path.is_file()
        return self._present[path]


def _episodes_in(path: Path) -> dict[int, Rows]:
    """The longest unbroken run of rows that the file has for each episode."""
    whole = Rows.whole(path)
    if not len(numbers := whole.numbers("episode_index")[:, 0]):
        return {}
    firsts = np.flatnonzero(np.r_[True, numbers[1:] != numbers[:-1]])
    runs = sorted(zip(np.diff(firsts, append=len(numbers)).tolist(), firsts.tolist(), strict=True))
    return {int(numbers[first]): replace(whole, first=first, count=count) for count, first in runs}


def _visible(folder: Path, pattern: str) -> Iterator[Path]:
    return (path for path in sorted(folder.glob(pattern), key=by_number) if not path.name.startswith("."))


def _flatten(names: Any) -> list[str]:
    """The names of a column's dimensions, which may be nested in lists and dicts."""
    if isinstance(names, dict):
        names = list(names.values())
    if isinstance(names, list):
        return [name for part in names for name in _flatten(part)]
    return [names] if isinstance(names, str) else []


def _text(task: Any) -> str:
    return task if isinstance(task, str) else ""
