"""A policy on a robot: the server, its client, a real-time executor and a recorder. See docs/serving.md."""

from importlib import import_module
from typing import Any

from ravla.serving.access import Limits
from ravla.serving.client import RemotePolicy
from ravla.serving.control import Report, Robot, drive
from ravla.serving.errors import HaltError, MessageError, ServerError
from ravla.serving.executor import Executor
from ravla.serving.recorder import Recorder
from ravla.serving.reply import Reply

_LAZY = {"LocalPolicy": "local", "Server": "server"}
__all__ = [
    "Executor",
    "HaltError",
    "Limits",
    "LocalPolicy",
    "MessageError",
    "Recorder",
    "RemotePolicy",
    "Reply",
    "Report",
    "Robot",
    "Server",
    "ServerError",
    "drive",
]


def __getattr__(name: str) -> Any:
    """Load the names that run a model on first use, so that the robot's side loads no torch."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
