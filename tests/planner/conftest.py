import pytest

from ravla.planner import Planner


@pytest.fixture(scope="session")
def planner():
    return Planner.load(device="cpu")
