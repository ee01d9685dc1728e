import pytest

from ravla.motion import Planner


@pytest.fixture(scope="session")
def planner():
    return Planner.load()
