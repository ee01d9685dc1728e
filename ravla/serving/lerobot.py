"""A LeRobot robot as the control loop sees one. LeRobot is imported only to make it."""

import pkgutil
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import make_dataclass
from importlib import import_module
from typing import Any, Self

import numpy as np

from ravla.errors import ConfigError, RobotError
from ravla.files import suggest
from ravla.serving.reply import Images
from ravla.spec import RobotSpec

_VELOCITY = re.compile(r"[._]vel(ocity)?$")


def make_robot(flags: Sequence[str]) -> Any:
    """The unconnected robot that LeRobot's own flags describe, such as `--robot.type=so101_follower`."""
    try:
        import draccus
        from lerobot import cameras, robots
        from lerobot.utils.import_utils import register_third_party_plugins
    except ImportError as error:
        raise ConfigError(
            f"LeRobot cannot be imported ({error}). On Python 3.12 or later: pip install '.[lerobot]' in the checkout."
        ) from error
    for package in (robots, cameras):  # a type is known once its package has been imported
        for module in pkgutil.iter_modules(package.__path__):
            with suppress(ImportError):
                import_module(f"{package.__name__}.{module.name}")
    register_third_party_plugins()
    kinds = sorted(robots.RobotConfig.get_known_choices())
    kind = dict(flag.partition("=")[::2] for flag in flags).get("--robot.type", "")
    if kind not in kinds:
        raise ConfigError(f"--robot.type is {kind!r}. {suggest(kind, kinds)}")
    try:
        settings = make_dataclass("Settings", [("robot", robots.RobotConfig)])
        return robots.make_robot_from_config(draccus.parse(settings, args=list(flags), exit_on_error=False).robot)
    except Exception as error:
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        raise ConfigError(
            f"LeRobot cannot make the robot: {error}{cause}. Give the --robot.* flags that lerobot-record had."
        ) from error


class LeRobotArm:
    """Checks `robot` against `spec` at once, and is connected inside a `with` block."""

    def __init__(self, robot: Any, spec: RobotSpec) -> None:
        self.robot, self.spec = robot, spec
        names = {robot.robot_type, getattr(getattr(robot, "config", None), "type", robot.robot_type)}
        if spec.name not in names:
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
        self._state_keys, self._action_keys = list(spec.state_names) or joints, list(robot.action_features)
        if len(self._state_keys) != spec.state_dim or not set(self._state_keys) <= set(joints):
            shown = list(spec.state_names) or f"{spec.state_dim} values"
            raise RobotError(f"The robot reports {joints}; the demonstrations have {shown}. Record with this robot.")
        if len(self._action_keys) != spec.action_dim:
            raise RobotError(
                f"The robot takes {self._action_keys}; the demonstrations have {spec.action_dim} action values. "
                "Record with this robot."
            )
        if set(self._action_keys) == set(self._state_keys):
            self._action_keys = self._state_keys  # a recording lists both in one order
        if spec.actions == "delta" and all(key.endswith(".pos") for key in self._action_keys):
            raise RobotError(
                "The robot takes position targets, but the buffer holds its actions to be deltas. "
                "Index the demonstrations into a new buffer with robot.actions=absolute."
            )
        self._velocities = np.array([bool(_VELOCITY.search(key)) for key in self._action_keys])
        self._sent: np.ndarray | None = None

    def __enter__(self) -> Self:
        with _hardware("connect"):
            self.robot.connect(calibrate=False)  # a new calibration would change what the demonstrations mean
            calibrated = self.robot.is_calibrated
        if not calibrated:
            self.__exit__()
            raise RobotError(
                f"The motors do not match the calibration of --robot.id={self.robot.id}. Give the id that the "
                "demonstrations were recorded with, or restore its calibration with lerobot-calibrate."
            )
        return self

    def __exit__(self, *_: object) -> None:
        with _hardware("disconnect"):
            self.robot.disconnect()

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
        moving = self._velocities.copy()
        if self.spec.actions == "delta":
            moving |= [not key.endswith(".pos") for key in self._action_keys]
            moving[list(self.spec.gripper_actions)] = False
        if self._sent is not None and moving.any():
            self.send(np.where(moving, 0, self._sent), 0)


@contextmanager
def _hardware(verb: str) -> Iterator[None]:
    """Drivers raise errors of every kind."""
    try:
        yield
    except Exception as error:
        raise RobotError(f"The robot cannot {verb}: {error!r}. Check its power, cables and --robot.* flags.") from error
