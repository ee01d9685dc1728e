"""A data set that ravla writes, read by LeRobot itself. `make test-lerobot` runs this."""

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from ravla import Episode
from ravla.data import write_lerobot

FPS = 20


def episode(length, task, rng):
    colours = rng.integers(20, 236, (length, 1, 1, 3), np.uint8)
    images = {"top": np.tile(colours, (1, 48, 64, 1))}
    states, actions = rng.random((length, 3), np.float32), rng.random((length, 2), np.float32)
    return Episode(images, states, actions, task, FPS, "arm", action_names=("x", "y"))


def test_lerobot_reads_every_step_as_it_was_written(tmp_path):
    rng = np.random.default_rng(0)
    written = [episode(7, "open the door", rng), episode(5, "close it", rng)]
    write_lerobot(written, tmp_path / "data")
    ahead = {"action": [0, 1 / FPS]}
    dataset = LeRobotDataset("local/data", tmp_path / "data", delta_timestamps=ahead, video_backend="pyav")
    assert (len(dataset), dataset.num_episodes, dataset.fps, dataset.meta.robot_type) == (12, 2, FPS, "arm")
    assert list(dataset.features["action"]["names"]) == ["x", "y"]
    actions = np.concatenate([shown.actions for shown in written])
    assert np.allclose(dataset.meta.stats["action"]["mean"], actions.mean(0))
    steps = [(shown, step) for shown in written for step in range(len(shown))]
    for row, (shown, step) in enumerate(steps):
        item = dataset[row]
        assert item["task"] == shown.instruction and np.array_equal(item["observation.state"], shown.states[step])
        assert np.array_equal(item["action"], shown.actions[[step, min(step + 1, len(shown) - 1)]])
        frame = item["observation.images.top"].permute(1, 2, 0).numpy() * 255
        assert np.abs(frame - shown.images["top"][step]).max() < 6
