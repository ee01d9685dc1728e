import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import recordings as make
from recordings import LENGTHS, assert_aligned

from ravla.core.errors import ConfigError, DataError
from ravla.data import ReadOptions, open_dataset

zarr = pytest.importorskip("zarr", reason="needs the zarr extra")
OPTIONS = ReadOptions(instruction="push the block", fps=10)


def joined(build):
    return np.concatenate([build(number, length) for number, length in enumerate(LENGTHS)])


def replay_buffer(path, version=2, write_empty=True, **arrays):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    group.create_array("meta/episode_ends", data=np.cumsum(LENGTHS))
    for key, values in {"action": joined(make.actions), **arrays}.items():
        chunks = (4, *values.shape[1:])
        group.create_array(f"data/{key}", data=values, chunks=chunks, config={"write_empty_chunks": write_empty})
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


def test_a_zipped_group_is_found_below_the_given_folder(tmp_path):
    shutil.make_archive(tmp_path / "download/cup.zarr", "zip", push_t(tmp_path / "unpacked"))
    assert open_dataset(tmp_path / "download").lengths == list(LENGTHS)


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
    assert (dataset.fps, dataset.cameras, dataset.lengths) == (10, ["camera_0"], [9])
    assert_aligned(dataset.load(0), 1, range(9))
    assert "#2 is unfinished" in dataset.problems[1] and "ends before its last step" in dataset.problems[1]


def test_videos_stay_aligned_past_a_dropped_step(tmp_path):
    clock = (np.arange(22) + (np.arange(22) > 9)) / 10 + 0.002 * (np.arange(22) % 2)
    replay_buffer(tmp_path / "replay_buffer.zarr", robot_eef_pose=joined(make.states), timestamp=clock)
    make.write_video(tmp_path / "videos/1/0.mp4", make.frames(1, 9)[[0, 1, 2, 3, 3, 4, 5, 6, 7, 8]])
    assert_aligned(open_dataset(tmp_path, ReadOptions(instruction="push")).load(0), 1, range(9))


def test_timestamps_in_milliseconds_give_no_rate(tmp_path):
    images, clock = joined(make.frames), np.arange(22) * 100
    dataset = open_dataset(replay_buffer(tmp_path, img=images, state=joined(make.states), timestamp=clock))
    assert dataset.fps is None and "--fps" in dataset.needs[0]


@pytest.mark.parametrize("codecs", [{"filters": [{"id": "pickle"}]}, {"compressor": {"id": "pickle"}}])
def test_pickled_arrays_are_refused(tmp_path, codecs):
    path = push_t(tmp_path) / "data/action/.zarray"
    path.write_text(json.dumps(json.loads(path.read_text()) | codecs))
    with pytest.raises(DataError, match=r"is pickled|'pickle'"):
        open_dataset(tmp_path, OPTIONS).load(0)


def paused(path, version, steps):
    (actions := joined(make.actions))[6 : 6 + steps] = actions[5] = 0
    actions[:5] = 1
    return replay_buffer(path, version, False, action=actions, img=joined(make.frames), state=joined(make.states))


@pytest.mark.parametrize("version", [2, 3])
def test_a_pause_that_zarr_left_unwritten_is_zeros(tmp_path, version):
    path = paused(tmp_path, version, 7)
    assert not (path / "data/action" / ("2.0" if version == 2 else "c/2/0")).exists()
    assert open_dataset(path, OPTIONS).load(1).actions.tolist() == [[0, 0]] * 7 + [[-1, -7], [-1, -8]]


def test_zeros_that_begin_or_end_with_their_chunk_are_read_on_request(tmp_path):
    with pytest.raises(DataError, match=r"data/action/2.0 is missing.*data.empty_chunks=action"):
        open_dataset(paused(tmp_path, 2, 6), OPTIONS).load(1)
    assert not open_dataset(tmp_path, replace(OPTIONS, empty_chunks="action")).load(1).actions[:6].any()


@pytest.mark.parametrize(("chunk", "effect"), [("state/2.0", "a jump to 0"), ("img/2.0.0.0", "blank frames")])
def test_a_lost_chunk_is_refused_beside_an_unwritten_one(tmp_path, chunk, effect):
    (paused(tmp_path, 2, 7) / "data" / chunk).unlink()
    with pytest.raises(DataError, match=f"#1 .*{chunk} is missing, which would give {effect}"):
        open_dataset(tmp_path, replace(OPTIONS, empty_chunks="action")).load(1)


def test_an_episode_that_a_kill_cut_short_is_left_out(tmp_path):
    group = zarr.open_group(push_t(tmp_path))
    group["data/img"].resize((18, 16, 24, 3))
    group["meta/episode_ends"].append(np.array([0]))
    dataset = open_dataset(tmp_path, OPTIONS)
    assert [len(episode) for episode in dataset] == [6, 9]
    assert "ends in 0" in dataset.problems[0] and "#2 is unfinished" in dataset.problems[1]


def test_cameras_are_found_in_groups_and_told_from_depth(tmp_path):
    images = joined(make.frames)
    streams = {"obs/wrist": images, "depth": images[..., 0], "mask": images}
    dataset = open_dataset(replay_buffer(tmp_path, agent_pos=joined(make.states), **streams), OPTIONS)
    assert (dataset.cameras, dataset.columns) == (["obs/wrist"], ["action", "agent_pos"])
    assert [problem.split()[0] for problem in dataset.problems] == ["depth,", "mask"]
    assert dataset.load(0).state_names == ("agent_pos[0]", "agent_pos[1]", "agent_pos[2]")


@pytest.mark.parametrize(("codec", "fix"), [("imagecodecs_absent", "pip install imagecodecs"), ("rare", "package")])
def test_a_missing_codec_is_not_called_damage(tmp_path, codec, fix):
    path = push_t(tmp_path) / "data/img/.zarray"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"compressor": {"id": codec}}))
    with pytest.raises(ConfigError, match=f"codec {codec}, which is not installed.*{fix}"):
        open_dataset(tmp_path, OPTIONS)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    push_t(tmp_path)
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(ConfigError, match=r"\[zarr\]"):
        open_dataset(tmp_path)
