"""LIBERO under the benchmark's protocol (docs/libero.md), with its own physics and pictures at less cost."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from ravla.core.errors import SimulatorError
from ravla.robots.episode import Episode
from ravla.sim.base import Observation, Simulator
from ravla.sim.libero_scene import LiberoScene, move_bowl_and_plate
from ravla.sim.libero_tasks import MAX_STEPS, MOVED, LiberoTask, using_libero
from ravla.sim.rendering import Cameras, Pose

IMAGE_SIZE = 224
CAMERAS = {"scene": "agentview", "wrist": "robot0_eye_in_hand"}
SETTLING = np.tile([0.0, 0, 0, 0, 0, 0, -1], (10, 1))  # objects start a little above their supports
ON_RAMEKIN = "pick_up_the_black_bowl_on_the_ramekin_and_place_it_on_the_plate"
MUJOCO_3_4 = 340
log = logging.getLogger(__name__)


class Libero(Simulator):
    fps = 20.0
    robot = "libero"
    reusable = True

    def __init__(self, task: LiberoTask) -> None:
        self.task, self.instruction, self.max_steps = task, task.instruction, MAX_STEPS[task.suite]
        with using_libero(), _seeded(0):
            import mujoco
            from libero.libero.envs.env_wrapper import ControlEnv

            bare = {"use_camera_obs": False, "has_offscreen_renderer": False, "hard_reset": False}
            self.env: Any = ControlEnv(task.bddl_file, **bare).env
        if task.title == ON_RAMEKIN and mujoco.mj_version() >= MUJOCO_3_4:
            log.warning(
                "Since MuJoCo 3.4, the bowl of %s slides off its ramekin at the start, so the task is not the "
                "published one. For that, use Python 3.13 and mujoco==3.3.0.",
                task.name,
            )
        # LIBERO's reset rebuilds the model and lists these again, which changes where a seed puts the fixtures.
        self.env.object_property_initializers *= 2
        self.mujoco, self.model, self.data = mujoco, self.env.sim.model._model, self.env.sim.data._data
        self.arm, self.scene = self.env.robots[0], LiberoScene(self.env, CAMERAS["scene"])
        self.cameras = Cameras(self.model, IMAGE_SIZE)
        self._fixtures = self.model.body_pos.copy(), self.model.body_quat.copy()
        self._initial_states = task.initial_states()

    def reset(self, seed: int) -> None:
        """Start from the suite's initial state `seed` modulo their number, which is 50."""
        self.start(self._initial_states[seed % len(self._initial_states)], seed)
        if self.task.suite == MOVED:
            move_bowl_and_plate(self.scene, np.random.default_rng([seed, self.task.number]))

    def start(self, state: np.ndarray, seed: int) -> None:
        self.place(state, seed)
        self.settle()

    def place(self, state: np.ndarray, seed: int) -> None:
        """Reset to a `state` of time, qpos and qvel. The fixtures are not in it; `seed` places them."""
        from robosuite.utils.errors import RandomizationError

        self.model.body_pos[:], self.model.body_quat[:] = self._fixtures
        self.arm.gripper.current_action = np.zeros(1)
        with _seeded(seed):
            while True:
                with suppress(RandomizationError):
                    self.env.reset()
                    break
        sim = self.env.sim
        sim.set_state_from_flattened(state)
        sim.forward()
        self.arm.controller.sim = SimpleNamespace(model=sim.model, data=sim.data, forward=self._solve)

    def settle(self) -> None:
        for action in SETTLING:
            self.advance(action)

    def _solve(self) -> None:
        """`mj_forward`, where positions and velocities have not changed since `mj_step1`."""
        self.mujoco.mj_forwardSkip(self.model, self.data, self.mujoco.mjtStage.mjSTAGE_VEL, 1)

    def advance(self, action: np.ndarray) -> None:
        """robosuite's step, but with no observables, and with contacts found once a substep and not three times."""
        action = np.asarray(action, float)
        for substep in range(int(self.env.control_timestep / self.env.model_timestep)):
            self.mujoco.mj_step1(self.model, self.data)
            self._solve()  # the next solution starts from this one
            self.arm.control(action, policy_step=substep == 0)
            self.mujoco.mj_step2(self.model, self.data)
        self.env._post_process()  # lights the stove

    def step(self, action: np.ndarray) -> tuple[bool, bool]:
        self.advance(action)
        return self.succeeded(), False

    def succeeded(self) -> bool:
        return bool(self.env._check_success())

    @property
    def state(self) -> np.ndarray:
        """Hand position, axis-angle and finger joints.

        The hand points down, half a turn from the identity, where the shortest rotation would jump between π and -π.
        Like the evaluators, this keeps the quaternion's sign, so that the angle passes through π.
        """
        from robosuite.utils.transform_utils import quat2axisangle

        turn = quat2axisangle(np.roll(self.data.body(self.arm.robot_model.eef_name).xquat, -1))
        fingers = self.data.qpos[self.arm._ref_gripper_joint_pos_indexes]
        return np.concatenate([self.data.site_xpos[self.arm.eef_site_id], turn, fingers]).astype(np.float32)

    def observe(self) -> Observation:
        poses = [self.cameras.pose(self.data)]
        images = {camera: _Frames(self.cameras, camera, poses)[0] for camera in CAMERAS}
        return Observation(images, self.state, self.instruction)

    def expert_action(self) -> np.ndarray:
        raise SimulatorError(
            f"LIBERO has no scripted demonstrator. Replay recorded demonstrations with --from {self.task.file_name}."
        )

    def close(self) -> None:
        self.cameras.close()


class LiberoRollout:
    """An episode as it is run. A frame is rendered only if it is asked for, so a failed attempt costs none."""

    def __init__(self, simulator: Libero) -> None:
        self._simulator = simulator
        self.poses: list[Pose] = []
        self._states: list[np.ndarray] = []
        self.actions: list[np.ndarray] = []

    def step(self, action: np.ndarray) -> bool:
        """Note what is seen, run `action`, and say whether the task has succeeded."""
        simulator = self._simulator
        self.poses.append(simulator.cameras.pose(simulator.data))
        self._states.append(simulator.state)
        self.actions.append(action)
        return simulator.step(action)[0]

    def episode(self, source: str) -> Episode:
        simulator = self._simulator
        images = {camera: _Frames(simulator.cameras, camera, self.poses) for camera in CAMERAS}
        states, actions = np.stack(self._states), np.stack(self.actions)
        return Episode(images, states, actions, simulator.instruction, simulator.fps, simulator.robot, source)


class _Frames:
    """One camera's pictures as the evaluators send them: LIBERO's turned by 180°, which is upright but mirrored."""

    def __init__(self, cameras: Cameras, camera: str, poses: Sequence[Pose]) -> None:
        self._cameras, self._camera, self._poses = cameras, CAMERAS[camera], poses
        self._rendered: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self._poses)

    def __getitem__(self, step: int, /) -> np.ndarray:
        if step not in self._rendered:
            self._rendered[step] = self._cameras.render(self._camera, self._poses[step])[:, ::-1].copy()
        return self._rendered[step]


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """LIBERO draws from NumPy's global generator, which belongs to the caller."""
    before = np.random.get_state()
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        np.random.set_state(before)
