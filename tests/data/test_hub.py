import shutil
from pathlib import Path

import huggingface_hub
import pytest
import recordings as make
from recordings import assert_aligned

from ravla.core.errors import DataError
from ravla.data import open_dataset


class Hub:
    """Stands in for the Hub's client, with one data set."""

    def __init__(self, folder):
        self.remote, self.cache = make.lerobot(folder / "remote", "v2.1"), folder / "snapshots/c0ffee"
        self.online, self.revisions, self.downloads = True, [], []

    def snapshot_download(self, repo, *, repo_type, revision, allow_patterns):
        assert (repo_type, allow_patterns) == ("dataset", "meta/*")
        if repo != "lab/doors":
            raise OSError("404 Client Error.\nDetails")
        self.revisions.append(revision)
        shutil.copytree(self.remote / "meta", self.cache / "meta", dirs_exist_ok=True)
        return str(self.cache)

    def list_repo_files(self, repo, *, repo_type, revision):
        if not self.online:
            raise OSError("no connection")
        return [path.relative_to(self.remote).as_posix() for path in self.remote.rglob("*") if path.is_file()]

    def hf_hub_download(self, repo, name, *, repo_type, revision):
        assert revision == "c0ffee"
        self.downloads.append(name)
        (self.cache / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(self.remote / name, self.cache / name)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path)
    for name in ("snapshot_download", "list_repo_files", "hf_hub_download"):
        monkeypatch.setattr(huggingface_hub, name, getattr(hub, name))
    monkeypatch.chdir(tmp_path)
    return hub


def test_only_the_episodes_that_are_loaded_are_downloaded(hub):
    dataset = open_dataset("lab/doors")
    assert (len(dataset), dataset.problems, hub.downloads) == (3, [], [])
    assert_aligned(dataset.load(1), 1, range(9))
    assert [Path(name).name for name in hub.downloads] == ["episode_000001.parquet", "episode_000001.mp4"]


def test_what_was_downloaded_is_read_offline(hub):
    open_dataset("lab/doors").load(1)
    hub.online = False
    dataset = open_dataset("lab/doors")
    assert dataset.lengths == [9]
    assert "left out: 0, 2" in dataset.problems[0]


def test_a_mistyped_local_path_is_not_sent_to_the_hub(hub):
    Path("lab").mkdir()
    with pytest.raises(DataError, match="does not exist; expected"):
        open_dataset("lab/doors")
    assert len(open_dataset("hf://datasets/lab/doors@v2.1")) == 3
    assert hub.revisions == ["v2.1"]


def test_an_unknown_id_is_explained(hub):
    with pytest.raises(DataError, match=r"does not exist here, .*\(404 Client Error\)"):
        open_dataset("lab/drawers")
