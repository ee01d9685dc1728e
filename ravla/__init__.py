"""Teach a robot a new task with three demonstrations, in seconds, with no retraining."""

from importlib import import_module
from typing import Any

from ravla.core.errors import RavlaError
from ravla.robots.episode import Episode
from ravla.robots.spec import RobotSpec

_LAZY = {"Buffer": "ravla.policy.buffer", "Policy": "ravla.policy.policy"}
__all__ = ["Buffer", "Episode", "Policy", "RavlaError", "RobotSpec"]


def __getattr__(name: str) -> Any:
    """Load the heavy names on first use, so that `import ravla` loads no torch."""
    if name not in _LAZY:
        raise AttributeError(f"module 'ravla' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
