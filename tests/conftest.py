import json
from contextlib import closing
from importlib.util import find_spec
from typing import NamedTuple

import dots
import pytest
from toy_arm import TINY, demonstration

from ravla import Policy
from ravla.buffer.store import Store
from ravla.cli import main
from ravla.data import write_lerobot
from ravla.training.run import train


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def ravla(capfd):
    """Runs a command in this process."""

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        return Result(ended.value.code, *capfd.readouterr())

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


@pytest.fixture(scope="session")
def world():
    if not find_spec("metaworld"):  # importing it here would choose a renderer that needs a screen
        pytest.skip("Meta-World is not installed")
    from ravla.sim.blocks import BlockWorld

    with closing(BlockWorld()) as made:
        yield made


@pytest.fixture(scope="session")
def dots_buffer(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("dots") / "buffer")
    for episode in dots.record(40):
        store.add(episode)
    return store.path


@pytest.fixture(scope="session")
def dots_checkpoint(dots_buffer):
    train([dots_buffer], dots_buffer.parent / "checkpoint", dots.small(200, "train.save_every=100"))
    return dots_buffer.parent / "checkpoint"


@pytest.fixture
def taught(dots_checkpoint):
    """Makes a trained policy that has been taught some new demonstrations."""

    def make(method=None, episodes=None, **options):
        policy = Policy.load(dots_checkpoint, method=method, backbone="dots:backbone", **options)
        policy.teach(episodes or dots.record(3, seed=500))
        return policy

    return make
