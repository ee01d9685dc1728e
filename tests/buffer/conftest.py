import json
from dataclasses import dataclass

import pytest
from toy_arm import ROOT, TINY, demonstration

from ravla.cli import main
from ravla.data import write_lerobot


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def examples_are_importable(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


@pytest.fixture
def ravla(capsys):
    """Run a command in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        return Result(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    """Six demonstrations of two tasks, as a LeRobot data set. Tests copy it before changing it."""
    path = tmp_path_factory.mktemp("recording") / "arm"
    write_lerobot(map(demonstration, range(6)), path)
    return path


@pytest.fixture
def indexed(ravla, recording, tmp_path):
    """A buffer of that recording."""
    assert ravla("index", recording, "-o", tmp_path / "buffer", *TINY).status == 0
    return tmp_path / "buffer"
