import json
import shutil

import h5py
import numpy as np
import pytest
import recordings as make
from recordings import assert_aligned

from ravla.core.errors import ConfigError, DataError
from ravla.data import ReadOptions, open_dataset

WORDED = ReadOptions(instruction="lift it")


def write(path, arrays, attributes=None):
    with h5py.File(path, "a") as file:
        for key, array in arrays.items():
            if key in file:
                del file[key]
            file.create_dataset(key, data=array, chunks=(4, *array.shape[1:]) if array.ndim == 4 else None)
        for group, values in (attributes or {}).items():
            file[group].attrs.update(values)
    return path


def demo(number, length, observations):
    arrays = {"actions": make.actions(number, length), "states": np.ones((length, 40))}
    arrays |= {f"obs/{key}": values for key, values in observations.items()}
    return {f"data/demo_{number}/{key}": values for key, values in arrays.items()}


def robomimic(path):
    arrays = {"mask/valid": np.array([b"demo_10"])}
    for number, shown in ((10, 1), (2, 2)):
        observations = {"robot0_eef_pos": make.states(shown, 6), "agentview_image": make.frames(shown, 6)}
        observations |= {"robot0_eef_quat": np.zeros((6, 4)), "robot0_gripper_qpos": np.zeros((6, 2))}
        observations |= {"agentview_depth": np.zeros((6, 16, 24, 1)), "nested/force": np.ones(6)}
        arrays |= demo(number, 6, observations) | {f"data/demo_{number}/actions": make.actions(shown, 6)}
    attributes = {"data": {"env_args": json.dumps({"env_kwargs": {"control_freq": 20}})}}
    return write(path, arrays, attributes | {"data/demo_2": {"ep_meta": json.dumps({"lang": "lift the cube"})}})


def libero(path, **attributes):
    images = make.frames(0, 6)
    images[:, 0, 0] = 0
    observations = {"agentview_rgb": images, "eye_in_hand_rgb": images}
    observations |= {"ee_states": np.tile(make.states(0, 6), 2), "gripper_states": np.zeros((6, 2))}
    return write(path, demo(0, 6, observations), {"data": attributes})


def aloha(path, number, images=None, **attributes):
    arrays = {"action": make.actions(number, 5), "observations/qpos": make.states(number, 5)}
    arrays["observations/images/cam_high"] = make.frames(number, 5) if images is None else images
    return write(path, arrays, {"/": attributes})


def test_robomimic_demos_come_in_numeric_order(tmp_path):
    dataset = open_dataset(path := robomimic(tmp_path / "lift.hdf5"))
    assert (dataset.format, dataset.fps, dataset.cameras) == ("Robomimic HDF5", 20, ["agentview_image"])
    assert "states" not in dataset.columns
    episode = dataset.load(0)
    assert (episode.source, episode.instruction, episode.states.shape) == (f"{path}#2", "lift the cube", (6, 9))
    assert_aligned(episode, 2, range(6))
    with pytest.raises(DataError, match=r"#10 .*--instruction"):
        dataset.load(1)


def test_robomimic_masks_and_nested_columns_can_be_chosen(tmp_path):
    path = robomimic(tmp_path / "lift.hdf5")
    (episode,) = open_dataset(path, ReadOptions(instruction="x", split="valid", state=["robot0_eef_pos", "force"]))
    assert_aligned(episode, 1, range(6))
    with pytest.raises(ConfigError, match="Expected one of: valid"):
        open_dataset(path, ReadOptions(split="test"))


def test_a_damaged_demo_does_not_hide_the_later_ones(tmp_path):
    dataset = open_dataset(write(robomimic(tmp_path / "a.h5"), {}, {"data/demo_2": {"ep_meta": "{"}}), WORDED)
    assert "#2 cannot be read" in dataset.problems[0]
    assert dataset.load(0).source.endswith("#10")


def test_isaac_lab_failures_are_left_out(tmp_path):
    rate = {"env_args": json.dumps({"sim_args": {"dt": 0.01, "decimation": 4}})}
    dataset = open_dataset(write(robomimic(tmp_path / "a.h5"), {}, {"data": rate, "data/demo_2": {"success": False}}))
    assert (dataset.fps, len(dataset)) == (25, 1)
    assert "#2 is marked as a failure" in dataset.problems[0]


def test_liberos_own_files_are_turned_and_their_late_observations_realigned(tmp_path):
    libero(tmp_path / "LIVING_ROOM_SCENE2_open_the_box_demo.hdf5", problem_info="{}", bddl_file_name="box.bddl")
    (episode,) = dataset = open_dataset(tmp_path)
    assert (episode.robot, episode.fps, episode.instruction) == ("libero", 20, "open the box")
    assert (dataset.cameras, dataset.lengths, episode.states.shape) == (["scene", "wrist"], [5], (5, 8))
    assert_aligned(episode, 0, range(5), range(1, 6))
    assert not episode.images["scene"][0][-1, -1].any()


