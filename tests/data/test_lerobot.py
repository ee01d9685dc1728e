import json
import shutil

import pytest
import recordings as make
from recordings import CAMERA, LENGTHS, TASKS, assert_aligned, edit_episodes

from ravla.core.errors import ConfigError, DataError
from ravla.data import ReadOptions, open_dataset

ROWS_V2 = "data/chunk-000/episode_000001.parquet"
ROWS_V3 = "data/chunk-000/file-000.parquet"
VIDEO_V2 = f"videos/chunk-000/{CAMERA}/episode_000001.mp4"
VIDEO_V3 = f"videos/{CAMERA}/chunk-000/file-000.mp4"


@pytest.fixture
def v2(tmp_path):
    return make.lerobot(tmp_path / "v2", "v2.1")


@pytest.fixture
def v3(tmp_path):
    return make.lerobot(tmp_path / "v3", "v3.0")


def assert_whole(root):
    dataset = open_dataset(root)
    assert dataset.lengths == list(LENGTHS)
    for number, episode in enumerate(dataset):
        assert_aligned(episode, number, range(LENGTHS[number]))
        assert (episode.instruction, episode.source) == (TASKS[number], f"{root}#{number}")


def without(row, *prefixes):
    return {key: value for key, value in row.items() if not key.startswith(prefixes)}


@pytest.mark.parametrize("kind", ["video", "image"])
@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
def test_frames_follow_rows_although_timestamps_drift(tmp_path, version, kind):
    assert_whole(root := make.lerobot(tmp_path, version, kind))
    dataset = open_dataset(root)
    assert (dataset.format, dataset.fps, dataset.robot) == (f"LeRobot {version}", 10, "arm")
    assert (dataset.cameras, dataset.tasks, dataset.problems) == (["top"], list(TASKS[:2]), [])
    assert (dataset.load(0).state_names, dataset.load(0).action_names) == (("a", "b", "c"), ())


@pytest.mark.parametrize("kind", ["video", "image"])
def test_frames_can_be_read_in_any_order(tmp_path, kind):
    frames = open_dataset(make.lerobot(tmp_path, "v3.0", kind, lengths=(23, 70))).load(1).images["top"]
    for step in (69, 0, 1, 1, 16, 17, 18, 60, 36, 37, 3, -1):
        assert abs(frames[step][..., 0].mean() - make.frame(1, step % 70)[0, 0, 0]) < 4
    with pytest.raises(IndexError):
        frames[70]


def test_an_end_time_may_be_the_last_frames(v3):
    end = f"videos/{CAMERA}/to_timestamp"
    edit_episodes(v3, lambda record: record | {end: record[end] - 0.1})
    assert_whole(v3)


def test_episodes_without_times_follow_each_other(v3):
    edit_episodes(v3, lambda record: without(record, "videos/"))
    make.edit_info(v3, data_path="data/chunk-{episode_chunk:03d}/file-{episode_file:03d}.parquet")
    make.edit_rows(v3 / ROWS_V3, lambda rows: [without(row, "frame_index", "task_index") for row in rows])
    assert_whole(v3)


def test_rows_are_found_when_the_metadata_names_the_wrong_file(v3):
    edit_episodes(v3, lambda record: record | {"dataset_from_index": 3, "dataset_to_index": 1})
    shutil.copy(v3 / ROWS_V3, second := v3 / "data/chunk-000/file-001.parquet")
    make.edit_rows(v3 / ROWS_V3, lambda rows: rows[:15])
    make.edit_rows(second, lambda rows: rows[15:])
    (v3 / "data/chunk-000/a-stray.parquet").write_text("notes")
    assert_whole(v3)


def test_images_may_be_files_beside_the_rows(tmp_path):
    root = make.lerobot(tmp_path, "v2.0", "image")

    def move_out(row):
        (root / (name := f"{row['frame_index']}.png")).write_bytes(row[CAMERA]["bytes"])
        return row | {CAMERA: {"bytes": None, "path": name}}

    make.edit_rows(root / ROWS_V2, lambda rows: [move_out(row) for row in rows])
    assert_whole(root)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_metadata_saved_on_windows_is_read(v2, encoding):
    for path in (v2 / "meta").iterdir():
        path.write_text(path.read_text() + "\n", encoding=encoding, newline="\r\n")
    assert_whole(v2)


@pytest.mark.parametrize("spell", [str, float])
def test_numbers_in_the_metadata_may_be_text_or_have_a_point(v2, spell):
    make.edit_info(v2, fps=spell(10))
    make.add_features(v2, {"action": {"dtype": "float32", "shape": [spell(2)]}})
    make.edit_episodes(v2, lambda record: record | {"length": spell(record["length"])})
    (v2 / "meta/modality.json").write_text(json.dumps({"action": {"arm": {"start": spell(0), "end": spell(2)}}}))
    assert_whole(v2)
    assert open_dataset(v2).load(0).action_names == ("arm[0]", "arm[1]")


