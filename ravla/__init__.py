"""Teach a robot a new task with three demonstrations, in seconds, with no retraining."""

from ravla.core.errors import RavlaError
from ravla.core.lazy import lazy_names
from ravla.robots.episode import Episode
from ravla.robots.spec import RobotSpec

__all__ = ["Buffer", "Episode", "Policy", "RavlaError", "RobotSpec"]
__getattr__ = lazy_names(__name__, {"Buffer": "policy.buffer", "Policy": "policy.policy"})
