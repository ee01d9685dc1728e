"""Episodes written as a LeRobot v3.0 data set."""

import json
import re
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ravla.core.errors import DataError, StoreError
from ravla.core.files import PARTIAL
from ravla.data.video import VideoWriter, writing
from ravla.robots.episode import Episode, check_frame
from ravla.robots.spec import RobotSpec

_CHUNK_SIZE = 1000
_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_SAMPLED_FRAMES = 32  # of an episode, for the image statistics
# LeRobot reads the tasks with pandas and expects their text to be the index.
_TASK_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": "task_index", "field_name": "task_index", "pandas_type": "int64", "numpy_type": "int64"},
        {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object"},
    ],
}
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}  # π0.5 scales by q01 and q99
Stats = dict[str, np.ndarray]


def write_lerobot(episodes: Iterable[Episode], path: str | Path) -> int:
    """Write `episodes`, one at a time, and return how many. The folder appears whole or not at all."""
    path = Path(path).resolve()
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    writer = _Writer(partial)
    with writing(path):
        if path.exists() and not (path.is_dir() and not any(path.iterdir())):
            raise StoreError(f"{path} already exists and is not an empty folder. Choose another path, or remove it.")
        partial.mkdir(parents=True)
    try:
        for episode in episodes:
            with writing(path):
                writer.add(episode)
        if not writer.records:
            raise DataError(f"There are no episodes to write to {path}; expected at least one.")
        with writing(path):
            writer.finish()
            if path.exists():
                path.rmdir()
            partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return len(writer.records)


