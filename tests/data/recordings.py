"""Small recordings in which every frame, state and action says which step of which episode it belongs to."""

import io
import json
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from ravla import Episode

CAMERA = "observation.images.top"
LENGTHS = (6, 9, 7)
TASKS = ("open the door", "close the door", "open the door")
FPS = 10


def frame(number: int, step: int) -> np.ndarray:
    """Red counts steps and green counts episodes."""
    return np.full((16, 24, 3), (20 + 8 * (step % 28), 30 + 40 * number, 200), np.uint8)


def frames(number: int, length: int) -> np.ndarray:
    return np.stack([frame(number, step) for step in range(length)])


def states(number: int, length: int) -> np.ndarray:
    return np.array([[number, step, 0.5] for step in range(length)], np.float32)


def actions(number: int, length: int) -> np.ndarray:
    return -states(number, length)[:, :2]


def make_episode(number: int, length: int, **changes) -> Episode:
    fields = {"images": {"top": frames(number, length)}, "instruction": TASKS[number % 3], "fps": FPS}
    return Episode(**{"states": states(number, length), "actions": actions(number, length), **fields, **changes})


def assert_aligned(episode: Episode, number: int, steps, acted=None) -> None:
    """The episode holds exactly these steps, in every camera."""
    steps = list(steps)
    assert episode.states[:, :2].tolist() == [[number, step] for step in steps]
    assert episode.actions[:, :2].tolist() == [[-number, -step] for step in acted or steps]
    for camera in episode.images.values():
        for row, step in enumerate(steps):
            assert np.abs(camera[row].mean(axis=(0, 1)) - frame(number, step)[0, 0]).max() < 4, (row, step)


def encode(image: np.ndarray, kind: str = "PNG") -> bytes:
    Image.fromarray(image).save(content := io.BytesIO(), kind)
    return content.getvalue()


def write_video(path: Path, images, fps: int = FPS, codec: str = "libx264") -> None:
    """With reordered frames and few keyframes, which is the hard case for seeking."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"qp": "5", "g": "20", "bf": "3", "b_strategy": "0", "sc_threshold": "0"} if codec == "libx264" else {}
    with av.open(str(path), "w", options={"movflags": "+faststart"}) as container:
        stream = container.add_stream(codec, fps, options=options)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 24, 16, "yuv420p"
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode(None))


def write_rows(path: Path, rows: list[dict]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=10)


def edit_rows(path: Path, change) -> None:
    write_rows(path, change(pq.read_table(path).to_pylist()))


def edit_info(root: Path, **changes) -> None:
    path = root / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_lines(path: Path, change) -> None:
    records = change([json.loads(line) for line in path.read_text().splitlines()])
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def edit_all_rows(root: Path, change) -> None:
    for path in root.glob("data/*/*.parquet"):
        edit_rows(path, lambda rows: [change(row) for row in rows])


def edit_episodes(root: Path, change) -> None:
    """Change each record in a LeRobot data set's list of episodes."""
    for path in [*root.glob("meta/episodes/*/*.parquet"), *root.glob("meta/episodes.jsonl")]:
        (edit_lines if path.suffix == ".jsonl" else edit_rows)(path, lambda records: list(map(change, records)))


def add_features(root: Path, features: dict) -> None:
    edit_info(root, features=json.loads((root / "meta/info.json").read_text())["features"] | features)


def cut(path: Path, count: int) -> None:
    """Take the last bytes off a file."""
    path.write_bytes(path.read_bytes()[:-count])


def lerobot(root: Path, version: str, kind: str = "video", lengths=LENGTHS, cameras=(CAMERA,)) -> Path:
    """A LeRobot data set; in v3.0 all its episodes share one data file and one video."""
    features = {"observation.state": {"dtype": "float32", "shape": [3], "names": {"motors": ["a", "b", "c"]}}}
    features["action"] = {"dtype": "float32", "shape": [2], "names": None}
    features |= {camera: {"dtype": kind, "shape": [3, 16, 24]} for camera in cameras}
    if version == "v3.0":
        data = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        video = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    else:
        data = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        video = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
    tables, videos, records, first = {}, {}, [], 0
    for number, length in enumerate(lengths):
        place = {"chunk_index": 0, "file_index": 0, "episode_chunk": 0, "episode_index": number}
        record = {"episode_index": number, "tasks": [TASKS[number]], "length": length}
        for step, (state, action) in enumerate(zip(states(number, length), actions(number, length), strict=True)):
            row = {"observation.state": state.tolist(), "action": action.tolist(), "timestamp": 0.3 + step * 0.104}
            row |= {"frame_index": step, "episode_index": number, "task_index": number % 2}
            if kind == "image":
                row |= {camera: {"bytes": encode(frame(number, step)), "path": "unused.png"} for camera in cameras}
            tables.setdefault(data.format(**place), []).append(row)
        for camera in cameras if kind == "video" else ():
            videos.setdefault(video.format(video_key=camera, **place), []).extend(frames(number, length))
            if version == "v3.0":
                record[f"videos/{camera}/from_timestamp"] = first / FPS + 0.003 * number  # the sums drift
                record[f"videos/{camera}/to_timestamp"] = (first + length) / FPS + 0.003 * number
        records.append(record)
        first += length
    for name, rows in tables.items():
        write_rows(root / name, rows)
    for name, images in videos.items():
        write_video(root / name, images)
    (root / "meta").mkdir()
    info = {"codebase_version": version, "robot_type": "arm", "fps": FPS, "features": features}
    (root / "meta/info.json").write_text(json.dumps(info | {"data_path": data, "video_path": video}, indent=2))
    if version == "v3.0":
        write_rows(root / "meta/tasks.parquet", [{"task_index": i, "__index_level_0__": TASKS[i]} for i in (0, 1)])
        write_rows(root / "meta/episodes/chunk-000/file-000.parquet", records[:1])
        write_rows(root / "meta/episodes/chunk-000/file-001.parquet", records[1:])
    else:
        for name, lines in (("tasks", [{"task_index": i, "task": TASKS[i]} for i in (0, 1)]), ("episodes", records)):
            (root / f"meta/{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return root
