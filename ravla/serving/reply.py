"""What a robot gets from a policy, whether that runs in this process or behind a server."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ravla.robots.spec import RobotSpec

SILENCE_S = 5.0  # a call that comes this long after the last one begins a new episode
Images = Mapping[str, np.ndarray]  # uint8 (H, W, 3) RGB by camera name


@dataclass(frozen=True)
class Reply:
    """`ravla.policy.Output` in plain values, with what an executor needs besides."""

    actions: np.ndarray  # (n, A) in the robot's units: run these, then ask again
    chunk: np.ndarray  # (window, A): the whole predicted horizon, of which `actions` is the start
    sources: list[dict[str, Any]]  # `episode`, `frame` and `similarity` of each retrieved segment, best first
    confidence: float  # 0 to 1
    done: bool  # the demonstration has been followed to its end and no check failed; the actions hold still
    max_step: list[float]  # (A,): the largest demonstrated change from one action to the next
    warnings: list[str]  # suspicions about a camera, which become errors if they last
    failure: str | None = None  # why the task cannot be finished; the actions hold still


class Actor(Protocol):
    """`LocalPolicy` or `RemotePolicy`: one robot's use of a policy."""

    spec: RobotSpec

    def reset(self) -> None:
        """Begin a new episode."""

    def act(
        self, images: Images, state: np.ndarray, instruction: str | None = None, executed: int | None = None
    ) -> Reply:
        """`executed` is how many steps were run since the last call, if not all of its `actions`."""
