import pytest
import small

from ravla import Policy
from ravla.buffer.store import Store
from ravla.models.backbones.table import _load


@pytest.fixture(scope="session")
def stock():
    return small.model()


@pytest.fixture(scope="session")
def layouts(stock, tmp_path_factory):
    return {
        "transformers": small.save_transformers(stock, tmp_path_factory.mktemp("transformers")),
        "lerobot": small.save_lerobot(stock, tmp_path_factory.mktemp("lerobot")),
    }


@pytest.fixture(scope="session")
def arm_buffer(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("arm") / "buffer")
    for seed, task in enumerate(small.TASKS):
        for episode in small.episodes(4, task, seed):
            store.add(episode)
    return store.path


@pytest.fixture
def load(arm_buffer):
    """Makes a policy as a new process would, with no backbone left over from an earlier one."""

    def make(checkpoint, method=None, *overrides):
        _load.cache_clear()
        return Policy.load(checkpoint, arm_buffer, "cpu", method, overrides=overrides)

    return make
