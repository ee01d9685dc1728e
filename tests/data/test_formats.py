"""A new format is one class and one row of the table."""

import numpy as np
import pytest
import recordings as make

from ravla.core.errors import ConfigError, DataError
from ravla.data import ReadOptions, formats, open_dataset
from ravla.data.reader import Entry, Reader


class Npz(Reader):
    description = "a NumPy .npz file of one episode"
    suffix = ".npz"
    format = "NumPy"

    def __init__(self, path, options):
        super().__init__(path, options)
        with np.load(path) as file:
            self.fps = float(file["fps"])
            self.entries = [Entry(path, 0, len(file["actions"]), str(file["task"]))]
        self.cameras, self.columns = {"scene": "images"}, ["states", "actions"]
        self.state, self.action = ["states"], ["actions"]

    def column(self, entry, key):
        with np.load(entry.path) as file:
            return file[key]

    def frames(self, entry, key):
        return self.column(entry, key)


def test_a_listed_reader_is_found_named_and_given_the_options(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "FORMATS", [*formats.FORMATS, Npz])
    with pytest.raises(DataError, match=r"folder or zip; or a NumPy \.npz file"):
        open_dataset(tmp_path)
    rows, images = np.arange(12.0).reshape(4, 3), np.zeros((4, 8, 8, 3), np.uint8)
    np.savez(tmp_path / "wave.npz", states=rows, actions=-rows, images=images, fps=10, task="wave")
    (episode,) = open_dataset(tmp_path, ReadOptions(state=["states:0:2"]))
    assert (episode.instruction, episode.fps, episode.images["scene"][3].shape) == ("wave", 10, (8, 8, 3))
    assert np.array_equal(episode.states, rows[:, :2]) and np.array_equal(episode.actions, -rows)
    with pytest.raises(ConfigError, match="has no splits"):
        open_dataset(tmp_path, ReadOptions(split="train"))


def test_a_marked_folder_is_not_taken_for_its_loose_files(tmp_path):
    folder = make.lerobot(tmp_path / "set", "v2.1")
    (folder / "notes.h5").touch()
    assert open_dataset(folder).format == "LeRobot v2.1"
