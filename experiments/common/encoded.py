"""A policy's step without its guard and its backbone."""

from typing import Any

from ravla import Policy
from ravla.backbones import Features
from ravla.buffer.task import Task
from ravla.policy.session import Session


class EncodedSession(Session):
    """Its `step` takes features in place of images, and accepts any scene."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy.buffer.tasks, policy.bind, policy.settings)

    def _check(self, task: Task, images: Any, state: Any, executed: int) -> tuple[Any, Any]:
        return images, state

    def _encode(self, task: Task, frames: Any) -> Features:
        return frames
