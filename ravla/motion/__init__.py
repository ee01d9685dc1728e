"""Moving a Franka arm around obstacles that were not in the demonstrations (docs/motion.md)."""

from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any

from ravla.core.errors import ConfigError
from ravla.motion.errors import NoPathError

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


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_extra()
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