def test_replayed_libero_files_are_already_aligned(tmp_path):
    assert_aligned(open_dataset(libero(tmp_path / "open_the_box_demo.hdf5")).load(0), 0, range(6))
    libero(tmp_path / "shut_the_box_demo.hdf5", bddl_file_name="box.bddl")
    with pytest.raises(ConfigError, match="separately"):
        open_dataset(tmp_path)


def test_upright_libero_files_are_only_mirrored(tmp_path):
    path = libero(tmp_path / "open_demo.hdf5", macros_image_convention="opencv")
    assert not open_dataset(path).load(0).images["scene"][0][0, -1].any()


def test_an_aloha_folder_is_read_past_a_damaged_file(tmp_path):
    aloha(tmp_path / "episode_10.hdf5", 1)
    aloha(tmp_path / "episode_2.hdf5", 2)
    (cut := aloha(tmp_path / "episode_0.hdf5", 0)).write_bytes(cut.read_bytes()[:3000])
    dataset = open_dataset(tmp_path, WORDED)
    assert [episode.source.rpartition("#")[2] for episode in dataset] == ["2", "10"]
    assert_aligned(dataset.load(1), 1, range(5))
    assert "episode_0.hdf5 cannot be read" in dataset.problems[0]
    assert (dataset.fps, open_dataset(tmp_path, ReadOptions(fps=30)).fps) == (50, 30)


def test_mobile_aloha_jpegs_get_their_colours_back(tmp_path):
    files = [make.encode(image[..., ::-1], "JPEG").ljust(2000, b"\0") for image in make.frames(1, 5)]
    path = aloha(tmp_path / "episode_1.hdf5", 1, np.array([list(file) for file in files], np.uint8), compress=True)
    episode = open_dataset(write(path, {"base_action": np.zeros((5, 2))}), WORDED).load(0)
    assert_aligned(episode, 1, range(5))
    assert episode.actions.shape == (5, 4)
    assert (
        open_dataset(path, ReadOptions(instruction="x", swap_red_blue=False)).load(0).images["cam_high"][0][0, 0, 0]
        > 190
    )


def ragged(files):
    array = np.empty(len(files), h5py.vlen_dtype(np.uint8))
    array[:] = [np.frombuffer(file + bytes(i), np.uint8) for i, file in enumerate(files)]
    return array


@pytest.mark.parametrize(
    "store",
    [
        lambda images: np.array([make.encode(image) for image in images]),
        lambda images: ragged([make.encode(image) for image in images]),
        lambda images: images.transpose(0, 3, 1, 2) / 255,
        lambda images: np.concatenate([images, images[..., :1]], axis=3),
    ],
)
def test_other_ways_of_storing_images(tmp_path, store):
    assert_aligned(open_dataset(aloha(tmp_path / "a.h5", 1, store(make.frames(1, 5))), WORDED).load(0), 1, range(5))


def test_too_few_frames_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"#3 .*cam_high has 4 rows"):
        open_dataset(aloha(tmp_path / "episode_3.hdf5", 3, make.frames(3, 4)), WORDED).load(0)


@pytest.mark.parametrize(
    ("key", "shape"), [("observations/images/cam_high", (5, 90_000, 90_000, 3)), ("action", (5, 10**10))]
)
def test_huge_arrays_are_refused_before_they_are_read(tmp_path, key, shape):
    with h5py.File(path := aloha(tmp_path / "a.h5", 0), "a") as file:
        del file[key]
        file.create_dataset(key, shape, np.uint8, chunks=True)
    with pytest.raises(DataError, match="the limit is"):
        open_dataset(path, WORDED).load(0)


@pytest.mark.parametrize("group", ["camera_obs", "obs/cameras", "images"])
def test_cameras_are_found_in_any_group_and_told_from_other_streams(tmp_path, group):
    images = make.frames(1, 6)
    streams = {f"{group}/{name}": images for name in ("head", "semantic_segmentation", "normals")}
    streams |= {f"{group}/range": images[..., :1], "next_obs/head": images, "goal": images[:4]}
    arrays = demo(1, 6, {"q": make.states(1, 6)}) | {f"data/demo_1/{key}": value for key, value in streams.items()}
    dataset = open_dataset(write(tmp_path / "a.h5", arrays), ReadOptions(instruction="x", fps=5, state="q"))
    assert dataset.cameras == ["cameras/head" if "/" in group else "head"]
    assert all(name in " ".join(dataset.problems) for name in ("segmentation", "normals", "range", "goal"))
    assert_aligned(dataset.load(0), 1, range(6))


