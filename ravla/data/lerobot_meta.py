"""What a LeRobot data set's meta/ folder says: its tasks, its episodes, and where their rows and frames are."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ravla.data.options import is_rate
from ravla.data.parquet import open_parquet
from ravla.data.source import by_number, read_json, read_text, reading
from ravla.errors import DataError

VERSIONS = ("v2.0", "v2.1", "v3.0")
Record = dict[str, Any]


class Metadata:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.info = read_json(path / "meta/info.json")
        self.version = self.info.get("codebase_version")
        if self.version not in VERSIONS:
            raise DataError(
                f"{path} has the LeRobot version {self.version!r}; expected one of {', '.join(VERSIONS)}. "
                "Convert it with LeRobot's own scripts."
            )
        self.shared_files = self.version == "v3.0"  # whether a file can hold several episodes
        self.fps = float(self.info["fps"]) if is_rate(self.info.get("fps")) else None
        self.tasks = self._read_tasks()
        self.records = self._read_records()
        self._windows: dict[str, dict[int, tuple[float, float]]] = {}

    def listed_tasks(self, number: int) -> list[str]:
        return [_text(task) for task in np.atleast_1d(self.records[number].get("tasks") or []).tolist()]

    def _read_tasks(self) -> dict[int, str]:
        records = self._read_table("tasks.parquet") or self._read_lines("tasks.jsonl")
        return {_whole(task, "task_index"): _text(task.get("task", task.get("__index_level_0__"))) for task in records}

    def _read_records(self) -> dict[int, Record]:
        """What the metadata says of each episode, by number."""
        records: dict[int, Record] = {}
        for record in self._read_table("episodes/*/*.parquet") or self._read_lines("episodes.jsonl"):
            _whole(record, "length")
            if records.setdefault(number := _whole(record, "episode_index"), record) != record:
                raise ValueError(f"it describes episode {number} twice, differently")
        if not records:
            raise ValueError(f"no episodes are listed in {'episodes/' if self.shared_files else 'episodes.jsonl'}")
        return dict(sorted(records.items()))

    def _read_table(self, pattern: str) -> list[Record]:
        records = []
        for path in visible(self.path / "meta", pattern) if self.shared_files else ():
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

    def window(self, number: int, camera: str) -> tuple[float, float]:
        """The times in its video between which an episode's frames lie."""
        if not self.shared_files:
            return 0.0, np.inf
        if camera not in self._windows:
            self._windows[camera] = self._find_windows(camera)
        return self._windows[camera][number]

    def _find_windows(self, camera: str) -> dict[int, tuple[float, float]]:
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
            for number, (start, end) in times.items():
                # Most writers' end is exclusive, but some give the last frame's time.
                windows[number] = start - half, min(end + half, starts[bisect_right(starts, start)] - half)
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
        return int(record[key])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ValueError(f"{key} is {record.get(key)!r} in {record!r:.100}; expected a whole number") from None


def _text(task: Any) -> str:
    return task if isinstance(task, str) else ""
