import json
import shutil
import sys

import numpy as np
import pytest
import recordings as make
from recordings import LENGTHS, assert_aligned

from ravla.data import ReadOptions, open_dataset
from ravla.errors import ConfigError, DataError

zarr = pytest.importorskip("zarr", reason="needs the zarr extra")
OPTIONS = ReadOptions(instruction="push the block", fps=10)


def joined(build):
    return np.concatenate([build(number, length) for number, length in enumerate(LENGTHS)])


def replay_buffer(path, version=2, **arrays):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    group.create_array("meta/episode_ends", data=np.cumsum(LENGTHS))
    for key, values in {"action": joined(make.actions), **arrays}.items():
        chunks = (4, *values.shape[1:])
        group.create_array(f"data/{key}", data=values, chunks=chunks, config={"write_empty_chunks": True})
    return path


def push_t(path, version=2):
    others = {"keypoint": np.ones((22, 9, 2)), "n_contacts": np.ones((22, 1))}
    return replay_buffer(path, version, img=joined(make.frames).astype("f4"), state=joined(make.states), **others)


@pytest.mark.parametrize(("version", "zipped"), [(2, False), (2, True), (3, False)])
def test_episodes_are_cut_at_their_ends(tmp_path, version, zipped):
    path = push_t(tmp_path / "pusht/replay.zarr", version)
    dataset = open_dataset(shutil.make_archive(tmp_path / "a", "zip", path.parent) if zipped else path, OPTIONS)
    assert (dataset.cameras, dataset.lengths) == (["img"], list(LENGTHS))
    for number, episode in enumerate(dataset):
        assert_aligned(episode, number, range(LENGTHS[number]))
        assert episode.states.shape[1] == 2  # without the block's pose


def test_a_missing_chunk_is_not_read_as_black(tmp_path):
    (push_t(tmp_path) / "data/img/5.0.0.0").unlink()
    dataset = open_dataset(tmp_path, OPTIONS)
    assert_aligned(dataset.load(1), 1, range(9))
    with pytest.raises(DataError, match=r"#2 .*data/img/5.0.0.0 is missing"):
        dataset.load(2)


def test_a_real_robots_faster_videos_are_matched_by_time(tmp_path):
    clock = 1.7e9 + np.arange(22) / 10
    replay_buffer(tmp_path / "replay_buffer.zarr", robot_eef_pose=joined(make.states), timestamp=clock)
    make.write_video(tmp_path / "videos/1/0.mp4", make.frames(1, 11).repeat(3, axis=0), fps=30)
    make.write_video(tmp_path / "videos/2/0.mp4", make.frames(2, 6).repeat(3, axis=0), fps=30)
    dataset = open_dataset(tmp_path, ReadOptions(instruction="push"))
    assert (dataset.fps, dataset.cameras, dataset.lengths) == (10, ["camera_0"], [9, 7])
    assert_aligned(dataset.load(0), 1, range(9))
    with pytest.raises(DataError, match="ends before its last step"):
        dataset.load(1)


@pytest.mark.parametrize("codecs", [{"filters": [{"id": "pickle"}]}, {"compressor": {"id": "pickle"}}])
def test_pickled_arrays_are_refused(tmp_path, codecs):
    path = push_t(tmp_path) / "data/action/.zarray"
    path.write_text(json.dumps(json.loads(path.read_text()) | codecs))
    with pytest.raises(DataError, match=r"is pickled|'pickle'"):
        open_dataset(tmp_path, OPTIONS).load(0)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    push_t(tmp_path)
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(ConfigError, match=r"\[zarr\]"):
        open_dataset(tmp_path)