def test_a_file_with_only_depth_says_so(tmp_path):
    with pytest.raises(ConfigError, match=r"no camera images in any group.*cam_high, of shape \(16, 48\)"):
        open_dataset(aloha(tmp_path / "a.h5", 0, np.ones((5, 16, 48))), WORDED).load(0)


@pytest.mark.parametrize("chunks", [None, (1, 16, 24, 3)])
def test_frames_that_a_killed_recorder_never_wrote_are_not_black(tmp_path, chunks):
    aloha(tmp_path / "episode_0.hdf5", 0)
    with h5py.File(aloha(tmp_path / "episode_1.hdf5", 1), "a") as file:
        del file[key := "observations/images/cam_high"]
        array = file.create_dataset(key, (5, 16, 24, 3), np.uint8, chunks=chunks)
        if chunks:
            array[:3] = make.frames(1, 3)
    dataset = open_dataset(tmp_path, WORDED)
    assert len(dataset) == 1 and "#1 is unfinished and is left out: some rows" in dataset.problems[0]


@pytest.mark.parametrize("damage", ["cut", "short", "no actions"])
def test_the_demos_before_an_unfinished_one_are_read(tmp_path, damage):
    path = tmp_path / "a.h5"
    for number in range(3):
        images = make.frames(number, 4 if (number, damage) == (2, "short") else 6)
        arrays = demo(number, 6, {"q": make.states(number, 6), "rgb": images})
        write(
            path, {key: rows for key, rows in arrays.items() if (damage, key) != ("no actions", "data/demo_2/actions")}
        )
    if damage == "cut":
        make.cut(path, 6000)
    dataset = open_dataset(path, ReadOptions(instruction="x", fps=5, state="q"))
    assert len(dataset) == 2 and "#2 " in dataset.problems[0]
    for number, episode in enumerate(dataset):
        assert_aligned(episode, number, range(6))


def test_a_file_that_its_recorder_never_closed_is_read(tmp_path):
    with h5py.File(tmp_path / "open.h5", "w", libver="latest") as file:
        file.update(demo(1, 6, {"q": make.states(1, 6), "rgb": make.frames(1, 6)}))
        file.flush()
        left = shutil.copy(file.filename, tmp_path / "killed.h5")
    dataset = open_dataset(left, ReadOptions(instruction="x", fps=5, state="q"))
    assert "never closed" in dataset.problems[0]
    assert_aligned(dataset.load(0), 1, range(6))


def test_a_missing_filter_is_not_called_damage(tmp_path):
    with h5py.File(path := aloha(tmp_path / "a.h5", 0), "a") as file:
        del file["action"]
        file.create_dataset("action", (5, 2), "f4", compression=400, allow_unknown_filter=True)
    with pytest.raises(ConfigError, match="filter 400, which is not installed"):
        open_dataset(path, WORDED).load(0)


def test_each_aloha_file_keeps_its_own_colour_order_and_a_stored_rate_is_used(tmp_path):
    aloha(tmp_path / "episode_0.hdf5", 0, fps=30)
    aloha(tmp_path / "episode_1.hdf5", 1, make.frames(1, 5)[..., ::-1], compress=True, fps=30)
    first, second = open_dataset(tmp_path, WORDED)
    assert_aligned(first, 0, range(5))
    assert_aligned(second, 1, range(5))
    assert first.fps == 30


def test_the_assumed_rate_gives_way_to_timestamps(tmp_path):
    path = write(aloha(tmp_path / "a.h5", 0), {"timestamp": np.arange(5) / 25})
    with pytest.raises(DataError, match=r"data\.recorded_fps=25"):
        open_dataset(path, WORDED).load(0)


def test_a_libero_file_named_for_another_task_is_in_doubt(tmp_path):
    stored = {"problem_info": json.dumps({"language_instruction": "Open the middle layer of the drawer"})}
    assert open_dataset(libero(tmp_path / "open_the_middle_drawer_demo.hdf5", **stored)).problems == []
    with pytest.raises(DataError, match=r"data.task_from=filename or data.task_from=metadata"):
        open_dataset(libero(tmp_path / "my_demo.hdf5", **stored)).load(0)


def test_dimensions_are_named_by_their_keys_or_attributes(tmp_path):
    attributes = {"observations/qpos": {"names": ["a", "b", "c"]}}
    episode = open_dataset(
        write(aloha(tmp_path / "a.h5", 0), {"base_action": np.ones((5, 2))}, attributes), WORDED
    ).load(0)
    assert episode.state_names == ("a", "b", "c")
    assert episode.action_names == ("action[0]", "action[1]", "base_action[0]", "base_action[1]")


def test_an_unknown_layout_is_described(tmp_path):
    with pytest.raises(DataError, match="holds joints; expected data/demo_0"):
        open_dataset(write(tmp_path / "a.h5", {"joints": np.zeros(3)}))