class _Writer:
    """Gives each episode files of its own, which v3.0 allows, so that no time offsets can drift."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.records: list[dict[str, Any]] = []
        self._layout: dict[str, Any] = {}
        self._features: dict[str, dict[str, Any]] = {}
        self._stats: dict[str, Stats] = {}
        # Quantiles cannot be merged, so these are kept until the end.
        self._columns: dict[str, list[np.ndarray]] = {}
        self._histograms: dict[str, np.ndarray] = {}  # (256, 3)
        self._tasks: dict[str, int] = {}
        self._rows = 0

    def add(self, episode: Episode) -> None:
        self._check_layout(episode)
        number, length = len(self.records), len(episode)
        place = {"chunk_index": number // _CHUNK_SIZE, "file_index": number % _CHUNK_SIZE}
        record: dict[str, Any] = {"episode_index": number, "tasks": [episode.instruction], "length": length}
        record |= {"dataset_from_index": self._rows, "dataset_to_index": self._rows + length}
        record |= {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
        record |= {f"data/{name}": value for name, value in place.items()}
        stats = self._write_rows(episode, self.root / _DATA_PATH.format(**place))
        for camera in episode.images:
            key = f"observation.images.{camera}"
            stats[key] = self._write_video(episode, camera, key, self.root / _VIDEO_PATH.format(video_key=key, **place))
            where = {**place, "from_timestamp": 0.0, "to_timestamp": length / episode.fps}
            record |= {f"videos/{key}/{name}": value for name, value in where.items()}
        for key, values in stats.items():
            record |= {f"stats/{key}/{name}": value.tolist() for name, value in values.items()}
            self._stats[key] = _merge(self._stats[key], values) if key in self._stats else values
        self.records.append(record)
        self._rows += length

    def _check_layout(self, episode: Episode) -> None:
        for camera in episode.images:
            if not re.fullmatch(r"[\w .-]*\w", camera):
                raise DataError(f"{episode.name} has the camera {camera!r}; name it with letters, digits, _ and -.")
        layout = {
            "robot": episode.robot.name if isinstance(episode.robot, RobotSpec) else episode.robot,
            "rate": int(episode.fps) if float(episode.fps).is_integer() else episode.fps,
            "state size": episode.states.shape[1],
            "action size": episode.actions.shape[1],
            "image sizes": {
                camera: check_frame(frames[0], f"{episode.name}'s first {camera} frame").shape
                for camera, frames in episode.images.items()
            },
        }
        self._layout = self._layout or layout
        for what, value in layout.items():
            if value != self._layout[what]:
                raise DataError(
                    f"{episode.name} has the {what} {value}; expected {self._layout[what]}, like the first episode. "
                    "Write it to a data set of its own."
                )

    def _write_rows(self, episode: Episode, path: Path) -> dict[str, Stats]:
        steps = np.arange(len(episode), dtype=np.int64)
        names = {"observation.state": episode.state_names, "action": episode.action_names}
        columns = {
            "observation.state": episode.states,
            "action": episode.actions,
            "timestamp": (steps / episode.fps).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.full_like(steps, len(self.records)),
            "index": self._rows + steps,
            "task_index": np.full_like(steps, self._tasks.setdefault(episode.instruction, len(self._tasks))),
        }
        arrays, stats = {}, {}
        for key, values in columns.items():
            values = values.reshape(len(steps), -1)
            flat, width = pa.array(values.ravel()), values.shape[1]
            arrays[key] = pa.FixedSizeListArray.from_arrays(flat, width) if width > 1 else flat
            stats[key] = _measure(values, len(steps)) | _quantiles(values)
            self._columns.setdefault(key, []).append(values)
            feature = {"dtype": values.dtype.name, "shape": [width], "names": list(names.get(key, ())) or None}
            self._features.setdefault(key, feature)
        _write_table(pa.table(arrays), path)
        return stats

    def _write_video(self, episode: Episode, camera: str, key: str, path: Path) -> Stats:
        frames, samples = episode.images[camera], []
        with VideoWriter(path, episode.fps, faithful=True) as video:
            for step in range(len(frames)):
                video.add(frame := np.asarray(frames[step]))
                if step % -(-len(frames) // _SAMPLED_FRAMES) == 0:
                    gap = max(frame.shape) // 64 + 1
                    samples.append(frame[::gap, ::gap].reshape(-1, 3))
        height, width, channels = video.shape
        info = {"height": height, "width": width, "channels": channels, "fps": self._layout["rate"]}
        info |= {"codec": "h264", "pix_fmt": video.pixel_format, "is_depth_map": False}
        self._features[key] = {
            "dtype": "video",
            "shape": list(video.shape),
            "names": ["height", "width", "channels"],
            "info": {f"video.{name}": value for name, value in info.items()} | {"has_audio": False},
        }
        pixels = np.concatenate(samples)
        histogram = np.stack([np.bincount(channel, minlength=256) for channel in pixels.T], axis=1)
        self._histograms[key] = self._histograms.get(key, 0) + histogram
        return _measure(pixels[:, :, None, None] / 255, len(samples)) | _image_quantiles(histogram)

    def finish(self) -> None:
        meta = self.root / "meta"
        for key, parts in self._columns.items():
            self._stats[key] |= _quantiles(np.concatenate(parts))
        for key, histogram in self._histograms.items():
            self._stats[key] |= _image_quantiles(histogram)
        _write_table(pa.Table.from_pylist(self.records), meta / "episodes/chunk-000/file-000.parquet")
        tasks = pa.table({"task_index": list(self._tasks.values()), "task": list(self._tasks)})
        _write_table(tasks.replace_schema_metadata({"pandas": json.dumps(_TASK_INDEX)}), meta / "tasks.parquet")
        info = {
            "codebase_version": "v3.0",
            "robot_type": self._layout["robot"],
            "total_episodes": len(self.records),
            "total_frames": self._rows,
            "total_tasks": len(self._tasks),
            "chunks_size": _CHUNK_SIZE,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "fps": self._layout["rate"],
            "splits": {"train": f"0:{len(self.records)}"},
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH,
            "features": self._features,
        }
        for name, content in (("info.json", info), ("stats.json", self._stats)):
            (meta / name).write_text(json.dumps(content, indent=2, default=np.ndarray.tolist) + "\n")


def _write_table(table: Any, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def _measure(values: np.ndarray, count: int) -> Stats:
    values = values.astype(np.float64)
    moments = {name: getattr(values, name)(axis=0) for name in ("min", "max", "mean", "std")}
    return moments | {"count": np.array([count])}


def _quantiles(values: np.ndarray) -> Stats:
    by_dimension = [np.quantile(column.astype(np.float64), list(_QUANTILES.values())) for column in values.T]
    return dict(zip(_QUANTILES, np.transpose(by_dimension), strict=True))


def _image_quantiles(histogram: np.ndarray) -> Stats:
    shares = histogram.cumsum(axis=0) / histogram.sum(axis=0)
    return {name: (shares < share).sum(axis=0)[:, None, None] / 255 for name, share in _QUANTILES.items()}


def _merge(a: Stats, b: Stats) -> Stats:
    count = a["count"] + b["count"]
    mean = (a["count"] * a["mean"] + b["count"] * b["mean"]) / count
    variance = sum(part["count"] * (part["std"] ** 2 + (part["mean"] - mean) ** 2) for part in (a, b)) / count
    low, high = np.minimum(a["min"], b["min"]), np.maximum(a["max"], b["max"])
    return {"min": low, "max": high, "mean": mean, "std": np.sqrt(variance), "count": count}
