"""Other people's recordings, read in place where they are present."""

from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
import pytest

from ravla.core.errors import ConfigError
from ravla.data import ReadOptions, open_dataset

DATA = Path(__file__).resolve().parents[3] / "shared/data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the real recordings in ../shared/data are absent")
DROID = ReadOptions(
    instruction="move the cup", state=["observation.state.cartesian_position"], action=["action.joint_position"]
)


@pytest.mark.parametrize(
    ("name", "options", "action", "camera", "steps", "problem"),
    [
        ("lerobot_v21_g1", ReadOptions(), "action", "cam_high", 736, "98 of the 100"),
        ("lerobot_v20_gr1_sim", ReadOptions(), "action", "ego_view", 2096, "egoview is declared"),
        ("lerobot_v30_droid", DROID, "action.joint_position", "exterior_image_2_left", 722, "wrist_image_left"),
    ],
)
def test_lerobot_sets_match_a_plain_reading_of_their_files(name, options, action, camera, steps, problem):
    dataset = open_dataset(DATA / name, options)
    assert (dataset.cameras, sum(dataset.lengths)) == ([camera], steps)
    assert problem in dataset.problems[0]
    assert "valid" not in dataset.tasks
    episode, *_ = dataset
    stored = pq.read_table(min(dataset.path.glob("data/*/*.parquet")))[action].to_pylist()
    assert (episode.actions.ravel() == np.float32(stored).ravel()).all()
    with av.open(str(min(dataset.path.rglob("*.mp4")))) as container:
        for step, frame in zip(range(100), container.decode(video=0), strict=False):
            if step % 33 == 0:
                assert (episode.images[camera][step] == frame.to_ndarray(format="rgb24")).all()


def test_droid_asks_for_its_columns_and_instruction():
    with pytest.raises(ConfigError, match=r"(?s)data.state=.*data.action=.*--instruction"):
        open_dataset(DATA / "lerobot_v30_droid").load(0)


def test_bridge_keeps_its_real_cameras_although_all_are_marked_unused():
    dataset = open_dataset(DATA / "rlds_bridge", ReadOptions(fps=5))
    assert (len(dataset), dataset.cameras) == (25, ["image_0", "image_1", "image_2"])
    for episode in dataset:
        assert episode.states.shape == episode.actions.shape == (10, 7)
        assert all(frames[9].shape == (64, 64, 3) and frames[9].any() for frames in episode.images.values())


def test_libero_without_images_can_be_inspected_but_not_loaded():
    dataset = open_dataset(DATA / "libero_spatial", ReadOptions(per_task=3))
    assert (dataset.robot, len(dataset), len(dataset.tasks), dataset.cameras) == ("libero", 30, 10, [])
    with pytest.raises(ConfigError, match="no camera images"):
        dataset.load(0)
