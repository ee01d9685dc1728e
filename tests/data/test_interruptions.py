"""What LeRobot's recorders leave after a retake or a kill."""

import shutil

import numpy as np
import pytest
import recordings as make
from recordings import CAMERA, FPS, LENGTHS, TASKS, assert_aligned

from ravla.core.errors import DataError
from ravla.data import ReadOptions, open_dataset

ROWS_V2 = "data/chunk-000/episode_000002.parquet"
ROWS_V3 = "data/chunk-000/file-000.parquet"
VIDEO_V2 = f"videos/chunk-000/{CAMERA}/episode_000002.mp4"
VIDEO_V3 = f"videos/{CAMERA}/chunk-000/file-000.mp4"
BLACK = np.zeros((3, 16, 24, 3), np.uint8)


def recorded(root, version):
    make.edit_all_rows(make.lerobot(root, version), lambda row: row | {"timestamp": row["frame_index"] / FPS})
    return root


def assert_read(root, count, problem, **options):
    dataset = open_dataset(root, ReadOptions(**options))
    assert dataset.lengths == list(LENGTHS[:count])
    assert problem in " ".join(dataset.problems)
    for number, episode in enumerate(dataset):
        assert_aligned(episode, number, range(LENGTHS[number]))
        assert episode.instruction == TASKS[number]


def test_a_discarded_takes_last_frames_are_left_out_of_a_shared_video(tmp_path):
    root = recorded(tmp_path, "v3.0")
    make.write_video(root / VIDEO_V3, [*make.frames(0, 6), *make.frames(1, 9), *BLACK, *make.frames(2, 7)])
    edges, keys = (0, 0.6, 1.8, 2.5), [f"videos/{CAMERA}/{edge}_timestamp" for edge in ("from", "to")]
    make.edit_episodes(root, lambda record: record | dict(zip(keys, edges[record["episode_index"] :], strict=False)))
    assert_read(root, 3, "12 frames for its 9 steps")


def test_a_discarded_takes_last_frames_are_left_out_of_an_episodes_own_video(tmp_path):
    make.write_video(recorded(tmp_path, "v2.1") / VIDEO_V2, [*make.frames(2, 7), *BLACK])
    assert_read(tmp_path, 3, "10 frames for its 7 steps")


@pytest.mark.parametrize(
    ("extra", "fps", "first", "doubt"),
    [(3, 15, 0, "15 frames a second"), (7, 10, 0, "faster camera"), (3, 10, 3, "not those of the first frames")],
)
def test_extra_frames_that_may_be_anywhere_need_an_option(tmp_path, extra, fps, first, doubt):
    make.write_video(recorded(tmp_path, "v2.1") / VIDEO_V2, make.frames(2, 7 + extra), fps)
    make.edit_all_rows(tmp_path, lambda row: row | {"frame_index": row["frame_index"] + first})
    with pytest.raises(DataError, match=f"{doubt}.*data.extra_frames=drop"):
        open_dataset(tmp_path).load(2)
    assert_read(tmp_path, 3, "extra frames at the end", extra_frames="drop")


def test_extra_frames_are_not_passed_on_to_episodes_that_have_no_stored_start(tmp_path):
    root = recorded(tmp_path, "v3.0")
    make.write_video(root / VIDEO_V3, [*make.frames(0, 6), *BLACK, *make.frames(1, 9), *make.frames(2, 7)])
    make.edit_episodes(root, lambda record: {key: value for key, value in record.items() if "videos" not in key})
    with pytest.raises(DataError, match="25 frames for 22 steps"):
        open_dataset(root).load(1)


@pytest.mark.parametrize(("version", "file"), [("v2.1", ROWS_V2), ("v3.0", ROWS_V3)])
def test_a_discarded_takes_rows_are_left_out(tmp_path, version, file):
    def retake(rows):
        return [*rows[:-7], *(row | {"action": [9.0, 9.0]} for row in rows[-7:-2]), *rows[-7:]]

    make.edit_rows(recorded(tmp_path, version) / file, retake)
    assert_read(tmp_path, 3, "5 rows of another take")


def test_a_retake_that_is_listed_again_is_read_by_its_last_entry(tmp_path):
    path = recorded(tmp_path, "v2.1") / "meta/episodes.jsonl"
    make.edit_lines(path, lambda records: [records[1] | {"length": 30}, *records])
    assert_read(tmp_path, 3, "listed twice")


@pytest.mark.parametrize(
    ("version", "file", "count", "problem"),
    [
        ("v2.1", ROWS_V2, 20, "episode_000002.parquet is not a whole Parquet file"),
        ("v2.1", VIDEO_V2, 5, "#2 is unfinished"),
        ("v2.1", VIDEO_V2, 10**9, "episode_000002.mp4 is not a whole video"),
        ("v2.1", "meta/episodes.jsonl", 9, f"does not list {ROWS_V2}"),
        ("v3.0", VIDEO_V3, 5, "#2 is unfinished"),
    ],
)
def test_the_episodes_before_a_kill_are_read(tmp_path, version, file, count, problem):
    make.cut(recorded(tmp_path, version) / file, count)
    assert_read(tmp_path, 2, problem)


def test_an_unfinished_episode_that_is_asked_for_is_refused(tmp_path):
    make.cut(recorded(tmp_path, "v2.1") / ROWS_V2, 20)
    with pytest.raises(DataError, match="not a whole Parquet"):
        open_dataset(tmp_path, ReadOptions(episodes=[1, 2])).load(1)


def test_a_killed_second_recording_does_not_hide_the_first(tmp_path):
    shutil.copy(recorded(tmp_path, "v3.0") / ROWS_V3, rows := tmp_path / "data/chunk-000/file-001.parquet")
    make.edit_rows(tmp_path / ROWS_V3, lambda rows: rows[:6])
    for path in (rows, tmp_path / "meta/episodes/chunk-000/file-001.parquet"):
        make.cut(path, 20)
    for folder in ("data", "meta/episodes"):
        assert_read(tmp_path, 1, f"{folder}/chunk-000/file-001.parquet is not a whole")


def test_rows_that_were_never_listed_are_named(tmp_path):
    (recorded(tmp_path, "v3.0") / "meta/episodes/chunk-000/file-001.parquet").unlink()
    assert_read(tmp_path, 1, "not listed, and are left out: 1-2")


@pytest.mark.parametrize(("version", "file"), [("v2.1", "tasks.jsonl"), ("v3.0", "tasks.parquet")])
def test_a_list_of_tasks_that_is_cut_short_gives_way_to_the_list_of_episodes(tmp_path, version, file):
    make.cut(recorded(tmp_path, version) / "meta" / file, 9)
    assert_read(tmp_path, 3, file)
