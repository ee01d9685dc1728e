"""The robot spec: what observations and actions mean. It travels with every buffer and checkpoint."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from ravla.errors import ConfigError, RobotError
from ravla.files import read_settings, suggest

UNNAMED = "unnamed"
MAX_DIMENSIONS = 512
MAX_CAMERAS = 16
MAX_WINDOW = 256
FPS_TOLERANCE = 0.01


@dataclass(frozen=True)
class RobotSpec:
    """One robot. Two specs describe the same robot only if their names are equal."""

    name: str
    cameras: tuple[str, ...]
    fps: float
    state_dim: int
    action_dim: int
    actions: str = "delta"  # "delta": a motion for this step; "absolute": a target to move to
    positions: tuple[int, ...] = ()  # state dimensions that place the arm; empty means all but the two kinds below
    orientations: tuple[int, ...] = ()  # state dimensions that turn the hand: followed, but not shifted with a scene
    grippers: tuple[int, ...] = ()  # state dimensions that give a gripper's opening
    gripper_actions: tuple[int, ...] = ()  # action dimensions that command a gripper
    window: int = 16  # steps in an action chunk
    stride: int = 4  # steps between segments, and between looks
    resize: str = "pad"  # how a frame becomes square: "pad", "crop" or "stretch"
    image_size: int = 224  # side of a stored frame, in pixels
    state_names: tuple[str, ...] = ()  # for messages only

    def __post_init__(self) -> None:
        for field in ("cameras", "positions", "orientations", "grippers", "gripper_actions", "state_names"):
            value = getattr(self, field)
            self._require(isinstance(value, list | tuple), field, "a list")
            object.__setattr__(self, field, tuple(value))
        self._require(isinstance(self.name, str) and bool(self.name.strip()), "name", "some text")
        named = all(isinstance(camera, str) for camera in self.cameras)
        distinct = named and 0 < len(set(self.cameras)) == len(self.cameras) <= MAX_CAMERAS
        self._require(distinct, "cameras", f"1 to {MAX_CAMERAS} different names")
        self._require(_is(self.fps, int | float) and 0 < self.fps <= 10_000, "fps", "a rate up to 10000")
        self._require(self.actions in ("delta", "absolute"), "actions", "delta or absolute")
        self._require(self.resize in ("pad", "crop", "stretch"), "resize", "pad, crop or stretch")
        self._whole("state_dim", 1, MAX_DIMENSIONS)
        self._whole("action_dim", 1, MAX_DIMENSIONS)
        self._whole("window", 1, MAX_WINDOW)
        self._whole("stride", 1, self.window)
        self._whole("image_size", 16, 1024)
        sizes = dict.fromkeys(("positions", "orientations", "grippers"), self.state_dim)
        for field, size in (sizes | {"gripper_actions": self.action_dim}).items():
            indices = getattr(self, field)
            inside = all(_is(i, int) and 0 <= i < size for i in indices) and len(set(indices)) == len(indices)
            self._require(inside, field, f"different indices from 0 to {size - 1}")
        worded = len(self.state_names) in (0, self.state_dim) and all(_is(name, str) for name in self.state_names)
        self._require(worded, "state_names", f"{self.state_dim} names, as text")
        if not self.positions:
            others = self.grippers + self.orientations
            object.__setattr__(self, "positions", tuple(i for i in range(self.state_dim) if i not in others))
        self._require(bool(self.positions), "positions", "at least one state dimension")
        self._require(not set(self.orientations) & set(self.positions), "orientations", "none of the positions")

    @property
    def arm(self) -> list[int]:
        """The state dimensions that are steered back to a demonstration's."""
        return [*self.positions, *self.orientations]

    def _require(self, holds: bool, field: str, expected: str) -> None:
        if not holds:
            raise ConfigError(f"The robot's {field} is {getattr(self, field)!r:.200}; expected {expected}.")

    def _whole(self, field: str, low: int, high: int) -> None:
        value = getattr(self, field)
        self._require(_is(value, int) and low <= value <= high, field, f"a whole number from {low} to {high}")

    @classmethod
    def load(cls, name_or_file: str | Path) -> "RobotSpec":
        """A preset by name, or a YAML file that gives at least the fields without a default."""
        return cls.from_dict(read_settings("robots", name_or_file))

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "RobotSpec":
        valid = [field.name for field in fields(cls)]
        for key in values:
            if key not in valid:
                raise ConfigError(f"A robot has no setting {key!r}. {suggest(str(key), valid)}")
        if missing := [key for key in ("name", "cameras", "fps", "state_dim", "action_dim") if key not in values]:
            raise ConfigError(f"The robot spec lacks {', '.join(missing)}; add them.")
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def describe(self) -> str:
        """One line, with the fields that inference is most likely to get wrong."""
        return (
            f"{self.name!r}: cameras {list(self.cameras)}, {self.fps:g} steps a second, {self.state_dim} state values "
            f"(grippers {list(self.grippers)}), {self.action_dim} {self.actions} actions "
            f"(gripper_actions {list(self.gripper_actions)}), window {self.window}, stride {self.stride}"
        )

    def state_name(self, index: int) -> str:
        return f"state[{index}]" + (f" ({self.state_names[index]})" if self.state_names else "")

    def same_rate(self, fps: float) -> bool:
        return abs(fps - self.fps) <= FPS_TOLERANCE * self.fps

    def require_same(self, other: "RobotSpec", mine: str, theirs: str) -> None:
        """Raise unless `other` is this robot. `mine` and `theirs` say where each spec came from."""
        if other.name != self.name:
            raise RobotError(
                f"{theirs} is for the robot {other.name!r}, but {mine} is for {self.name!r}. "
                "Use a separate buffer for each robot."
            )
        ours, others = self.to_dict(), other.to_dict()
        if differing := [key for key in ours if key != "state_names" and ours[key] != others[key]]:
            found = "; ".join(f"{key} is {others[key]} against {ours[key]}" for key in differing)
            raise RobotError(
                f"{theirs} and {mine} both name the robot {self.name!r} but disagree: {found}. "
                "Index with the same robot settings, or give this robot another name with --robot."
            )


def _is(value: Any, kind: Any) -> bool:
    """YAML reads "on" and "yes" as True, which Python would take for the number 1."""
    return isinstance(value, kind) and not isinstance(value, bool)
