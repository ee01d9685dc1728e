from contextlib import closing

import h5py
import numpy as np
import pytest

from ravla.sim import make_simulator


@pytest.fixture(scope="session")
def stove():
    """Goal's "put the bowl on the stove". The stove is a mirror, which is the hard case for rendering."""
    with closing(make_simulator("libero_goal/1")) as simulator:
        yield simulator


@pytest.fixture(scope="session")
def write_demonstrations():
    """Writes a task's file, in which a demonstration that succeeds has its object at the goal from the start."""

    def write(simulator, folder, outcomes):
        [(_, thing, site)] = simulator.scene.problem["goal_state"]
        folder.mkdir(parents=True, exist_ok=True)
        with h5py.File(folder / simulator.task.file_name, "w") as file:
            for number, succeeds in outcomes.items():
                simulator.reset(0)
                if succeeds:
                    simulator.scene.placement(thing)[0][:] = simulator.data.site(site).xpos + np.array([0, 0, 0.03])
                demo = file.create_group(f"data/demo_{number}")
                demo.attrs["init_state"] = simulator.env.sim.get_state().flatten()
                size = 0.4 + len(demo.attrs["init_state"]) / 1000  # tasks move alike, but are no copies of each other
                demo["actions"] = np.random.default_rng(number).uniform(-size, size, (6, 7))
        return folder / simulator.task.file_name

    return write
