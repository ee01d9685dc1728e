"""A policy on a robot: the server, its client, a real-time executor and a recorder. See docs/serving.md."""

from ravla.core.errors import HaltError, MessageError, ServerError
from ravla.core.lazy import lazy_names
from ravla.serving.access import ServerLimits
from ravla.serving.client import RemotePolicy
from ravla.serving.control import DrivenRobot, DriveReport, drive
from ravla.serving.executor import Executor
from ravla.serving.recorder import Recorder
from ravla.serving.reply import Reply

__getattr__ = lazy_names(__name__, {"LocalPolicy": "local", "Server": "server"})  # the robot's side loads no torch
__all__ = [
    "DriveReport",
    "DrivenRobot",
    "Executor",
    "HaltError",
    "LocalPolicy",
    "MessageError",
    "Recorder",
    "RemotePolicy",
    "Reply",
    "Server",
    "ServerError",
    "ServerLimits",
    "drive",
]
