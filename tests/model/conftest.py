import dots
import pytest

from ravla import Policy
from ravla.buffer.store import Store
from ravla.training.run import train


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
