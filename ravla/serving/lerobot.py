"""A LeRobot robot as the control loop sees one. Imports nothing of LeRobot's."""

import inspect
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from ravla.core.errors import RobotError
from ravla.robots.spec import ABSOLUTE, VELOCITY, RobotSpec
from ravla.serving.reply import Images

_VELOCITY = re.compile(r"[._]vel(ocity)?$|^remote\.[lr][xy]$")  # a Unitree G1 walks by a remote's sticks
_POSITION = re.compile(r"\.(pos|q)$")
_BUTTON = "remote.button."  # that remote's, which act for as long as they are pressed
_LEKIWI = {"lekiwi", "lekiwi_client"}  # one robot, driven on board or over the network
_ALWAYS_RELEASED = {"yam_follower", "bi_yam_follower", "unitree_g1"}
_LINGER_MS = 1000
log = logging.getLogger(__name__)


class LeRobotArm:
    """Checks `robot` against `spec` at once, and is connected inside a `with` block.

    Leaving the block keeps the motors on where the driver can, unless `release` was called.
    """

    def __init__(self, robot: Any, spec: RobotSpec) -> None:
        self.robot, self.spec = robot, spec
        self.falls_on_disconnect = robot.robot_type in _ALWAYS_RELEASED
        if spec.name not in _names(robot):
            raise RobotError(
                f"This robot is a {robot.robot_type!r}, but the demonstrations are of {spec.name!r}. If they are of "
                f"this robot, index them with --robot {robot.robot_type}."
            )
        features = robot.observation_features
        cameras = [key for key, kind in features.items() if isinstance(kind, tuple)]
        if any(camera not in cameras for camera in spec.cameras):
            raise RobotError(
                f"The robot has the cameras {cameras}; the demonstrations have {list(spec.cameras)}. "
                "Use those names in --robot.cameras."
            )
        joints = [key for key, kind in features.items() if kind is float]
        named = not any(name.endswith("]") for name in spec.state_names)  # and not merely numbered within a column
        self._state_keys, self._action_keys = list(spec.state_names * named) or joints, list(robot.action_features)
        if len(self._state_keys) != spec.state_dim or not set(self._state_keys) <= set(joints):
            listed = list(spec.state_names) or f"{spec.state_dim} values"
            raise RobotError(f"The robot reports {joints}; the demonstrations have {listed}. Record with this robot.")
        if len(self._action_keys) != spec.action_dim:
            raise RobotError(
                f"The robot takes {self._action_keys}; the demonstrations have {spec.action_dim} action values. "
                "Record with this robot."
            )
        if set(self._action_keys) == set(self._state_keys):
            self._action_keys = self._state_keys  # a recording lists both in one order
        if set(spec.action_names) == set(self._action_keys):
            self._action_keys = list(spec.action_names)
        self._velocities = np.array([bool(_VELOCITY.search(key)) for key in self._action_keys])
        self._buttons = np.array([key.startswith(_BUTTON) for key in self._action_keys])
        for key, kind in zip(self._action_keys, spec.kinds, strict=True):
            if _POSITION.search(key) and kind != ABSOLUTE:
                raise RobotError(
                    f"The robot takes position targets, such as {key}, but the buffer holds that to be a {kind}. "
                    "Index the demonstrations into a new buffer with robot.actions=absolute, or with a list of kinds."
                )
        self._velocities |= np.array(spec.kinds) == VELOCITY
        self._sent: np.ndarray | None = None
        self._kept_on: list[Any] = []  # the configs that would have turned the motors off

    def __enter__(self) -> Self:
        with _hardware("connect"):
            if "calibrate" in inspect.signature(self.robot.connect).parameters:
                self.robot.connect(calibrate=False)  # a new calibration would change what the demonstrations mean
            else:
                self.robot.connect()
            if commands := getattr(self.robot, "zmq_cmd_socket", None):
                commands.linger = _LINGER_MS  # or a LeKiwi's client waits for ever to disconnect from a lost host
            calibrated = self.robot.is_calibrated
        if not calibrated:
            self.__exit__()
            raise RobotError(
                f"The motors do not match the calibration of --robot.id={self.robot.id}. Give the id that the "
                "demonstrations were recorded with, or restore its calibration with lerobot-calibrate."
            )
        # Changed now and not at the end, since a LeRobot robot also disconnects when it is garbage-collected.
        self._kept_on = [own for own in _configs(self.robot) if getattr(own, "disable_torque_on_disconnect", False)]
        for config in self._kept_on:
            config.disable_torque_on_disconnect = False
        return self

    def __exit__(self, failure: object = None, *_: object) -> None:
        try:
            with _hardware("disconnect"):
                self.robot.disconnect()
        except RobotError as error:
            if failure is None:
                raise
            log.warning("%s", error)  # the first failure is the one to report

    def release(self) -> None:
        """Let the disconnection turn the motors off, if the robot's own settings say so. The arm then falls."""
        for config in self._kept_on:
            config.disable_torque_on_disconnect = True

    def observe(self) -> tuple[Images, np.ndarray]:
        with _hardware("be read"):
            seen = self.robot.get_observation()
            state = np.array([seen[key] for key in self._state_keys], np.float32)
            return {camera: seen[camera] for camera in self.spec.cameras}, state

    def send(self, action: np.ndarray, speed: float) -> None:
        self._sent = np.where(self._velocities, action * speed, action)
        with _hardware("be moved"):
            self.robot.send_action(dict(zip(self._action_keys, self._sent.tolist(), strict=True)))

    def stop(self) -> None:
        """Targets stay where they are. Velocities and deltas become zero, as a driver may go on applying the last."""
        moving = self._velocities | self._buttons | ~self.spec.targets
        if self._sent is not None and moving.any():
            try:
                self.send(np.where(moving, 0, self._sent), 0)
            except RobotError:
                if hasattr(self.robot, "stop_base"):  # a LeKiwi that has lost a camera refuses actions, but not this
                    with _hardware("stop its wheels"):
                        self.robot.stop_base()
                raise


def _names(robot: Any) -> set[str]:
    """What a recording may call this robot: LeRobot has written both its class's name and its --robot.type."""
    config = getattr(robot, "config", None)
    kinds: dict[str, type] = getattr(config, "get_known_choices", dict)()
    names = {robot.robot_type, *(name for name, kind in kinds.items() if kind is type(config))}
    return names | _LEKIWI if names & _LEKIWI else names


def _configs(robot: Any) -> list[Any]:
    """The robot's, and for two arms each arm's."""
    parts: list[Any] = [robot, getattr(robot, "left_arm", None), getattr(robot, "right_arm", None)]
    return [part.config for part in parts if hasattr(part, "config")]


@contextmanager
def _hardware(verb: str) -> Iterator[None]:
    """Drivers raise errors of every kind."""
    try:
        yield
    except Exception as error:
        raise RobotError(f"The robot cannot {verb}: {error!r}. Check its power, cables and --robot.* flags.") from error
