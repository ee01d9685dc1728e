"""Moving a Franka arm around obstacles that were not in the demonstrations (docs/motion.md)."""

from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING

from ravla.core.errors import ConfigError, NoPathError
from ravla.core.lazy import lazy_names

if TYPE_CHECKING:
    from ravla.motion.franka import HOME
    from ravla.motion.handover import hand_over
    from ravla.motion.kinematics import hand_pose
    from ravla.motion.planner import Planner

__all__ = ["HOME", "NoPathError", "Planner", "hand_over", "hand_pose"]
_MODULES = {"HOME": "franka", "Planner": "planner", "hand_over": "handover", "hand_pose": "kinematics"}
_EXTRA = ("example-robot-data", "mujoco", "pytorch-kinematics")


def require_extra() -> None:
    for package in _EXTRA:
        try:
            version(package)
        except PackageNotFoundError as error:
            raise ConfigError(
                f"ravla.motion needs {package}, which is not installed. In ravla's folder, run: pip install '.[motion]'"
            ) from error


__getattr__ = lazy_names(__name__, _MODULES, require_extra)
