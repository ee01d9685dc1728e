"""What a LeRobot data set's meta/ folder says: its tasks, its episodes, and where their rows and frames are."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ravla.core.errors import DataError
from ravla.data.options import is_rate
from ravla.data.parquet import open_parquet
from ravla.data.reader import by_number, leaving_out, listing, read_json, read_text, reading, spans

VERSIONS = ("v2.0", "v2.1", "v3.0")
Record = dict[str, Any]
_VALIDITY = ("valid", "invalid")  # GR00T lists these among an episode's tasks


class Window(NamedTuple):
    """The times in its video between which an episode's frames lie."""

    start: float = 0.0
    end: float = np.inf
    shared_steps: int = 0  # of all the video's episodes, if they are placed by their lengths alone


class Metadata:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.problems: list[str] = []
        self.info = read_json(path / "meta/info.json")
        self.version = self.info.get("codebase_version")
        self._check_format()
        self.shared_files = self.version == "v3.0"  # whether a file can hold several episodes
        self.fps = _rate(self.info.get("fps"))
        if self.fps is None:
            self.problems.append(f"fps in meta/info.json is {self.info.get('fps')!r}; expected a positive number.")
        self.tasks = self._read_tasks()
        self.records = self._read_records()
        if isinstance(total := self.info.get("total_episodes"), int) and total != len(self.records):
            self.problems.append(f"meta/info.json counts {total} episodes, but {len(self.records)} are listed.")
        self._windows: dict[str, dict[int, Window]] = {}
        self._video_folder = self._find_video_folder()

    def _check_format(self) -> None:
        storage = self.info.get("storage_format") or "lerobot"
        tables = [*visible(self.path, "*.lance"), *visible(self.path, "data/*.lance")]
        if not any(self.path.glob("data/*/*.parquet")) and (tables or storage != "lerobot"):
            found = "Lance" if tables or storage == "lance" else repr(storage)
            raise DataError(
                f"{self.path} is in LeRobot's {found} storage ({listing(tables, self.path) or 'by meta/info.json'}); "
                "expected Parquet files and videos. Give the data set that it was converted from, or convert it back."
            )
        if self.version not in VERSIONS:
            raise DataError(
                f"{self.path} has the LeRobot version {self.version!r}; expected one of {', '.join(VERSIONS)}. "
                "Convert it with LeRobot's own scripts."
            )

    def _find_video_folder(self) -> str | None:
        """The top folder of the videos, if it is called video where the template says videos, or the reverse."""
        named = str(self.info.get("video_path")).partition("/")[0]
        other = {"videos": "video", "video": "videos"}.get(named)
        if not other or not (self.path / other).is_dir() or any((self.path / named).rglob("*.mp4")):
            return None
        self.problems.append(f"meta/info.json puts the videos in {named}/, but they are read from {other}/.")
        return other

    def listed_tasks(self, number: int) -> list[str]:
        tasks = [_text(task) for task in np.atleast_1d(self.records[number].get("tasks") or []).tolist()]
        return [task for task in tasks if task not in _VALIDITY]

    def _read_tasks(self) -> dict[int, list[str]]:
        tasks: dict[int, list[str]] = {}
        for record in self._read_table("tasks.parquet") or self._read_lines("tasks.jsonl"):
            texts = tasks.setdefault(_whole(record, "task_index"), [])
            if (text := _text(record.get("task", record.get("__index_level_0__")))) not in texts:
                texts.append(text)
        if shared := [index for index, texts in tasks.items() if len(texts) > 1]:
            self.problems.append(f"The list of tasks gives several tasks the same task_index: {spans(shared)}.")
        return tasks

    def _read_records(self) -> dict[int, Record]:
        """What the metadata says of each episode, by number."""
        records: dict[int, Record] = {}
        repeated = set()
        for record in self._read_table("episodes/*/*.parquet") or self._read_lines("episodes.jsonl"):
            record["length"] = _whole(record, "length")
            if records.get(number := _whole(record, "episode_index"), record) != record:
                repeated.add(number)
            records[number] = record
        if repeated:  # a retake overwrites files of its own, but in shared ones either record may be right
            outcome = "are left out" if self.shared_files else "are read by their last entries"
            self.problems.append(f"Episodes that are listed twice, differently, {outcome}: {spans(repeated)}.")
        if self.shared_files:
            records = {number: record for number, record in records.items() if number not in repeated}
        if not records:
            where = self.path / "meta" / ("episodes" if self.shared_files else "episodes.jsonl")
            raise DataError(
                " ".join([f"No episodes are listed in {where}; expected at least one.", *self.problems[:3]])
            )
        return dict(sorted(records.items()))

    def _read_table(self, pattern: str) -> list[Record]:
        records = []
        for path in visible(self.path / "meta", pattern) if self.shared_files else ():
            with leaving_out(path, self.problems), open_parquet(path) as file:
                wanted = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
                records += file.read(wanted, use_threads=False).to_pylist()
        return records

    def _read_lines(self, name: str) -> list[Record]:
        if not (path := self.path / "meta" / name).is_file():
            return []
        with reading(path):
            lines = re.split(r"\r\n?|\n", read_text(path))
        records, unread = [], list[str]()
        for number, line in enumerate(lines, 1):
            if line := line.strip().lstrip("\ufeff"):  # files that were joined keep their byte-order marks
                with leaving_out(f"Line {number} of {path}", unread):
                    if not isinstance(record := json.loads(line), dict):
                        raise ValueError(f"it holds a {type(record).__name__}; expected one JSON object a line")
                    records.append(record)
        self.problems += unread[:3] + [f"So are {len(unread) - 3} more lines of {name}."] * (len(unread) > 3)
        return records

    def listed_frames(self, number: int, camera: str) -> int:
        """How many frames an episode's stored times span, or 0."""
        start, end = (self.records[number].get(f"videos/{camera}/{edge}_timestamp") for edge in ("from", "to"))
        return 0 if start is None or end is None else round((end - start) * (self.fps or 0))

    def window(self, number: int, camera: str) -> Window:
        if not self.shared_files:
            return Window()
        if camera not in self._windows:
            self._windows[camera] = self._find_windows(camera)
        return self._windows[camera][number]

    def _find_windows(self, camera: str) -> dict[int, Window]:
        if self.fps is None:
            raise ValueError("meta/info.json has no fps, which is needed to find an episode in a shared video")
        files: dict[Path, dict[int, Record]] = defaultdict(dict)
        for number, record in self.records.items():
            files[self.file(number, camera)][number] = record
        windows, half = {}, 0.5 / self.fps
        for records in files.values():
            times, steps = {}, 0
            for number, record in records.items():
                start, end = (record.get(f"videos/{camera}/{edge}_timestamp") for edge in ("from", "to"))
                # Episodes with no stored times follow each other.
                times[number] = steps / self.fps if start is None else start, np.inf if end is None else end
                steps += int(record["length"])
            starts = [*sorted(start for start, _ in times.values()), np.inf]
            if len(set(starts)) < len(starts):
                raise ValueError(f"the metadata starts several episodes at the same time in one video of {camera}")
            unplaced = any(record.get(f"videos/{camera}/from_timestamp") is None for record in records.values())
            for number, (start, end) in times.items():
                # Most writers' end is exclusive, but some give the last frame's time.
                end = min(end + half, starts[bisect_right(starts, start)] - half)
                windows[number] = Window(start - half, end, steps if unplaced and len(records) > 1 else 0)
        return windows

    def file(self, number: int, camera: str = "") -> Path:
        """The file that the metadata names for an episode's rows, or for one camera's video."""
        if self.shared_files:
            record, prefix = self.records[number], f"videos/{camera}" if camera else "data"
            chunk, file = (int(record.get(f"{prefix}/{part}_index") or 0) for part in ("chunk", "file"))
        else:
            chunk, file = number // int(self.info.get("chunks_size") or 1000), number
        numbers = {"episode_index": number, "chunk_index": chunk, "file_index": file}
        numbers |= {"episode_chunk": chunk, "episode_file": file}

        def fill(match: re.Match[str]) -> str:
            if match[1] not in (*numbers, "video_key"):
                raise ValueError(f"the path {template!r} has the unknown placeholder {match[0]}")
            return camera if match[1] == "video_key" else format(numbers[match[1]], match[2] or "")

        if not isinstance(template := self.info.get(field := "video_path" if camera else "data_path"), str):
            raise ValueError(f"{field} in info.json is {template!r}; expected a path")
        if camera and self._video_folder:
            template = f"{self._video_folder}/{template.partition('/')[2]}"
        return self.inside(re.sub(r"\{(\w+)(?::(\d{0,2}d))?\}", fill, template))

    def inside(self, name: str) -> Path:
        relative = Path(name.replace("\\", "/"))
        if relative.anchor or ".." in relative.parts:
            raise ValueError(f"it names {name!r}; expected a path inside the data set")
        return self.path / relative


def visible(folder: Path, pattern: str) -> Iterator[Path]:
    return (path for path in sorted(folder.glob(pattern), key=by_number) if not path.name.startswith("."))


def _whole(record: Record, key: str) -> int:
    try:
        if (number := float(record[key])) != int(number):
            raise ValueError
        return int(number)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ValueError(f"{key} is {record.get(key)!r} in {record!r:.100}; expected a whole number") from None


def _rate(value: Any) -> float | None:
    if isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]+)?", value.strip()):
        value = float(value)
    return float(value) if is_rate(value) else None


def _text(task: Any) -> str:
    return task if isinstance(task, str) else ""
