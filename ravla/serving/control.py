"""The control loop: a robot, an executor and a clock. Loads no torch."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from ravla.core.errors import ConfigError
from ravla.serving.executor import MIN_CONFIDENCE, Executor
from ravla.serving.reply import Actor, Images

SPEED, MAX_SECONDS = 0.5, 120.0
log = logging.getLogger(__name__)


class DrivenRobot(Protocol):
    def observe(self) -> tuple[Images, np.ndarray]:
        """The present frames and state."""

    def send(self, action: np.ndarray, speed: float) -> None:
        """Run one step, which lasts 1 / `speed` times as long as in the demonstrations: scale velocities by `speed`."""

    def stop(self) -> None:
        """Cease all motion, and keep holding whatever is held."""


@dataclass(frozen=True)
class DriveReport:
    ending: Literal["done", "stopped", "out of time"]
    steps: int
    missed_ticks: int  # ticks whose whole period went by with no action sent


class Clock:
    """Ticks at a steady rate. After a delay it starts afresh, since a burst of late actions would jerk the arm."""

    def __init__(self, rate: float) -> None:
        self.period, self.missed = 1 / rate, 0
        self._due: float | None = None

    def wait(self) -> None:
        """Call this when a tick's action has been sent; it returns when the next is due."""
        now = time.monotonic()
        missed = 0 if self._due is None else int((now - self._due) / self.period)
        self.missed += missed
        self._due = (now if self._due is None or missed else self._due) + self.period
        time.sleep(self._due - now)


def drive(
    robot: DrivenRobot,
    policy: Actor,
    instruction: str | None = None,
    *,
    speed: float = SPEED,
    dry_run: bool = False,
    min_confidence: float = MIN_CONFIDENCE,
    max_seconds: float = MAX_SECONDS,
    stop_requested: Callable[[], bool] = lambda: False,
) -> DriveReport:
    """Run one episode at `speed` times the demonstrated rate. However it ends, the robot is stopped first.

    A dry run observes and plans, logs an action each second, and sends nothing. Raises `HaltError` as `Executor` does.
    """
    if not 0 < speed <= 1 or not max_seconds > 0:
        raise ConfigError(f"Got the speed {speed} and {max_seconds} s; expected both above 0, and a speed up to 1.")
    rate, steps = policy.spec.fps * speed, 0
    clock, deadline = Clock(rate), time.monotonic() + max_seconds
    with Executor(policy, robot.observe, instruction, min_confidence=min_confidence, dry_run=dry_run) as executor:
        try:
            while time.monotonic() < deadline:
                action = executor.next_action()
                if action is None or stop_requested():
                    return DriveReport("done" if action is None else "stopped", steps, clock.missed)
                if not dry_run:
                    robot.send(action, speed)
                elif executor.reply and steps % max(round(rate), 1) == 0:
                    listed = ", ".join(f"{value:.3g}" for value in action)
                    log.info("Step %d would send %s (confidence %.2f).", steps, listed, executor.reply.confidence)
                steps += 1
                clock.wait()
            return DriveReport("out of time", steps, clock.missed)
        except KeyboardInterrupt:
            return DriveReport("stopped", steps, clock.missed)
        finally:
            if not dry_run:
                robot.stop()