def test_a_partial_download_reads_what_is_there(tmp_path):
    root = make.lerobot(tmp_path, "v2.1", cameras=(CAMERA, "side", "unused"))
    (root / "data/chunk-000/episode_000000.parquet").unlink()
    (root / VIDEO_V2).unlink()
    shutil.rmtree(root / "videos/chunk-000/unused")
    dataset = open_dataset(root)
    assert (dataset.cameras, dataset.lengths) == (["top", "side"], [7])
    for part in ("1 of the 3 listed", "unused is declared", "camera top are left out: 1"):
        assert part in " ".join(dataset.problems)
    assert open_dataset(root, ReadOptions(cameras={"scene": "side"})).lengths == [9, 7]


def test_depth_is_not_taken_for_colour(v2):
    features = json.loads((v2 / "meta/info.json").read_text())["features"]
    make.edit_info(v2, features=features | {"d": {"dtype": "video", "info": {"video.is_depth_map": True}}})
    assert open_dataset(v2).problems == ["d is a depth stream and is left out."]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: make.write_video(root / VIDEO_V2, make.frames(1, 8)), "8 frames for its 9 steps"),
        (lambda root: make.write_video(root / VIDEO_V2, make.frames(1, 18)), "18 frames for its 9 steps"),
        (lambda root: (root / VIDEO_V2).write_bytes((root / VIDEO_V2).read_bytes()[:-5]), "8 frames"),
        (lambda root: (root / VIDEO_V2).write_bytes(b""), "cannot be read"),
        (lambda root: (root / VIDEO_V2).write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (lambda root: (root / ROWS_V2).write_bytes((root / ROWS_V2).read_bytes()[:-20]), "not a whole Parquet"),
        (lambda root: make.edit_rows(root / ROWS_V2, lambda rows: rows[:-1]), "8 rows for it; the metadata says 9"),
        (lambda root: make.edit_rows(root / ROWS_V2, lambda rows: rows[::-1]), "frame_index jumps"),
        (lambda root: set_last_action(root, [1.0]), "differ in length"),
        (lambda root: set_last_action(root, None), "differ in length"),
        (lambda root: set_last_action(root, [1.0, None]), "nan in its actions at step 8"),
        (lambda root: set_last_action(root, [0.0] * 9000), "the limit is 512"),
    ],
)
def test_a_damaged_episode_is_named_and_the_others_load(v2, damage, message):
    damage(v2)
    dataset = open_dataset(v2)
    with pytest.raises(DataError, match=f"v2#1 .*{message}"):
        dataset.load(1)
    assert_aligned(dataset.load(2), 2, range(7))


def set_last_action(root, action):
    make.edit_rows(root / ROWS_V2, lambda rows: [*rows[:-1], rows[-1] | {"action": action}])


def test_a_short_episode_does_not_borrow_the_next_ones_frames(v3):
    make.write_video(v3 / VIDEO_V3, [*make.frames(0, 6), *make.frames(1, 8), *make.frames(2, 7)])
    start, end = (f"videos/{CAMERA}/{edge}_timestamp" for edge in ("from", "to"))
    times = {0: (0, 0.6), 1: (0.6, 1.4), 2: (1.4, 2.1)}
    edit_episodes(v3, lambda record: record | dict(zip((start, end), times[record["episode_index"]], strict=True)))
    dataset = open_dataset(v3)
    with pytest.raises(DataError, match="8 frames for its 9 steps"):
        dataset.load(1)
    assert_aligned(dataset.load(2), 2, range(7))


def test_a_damaged_frame_names_its_episode(v2):
    content = (v2 / VIDEO_V2).read_bytes()
    (v2 / VIDEO_V2).write_bytes(content[:-60] + bytes(60))
    with pytest.raises(DataError, match=r"v2#1, camera top, frame \d"):
        list(open_dataset(v2).load(1).images["top"])


def test_a_length_that_is_no_number_is_shown(v2):
    (path := v2 / "meta/episodes.jsonl").write_text(path.read_text().replace('"length": 9', '"length": null'))
    with pytest.raises(DataError, match=r"length is None in .*'episode_index': 1"):
        open_dataset(v2)


def test_an_over_long_episode_is_refused_before_it_is_read(v2):
    (path := v2 / "meta/episodes.jsonl").write_text(path.read_text().replace('"length": 9', f'"length": {10**12}'))
    with pytest.raises(DataError, match="expected 2 to 200000"):
        open_dataset(v2).load(1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"codebase_version": "v1.6"}, "expected one of v2.0"),
        ({"features": None}, "cannot be read"),
        ({"video_path": None}, "video_path in info.json is None"),
        ({"data_path": "../{episode_index}.parquet"}, "a path inside the data set"),
        ({"data_path": "{episode}.parquet"}, "unknown placeholder"),
        ({"data_path": "elsewhere.parquet"}, "no episodes to read. 3 of the 3"),
    ],
)
def test_unusable_metadata_is_explained(v2, changes, message):
    make.edit_info(v2, **changes)
    with pytest.raises(DataError, match=message):
        open_dataset(v2)


