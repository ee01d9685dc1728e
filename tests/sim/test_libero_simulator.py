"""ravla's LIBERO against LIBERO's own environment."""

from contextlib import closing

import h5py
import numpy as np
import pytest

from ravla import RobotSpec
from ravla.buffer.store import Store
from ravla.data import open_dataset
from ravla.sim import make_simulator, suite_tasks
from ravla.sim.libero import CAMERAS, SETTLING, LiberoRollout

SEED = 1003
ACTIONS = np.repeat([[0.5, 0.6, -0.7, 0.1, 0, 0.3, -1], [-0.4, 0.8, -0.5, 0, -0.2, 0, 1]], 6, axis=0)


@pytest.fixture(scope="module")
def original(stove):
    """What the common evaluators get at each of ACTIONS, with raw pictures at every fourth, and the final qpos."""
    from libero.libero.envs import OffScreenRenderEnv
    from robosuite.utils.transform_utils import quat2axisangle

    stove.close()  # robosuite frees whichever GL context is current
    env = OffScreenRenderEnv(bddl_file_name=stove.task.bddl_file, use_camera_obs=False)
    env.seed(SEED)
    env.reset()
    model = env.sim.model._model
    model.vis.quality.offsamples, model.mat_reflectance[:] = 0, 0
    env.sim._render_context_offscreen._set_mujoco_context_and_buffers()
    env.set_init_state(stove.task.initial_states()[3])
    for action in SETTLING:
        env.step(action)
    states, pictures = [], {camera: [] for camera in CAMERAS}
    for step, action in enumerate(ACTIONS):
        seen = env.step(action)[0]
        states.append([*seen["robot0_eef_pos"], *quat2axisangle(seen["robot0_eef_quat"]), *seen["robot0_gripper_qpos"]])
        for camera, frames in pictures.items():
            frames.append(frames[-1] if step % 4 else env.sim.render(224, 224, camera_name=CAMERAS[camera]))
    qpos = env.sim.data.qpos.copy()
    env.close()
    return np.array(states), {camera: np.stack(frames) for camera, frames in pictures.items()}, qpos


@pytest.fixture(scope="module")
def ours(stove, original):
    stove.reset(5)
    for action in ACTIONS:  # an earlier episode, which ends with the gripper closed, must leave no trace
        stove.step(action)
    stove.reset(SEED)
    take = LiberoRollout(stove)
    for action in ACTIONS:
        take.step(action)
    return take.episode("test"), stove.data.qpos.copy()


def test_physics_state_and_pictures_are_liberos_own(ours, original):
    (episode, qpos), (states, pictures, their_qpos) = ours, original
    assert np.abs(qpos - their_qpos).max() < 1e-9
    # robosuite reads its sensors one 2 ms substep earlier.
    assert np.abs(episode.states[1:] - states[:-1]).max() < 0.003 < np.abs(episode.states - states)[:, :3].max()
    for camera, frames in pictures.items():
        for step in (0, 4, 8):
            assert np.array_equal(episode.images[camera][step + 1], frames[step, ::-1, ::-1])


def test_a_file_in_liberos_own_layout_indexes_as_the_simulator_shows_it(stove, ours, original, tmp_path):
    episode, (states, pictures, _) = ours[0], original
    with h5py.File(tmp_path / stove.task.file_name, "w") as file:
        file.create_group("data").attrs.update(bddl_file_name="x.bddl", macros_image_convention="opengl")
        arrays = {"actions": ACTIONS, "obs/ee_states": states[:, :6], "obs/gripper_states": states[:, 6:]}
        arrays |= {"obs/agentview_rgb": pictures["scene"], "obs/eye_in_hand_rgb": pictures["wrist"]}
        file.create_group("data/demo_0").update(arrays)
    [read] = open_dataset(tmp_path)
    assert read.instruction == episode.instruction == "put the bowl on the stove"
    assert np.array_equal(read.actions, episode.actions[1:]) and np.abs(read.states - episode.states[1:]).max() < 0.003
    assert all(np.array_equal(read.images[camera][4], episode.images[camera][5]) for camera in CAMERAS)
    (store := Store(None)).add(read)
    assert store.spec == RobotSpec.load("libero")


def test_seeds_repeat_and_differ_and_leave_the_callers_generator_alone(stove):
    np.random.seed(0)
    starts = []
    for seed in (7, 8, 7):
        stove.reset(seed)
        starts.append(np.append(stove.data.qpos, stove.model.body_pos))
    assert np.array_equal(starts[0], starts[2]) and not np.allclose(starts[0], starts[1], atol=1e-3)
    assert np.random.random() == np.random.RandomState(0).random()


def test_the_axis_angle_passes_through_half_a_turn_without_a_jump(stove):
    stove.reset(0)
    turns = []
    for roll in [0.4] * 4 + [-0.4] * 10:
        stove.step(np.array([0, 0, 0, roll, 0, 0, -1]))
        turns.append(stove.state[3:6])
    angles = np.linalg.norm(turns, axis=1)
    assert angles.min() < np.pi - 0.05 and angles.max() > np.pi + 0.05 and np.abs(np.diff(turns, axis=0)).max() < 0.1


def test_every_suite_has_its_tasks_worded_as_their_files_are():
    sizes = {"libero_spatial": 10, "libero_object": 10, "libero_goal": 10, "libero_10": 10, "libero_90": 90}
    assert {suite: len(suite_tasks(suite)) for suite in sizes} == sizes
    assert suite_tasks("libero_10")["libero_10/8"] == "put both moka pots on the stove"


@pytest.mark.parametrize(("number", "with_bowl"), [(3, "cookies_1"), (7, "flat_stove_1")])
def test_the_harder_case_moves_bowl_and_plate_to_where_they_stay(number, with_bowl):
    with closing(make_simulator(f"libero_spatial_moved/{number}")) as simulator:

        def positions():
            return {name: simulator.scene.position(name) for name in simulator.scene.bodies}

        for seed in (1000, 1001, 1002):
            simulator.start(simulator.task.initial_states()[seed - 1000], seed)
            usual = positions()
            simulator.reset(seed)
            shifts = {name: at - usual[name] for name, at in positions().items() if (at != usual[name]).any()}
            assert set(shifts) == {"akita_black_bowl_1", "plate_1", with_bowl}
            assert all(0.05 <= np.linalg.norm(shift) <= 0.1 and shift[2] == 0 for shift in shifts.values())
            assert np.allclose(shifts[with_bowl], shifts["akita_black_bowl_1"])
            put = positions()
            assert not any(simulator.step(action)[0] for action in SETTLING)
            assert all(np.linalg.norm(at - put[name]) < 0.002 for name, at in positions().items())
        simulator.reset(seed)
        assert all(np.array_equal(at, put[name]) for name, at in positions().items())
