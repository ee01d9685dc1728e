from contextlib import closing
from importlib.util import find_spec

import pytest

from ravla.planner import Planner


@pytest.fixture(scope="session")
def world():
    if not find_spec("metaworld"):  # importing it here would choose a renderer that needs a screen
        pytest.skip("Meta-World is not installed")
    from ravla.sim.blocks import BlockWorld

    with closing(BlockWorld()) as made:
        yield made


@pytest.fixture(scope="session")
def planner():
    return Planner.load(device="cpu")