@pytest.mark.parametrize("name", ["front_depth", "wristSegmentation", "rgb_cam.mask"])
def test_streams_named_as_depth_or_masks_are_read_only_on_request(tmp_path, name):
    root = make.lerobot(tmp_path, "v2.1", "image", cameras=("depth_cam_rgb", name))
    dataset = open_dataset(root)
    assert dataset.cameras == ["depth_cam_rgb"] and dataset.problems[0].startswith(name)
    assert_aligned(open_dataset(root, ReadOptions(cameras=[name])).load(0), 0, range(6))


def test_a_camera_in_few_episodes_does_not_cost_the_others(tmp_path):
    root = make.lerobot(tmp_path, "v2.1", cameras=(CAMERA, "side"))
    for path in sorted(root.glob("videos/*/side/*"))[1:]:
        path.unlink()
    assert_whole(root)
    assert "side is in only 1 of the 3" in open_dataset(root).problems[0]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_videos_in_another_folder_are_read_or_named(tmp_path, version):
    (make.lerobot(tmp_path, version) / "videos").rename(tmp_path / "video")
    assert_whole(tmp_path)
    assert "read from video/" in open_dataset(tmp_path).problems[0]
    (tmp_path / "video").rename(tmp_path / "clips")
    with pytest.raises(ConfigError, match=r"gives videos/.*holds clips/.*correct video_path"):
        open_dataset(tmp_path).load(0)


def test_rows_in_another_folder_are_named(v2):
    (v2 / "data").rename(v2 / "rows")
    with pytest.raises(DataError, match=r"gives data/.*holds rows/.*correct data_path"):
        open_dataset(v2)


def test_lance_storage_is_named(v3):
    shutil.rmtree(v3 / "data")
    (v3 / "frames.lance").mkdir()
    make.edit_info(v3, storage_format="lance")
    with pytest.raises(DataError, match=r"Lance storage \(frames.lance\); expected Parquet"):
        open_dataset(v3)


def test_frames_in_a_codec_that_is_not_read_are_not_called_damaged(tmp_path):
    root = make.lerobot(tmp_path, "v2.1", "image")
    make.edit_all_rows(root, lambda row: row | {CAMERA: {"bytes": b"\xff\x0a" + bytes(9)}})
    with pytest.raises(DataError, match=r"^The frames are JPEG XL"):
        open_dataset(root).load(0).images["top"][0]


@pytest.mark.parametrize(
    ("time", "message"), [(lambda step: step / 5, "timestamps give 5"), (lambda step: step % 4 / 10, "go back")]
)
def test_timestamps_that_contradict_the_rate_or_order_need_the_rate(v2, time, message):
    make.edit_all_rows(v2, lambda row: row | {"timestamp": time(row["frame_index"])})
    with pytest.raises(DataError, match=f"{message}.*data.recorded_fps=10"):
        open_dataset(v2).load(1)
    assert_aligned(open_dataset(v2, ReadOptions(recorded_fps=10)).load(1), 1, range(9))


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (None, ("eef[0]", "eef[1]", "gripper")),
        (["motor_0", "motor_1", "motor_2"], ("eef[0]", "eef[1]", "gripper")),
        (["x", "y", "jaw"], ("x", "y", "jaw")),
        ({"jaw": 2, "x": 0, "y": 1}, ("x", "y", "jaw")),
        ({"left": ["x", "y"], "right": ["x"]}, ("left.x", "left.y", "right.x")),
    ],
)
def test_modality_names_the_dimensions_that_info_does_not(v2, stored, expected):
    make.add_features(v2, {"observation.state": {"dtype": "float32", "shape": [3], "names": stored}})
    slices = {"gripper": {"start": 2, "end": 3}, "eef": {"start": 0, "end": 2}}
    (v2 / "meta/modality.json").write_text(json.dumps({"state": slices}))
    assert open_dataset(v2).load(0).state_names == expected


def test_joined_columns_keep_their_keys(v2):
    make.edit_all_rows(v2, lambda row: row | {"base": [0.0, 1.0], "gripper": 1.0})
    make.add_features(v2, {"base": {"dtype": "float32", "names": ["x", "y"]}, "gripper": {"dtype": "float32"}})
    episode = open_dataset(v2, ReadOptions(action=["action", "base", "gripper"])).load(0)
    assert episode.action_names == ("action[0]", "action[1]", "base.x", "base.y", "gripper")


def test_everything_that_the_user_must_supply_is_asked_for_at_once(v2):
    features = {key: {"dtype": "float32"} for key in ("observation.state", "action.arm", "action.hand")}
    make.edit_info(v2, fps=None, features=features | {CAMERA: {"dtype": "video"}})
    for name in ("tasks", "episodes"):
        path = v2 / f"meta/{name}.jsonl"
        path.write_text(path.read_text().replace(TASKS[0], " | ").replace(TASKS[1], ""))
    dataset = open_dataset(v2)
    assert (dataset.fps, dataset.tasks, len(dataset)) == (None, [], 3)
    with pytest.raises(ConfigError, match=r"(?s)data.action=.*action.arm, action.hand.*--fps.*--instruction"):
        dataset.load(0)
