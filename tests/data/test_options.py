import subprocess
import sys

import pytest
import recordings as make
from recordings import CAMERA, assert_aligned

from ravla.core.errors import ConfigError, DataError
from ravla.data import ReadOptions, open_dataset


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return make.lerobot(tmp_path_factory.mktemp("options") / "downloads/set", "v2.1", cameras=(CAMERA, "side"))


def read(root, **options):
    return open_dataset(root, ReadOptions.from_dict(options))


def test_episodes_are_chosen_by_number_and_by_task(root):
    assert read(root, episodes=[2, 0]).lengths == [6, 7]
    assert read(root, per_task=1).lengths == [6, 9]
    assert read(root, episodes=[1, 2], per_task=1).load(1).source.endswith("#2")


def test_one_instruction_makes_one_task(root):
    dataset = read(root, instruction="use  the door", per_task=2)
    assert (dataset.tasks, dataset.lengths, dataset.load(1).instruction) == (["use the door"], [6, 9], "use the door")


def test_cameras_are_chosen_and_renamed(root):
    assert list(read(root, cameras={"wrist": "side", "scene": CAMERA}).load(0).images) == ["wrist", "scene"]
    assert read(root, cameras=["top"]).cameras == ["top"]


def test_columns_are_sliced_and_joined(root):
    episode = read(root, state=["observation.state:1:3", "action"], action="action:1:2").load(1)
    assert (episode.states[4].tolist(), episode.actions[4].tolist()) == ([4, 0.5, -1, -4], [-4])
    assert episode.state_names == ("b", "c", "action[0]", "action[1]")


def test_red_and_blue_are_swapped_on_request(root):
    assert (
        read(root, swap_red_blue=True).load(0).images["top"][3] == read(root).load(0).images["top"][3][..., ::-1]
    ).all()


def test_actions_are_offset_on_request(root):
    assert_aligned(read(root, action_offset=2).load(0), 0, range(4), range(2, 6))
    assert_aligned(read(root, action_offset=-1).load(0), 0, range(1, 6), range(5))


def test_a_wrong_rate_is_corrected_without_touching_the_steps(root):
    episode = read(root, recorded_fps=25).load(1)
    assert episode.fps == 25
    assert_aligned(episode, 1, range(9))


def test_resampled_steps_aim_for_the_target_at_the_end_of_their_interval(root):
    dataset = read(root, fps=5, resample="absolute")
    assert (dataset.fps, dataset.lengths) == (5, [3, 5, 4])
    assert_aligned(dataset.load(1), 1, [0, 2, 4, 6, 8], [1, 3, 5, 7, 8])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fps": 5}, "recorded at 10 .* data.recorded_fps=5.* data.resample=absolute"),
        ({"fps": 4, "resample": "absolute"}, "such as 5, 3.333"),
        ({"fps": 30, "resample": "absolute"}, "a rate that divides it"),
        ({"fps": 5, "resample": "delta"}, "Only targets can be resampled"),
        ({"fps": float("nan")}, "--fps is nan"),
        ({"fps": True}, "--fps is True"),
        ({"instruction": " | "}, "--instruction"),
        ({"episodes": [1, 7, 8]}, "asks for 7-8, but .* has only 0-2"),
        ({"episodes": [-1]}, "--episodes"),
        ({"per_task": 0}, "--per-task is 0"),
        ({"cameras": {"scene": "tops"}}, "Did you mean 'top'.*top, side"),
        ({"cameras": {"scene": None}}, "data.cameras"),
        ({"state": ["qpos"]}, "observation.state, action"),
        ({"state": ["action:0:3"]}, "past its 2 dimensions"),
        ({"state": ["action:1:1"]}, "start below stop"),
        ({"action": []}, "data.action"),
        ({"split": "train"}, "no splits"),
        ({"camera": "top"}, "Did you mean 'cameras'"),
    ],
)
def test_a_wrong_option_names_the_fix(root, options, message):
    with pytest.raises(ConfigError, match=message):
        read(root, **options).load(0)


def test_a_data_set_is_found_below_the_given_folder(root):
    assert open_dataset(root.parent.parent).path == root


def test_paths_that_are_not_one_data_set_are_explained(root, tmp_path):
    for path, message in (
        (tmp_path / "absent", "does not exist"),
        (tmp_path, "expected a LeRobot folder"),
        (root / "meta/info.json", f"Give its folder, {root}"),
    ):
        with pytest.raises(DataError, match=message):
            open_dataset(path)
    for name in ("a", "b"):
        make.lerobot(tmp_path / name, "v2.1", "image")
    with pytest.raises(DataError, match="holds 2 data sets"):
        open_dataset(tmp_path)


def test_importing_loads_no_heavy_or_optional_library():
    code = "import sys, ravla.data; assert not {'torch', 'zarr', 'huggingface_hub'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
