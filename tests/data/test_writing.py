import json

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
import recordings as make
from recordings import LENGTHS, assert_aligned, make_episode

from ravla import RobotSpec
from ravla.core.errors import DataError, StoreError
from ravla.data import VideoWriter, open_dataset, write_lerobot


def episodes(**changes):
    return (make_episode(number, length, **changes) for number, length in enumerate(LENGTHS))


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize("fps", [80, 29.97])
def test_what_is_written_reads_back(tmp_path, fps):
    robot = RobotSpec("arm", ("top",), fps, 3, 2)
    assert write_lerobot(episodes(robot=robot, fps=fps, action_names=("x", "y")), tmp_path) == 3
    dataset = open_dataset(tmp_path)
    assert (dataset.format, dataset.robot, dataset.fps, dataset.problems) == ("LeRobot v3.0", "arm", fps, [])
    for number, episode in enumerate(dataset):
        assert_aligned(episode, number, range(LENGTHS[number]))
        assert (episode.instruction, episode.action_names) == (make.TASKS[number], ("x", "y"))


def test_statistics_cover_all_episodes(tmp_path):
    write_lerobot(episodes(), tmp_path)
    stats = json.loads((tmp_path / "meta/stats.json").read_text())
    actions = np.concatenate([episode.actions for episode in episodes()])
    for name in ("min", "max", "mean", "std"):
        assert stats["action"][name] == pytest.approx(getattr(actions, name)(axis=0), rel=1e-5)
    assert np.shape(stats[make.CAMERA]["mean"]) == (3, 1, 1)


def test_quantiles_are_those_of_all_rows_and_of_each_episode(tmp_path):
    write_lerobot(episodes(), tmp_path)
    stats = json.loads((tmp_path / "meta/stats.json").read_text())
    record = pq.read_table(tmp_path / "meta/episodes/chunk-000/file-000.parquet").to_pylist()[1]
    states = np.concatenate([episode.states for episode in episodes()])
    pixels = np.concatenate([episode.images["top"] for episode in episodes()]).reshape(-1, 3, 1, 1) / 255
    for name, share in {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}.items():
        assert stats["observation.state"][name] == pytest.approx(np.quantile(states, share, axis=0))
        assert record[f"stats/action/{name}"] == pytest.approx(np.quantile(make.actions(1, 9), share, axis=0))
        assert stats[make.CAMERA][name] == pytest.approx(np.quantile(pixels, share, axis=0, method="inverted_cdf"))


def test_a_two_pixel_object_keeps_its_colour(tmp_path):
    images = np.full((4, 33, 47, 3), 128, np.uint8)
    images[:, 11:13, 21:23] = (230, 20, 20)
    write_lerobot([make_episode(0, 4, images={"top": images})], tmp_path)
    assert np.abs(open_dataset(tmp_path).load(0).images["top"][3].astype(int) - images[3]).max() < 25


def test_the_same_episodes_give_the_same_bytes(tmp_path):
    noise = {"top": np.random.default_rng(0).integers(0, 256, (20, 48, 48, 3), np.uint8)}
    for name in ("a", "b"):
        write_lerobot([make_episode(0, 20, images=noise)], tmp_path / name)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_nothing_is_overwritten(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, notes, notes / "below"):
        with pytest.raises(StoreError):
            write_lerobot(episodes(), path)
    assert list(contents(tmp_path).values()) == [b"mine"]


def interrupted():
    yield make_episode(0, 4)
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        (interrupted, KeyboardInterrupt, None),
        (list, DataError, "no episodes"),
        (lambda: [make_episode(0, 4), make_episode(1, 4, fps=20)], DataError, "rate 20; expected 10"),
        (lambda: [make_episode(0, 4, images={"../top": make.frames(0, 4)})], DataError, "name it with letters"),
        (lambda: [make_episode(0, 2, images={"top": [make.frame(0, 0), make.frame(0, 1)[1:]]})], DataError, "shape"),
    ],
)
def test_a_failed_write_leaves_nothing(tmp_path, given, error, message):
    with pytest.raises(error, match=message):
        write_lerobot(given(), tmp_path / "set")
    assert not list(tmp_path.iterdir())


def test_videos_use_the_encoding_that_browsers_play(tmp_path):
    with VideoWriter(tmp_path / "new/video.mp4", 12.5) as video:
        for image in make.frames(0, 5):
            video.add(image[1:, 1:])
    with av.open(str(video.path)) as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt, stream.average_rate) == (
            "h264",
            "yuv420p",
            12.5,
        )
        assert [(frame.height, frame.width) for frame in container.decode(stream)] == [(16, 24)] * 5


def test_a_failed_video_leaves_nothing(tmp_path):
    with pytest.raises(DataError, match="expected uint8"), VideoWriter(tmp_path / "video.mp4", 10) as video:
        video.add(make.frame(0, 0))
        video.add(make.frame(0, 1) / 255)
    assert not list(tmp_path.iterdir())
