"""One demonstration, checked where it enters."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Protocol

import numpy as np

from ravla.core.errors import DataError, RavlaError
from ravla.robots.spec import MAX_CAMERAS, MAX_DIMENSIONS, RobotSpec

MAX_STEPS = 200_000
MAX_IMAGE_SIDE = 8192
MAX_INSTRUCTION = 2000


class Frames(Protocol):
    """One camera's frames, each uint8 (H, W, 3) RGB: an array, a list, or a reader that decodes on demand.

    ravla asks for frames in increasing order, and only for those that start a segment.
    """

    def __len__(self) -> int: ...

    def __getitem__(self, step: int, /) -> np.ndarray: ...


@dataclass(eq=False)
class Episode:
    """A demonstration of T steps. Row t is the observation before action t."""

    images: Mapping[str, Frames]
    states: np.ndarray  # (T, S)
    actions: np.ndarray  # (T, A), in the robot's units
    instruction: str
    fps: float
    robot: str | RobotSpec | None = None  # a name or a spec; None is a new robot, inferred from the data
    source: str = ""  # where it came from, for messages
    state_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    # The rest matters only in training (docs/training.md).
    labels: Mapping[str, np.ndarray] = field(default_factory=dict)  # one row for each segment
    retrievable: bool = True  # False for rollouts that are learned from but never followed
    variant: str = ""  # training pairs episodes only if they share instruction and variant

    def __post_init__(self) -> None:
        self.states = self._table("states", self.states)
        self.actions = self._table("actions", self.actions)
        named = isinstance(self.images, Mapping) and all(isinstance(frames, Sized) for frames in self.images.values())
        if not named or not 0 < len(self.images) <= MAX_CAMERAS:
            raise DataError(f"{self.name} needs images as {{camera name: frames}}, for 1 to {MAX_CAMERAS} cameras.")
        counts = {f"{camera} frames": len(frames) for camera, frames in self.images.items()}
        counts |= {"states": len(self.states), "actions": len(self.actions)}
        if len(set(counts.values())) > 1:
            found = ", ".join(f"{count} {what}" for what, count in counts.items())
            raise DataError(f"{self.name} has {found}; expected one of each for every step.")
        if not isinstance(self.instruction, str) or not any(letter.isalnum() for letter in self.instruction):
            raise DataError(f"{self.name} has the instruction {self.instruction!r}; give its task with --instruction.")
        if len(self.instruction) > MAX_INSTRUCTION:
            raise DataError(f"{self.name} has an instruction longer than the limit of {MAX_INSTRUCTION} characters.")
        self.instruction = " ".join(self.instruction.split())
        if not isinstance(self.fps, Real) or not 0 < float(self.fps) < np.inf:
            raise DataError(f"{self.name} has the rate {self.fps!r}; give its steps a second with --fps.")
        self.fps = float(self.fps)
        if not isinstance(self.robot, str | RobotSpec | None):
            raise DataError(f"{self.name} has the robot {self.robot!r:.80}; expected a name or a ravla.RobotSpec.")

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def name(self) -> str:
        return f"Episode {self.source}" if self.source else "The episode"

    def _table(self, what: str, values: Any) -> np.ndarray:
        try:
            shape = tuple(np.shape(values))  # before the copy, as a mapped file can be larger than memory
            if len(shape) != 2 or not 2 <= shape[0] <= MAX_STEPS or not 0 < shape[1] <= MAX_DIMENSIONS:
                raise DataError(
                    f"{self.name} has {what} of shape {shape}; expected (steps, dimensions) "
                    f"with 2 to {MAX_STEPS} steps and 1 to {MAX_DIMENSIONS} dimensions."
                )
            table = np.array(values, dtype=np.float32)
        except (TypeError, ValueError) as error:
            raise DataError(f"{self.name} has {what} that are not a table of numbers: {error}") from error
        if len(bad := np.argwhere(~np.isfinite(table))):
            step, dimension = bad[0]
            raise DataError(
                f"{self.name} has {table[step, dimension]} in its {what} at step {step}, dimension {dimension}; "
                "expected finite numbers. Repair the episode or leave it out."
            )
        return table


def check_frame(frame: Any, what: str, error: type[RavlaError] = DataError) -> np.ndarray:
    """`frame` as an array, if it is a uint8 (H, W, 3) image within the size limit."""
    frame = np.asarray(frame)
    if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
        raise error(
            f"{what} is {frame.dtype} with shape {frame.shape}; expected uint8 RGB with shape (height, width, 3). "
            "Scale it to 0-255 and put the channels last."
        )
    if max(frame.shape) > MAX_IMAGE_SIDE:
        raise error(f"{what} is {frame.shape[1]} x {frame.shape[0]}; the limit is {MAX_IMAGE_SIDE} pixels a side.")
    return frame
