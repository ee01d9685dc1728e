"""What recording and evaluation need from a simulator."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Observation:
    """All that a policy may know."""

    images: dict[str, np.ndarray]
    state: np.ndarray
    instruction: str


class Simulator(ABC):
    """Stepping and observing are separate, because rendering costs far more than physics."""

    fps: float
    robot: str | None  # the robot's name, if the environment gives one
    max_steps: int
    state_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    reusable = False  # whether one serves many trials: it is costly to make, and a reset leaves no trace of the past

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Start an episode that depends on `seed` alone."""

    @abstractmethod
    def observe(self) -> Observation: ...

    @abstractmethod
    def step(self, action: np.ndarray) -> tuple[bool, bool]:
        """Run one action. Returns whether the task has succeeded, and whether the environment ended the episode."""

    @abstractmethod
    def expert_action(self) -> np.ndarray:
        """The scripted demonstrator's next action."""

    def expert_fails(self, seed: int) -> bool:
        """True if that is known without rendering anything."""
        return False

    @abstractmethod
    def close(self) -> None: ...
