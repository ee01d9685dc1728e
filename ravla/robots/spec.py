"""The robot spec: what observations and actions mean. It travels with every buffer and checkpoint."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ravla.core.errors import ConfigError, RobotError
from ravla.core.files import read_settings, suggest
from ravla.geometry.rotations import Space

UNNAMED = "unnamed"
MAX_DIMENSIONS = 512
MAX_CAMERAS = 16
MAX_WINDOW = 256
FPS_TOLERANCE = 0.01
KINDS = ABSOLUTE, DELTA, VELOCITY = "absolute", "delta", "velocity"  # a target, a motion for this step, or a speed
_WORDED = ("state_names", "action_names", "state_units", "action_units")


@dataclass(frozen=True)
class RobotSpec:
    """One robot. Two specs describe the same robot only if their names are equal."""

    name: str
    cameras: tuple[str, ...]
    fps: float
    state_dim: int
    action_dim: int
    actions: str | tuple[str, ...] = DELTA  # each dimension's kind; or the arm's, and then grippers take targets
    positions: tuple[int, ...] = ()  # state dimensions that place the arm; empty means all but the two kinds below
    orientations: tuple[int, ...] = ()  # state dimensions that turn the hand: followed, but not shifted with a scene
    grippers: tuple[int, ...] = ()  # state dimensions that give a gripper's opening
    gripper_actions: tuple[int, ...] = ()  # action dimensions that command a gripper
    window: int = 16  # steps in an action chunk
    stride: int = 4  # steps between segments, and between looks
    resize: str = "pad"  # how a frame becomes square: "pad", "crop" or "stretch"
    image_size: int = 224  # side of a stored frame, in pixels
    state_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    state_units: tuple[str, ...] = ()  # any text, or "" where it is not known; those of rotations.py change arithmetic
    action_units: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for field in ("cameras", "positions", "orientations", "grippers", "gripper_actions", *_WORDED):
            value = getattr(self, field)
            self._require(isinstance(value, list | tuple), field, "a list")
            object.__setattr__(self, field, tuple(value))
        self._require(isinstance(self.name, str) and bool(self.name.strip()), "name", "some text")
        named = all(isinstance(camera, str) for camera in self.cameras)
        distinct = named and 0 < len(set(self.cameras)) == len(self.cameras) <= MAX_CAMERAS
        self._require(distinct, "cameras", f"1 to {MAX_CAMERAS} different names")
        self._require(_is(self.fps, int | float) and 0 < self.fps <= 10_000, "fps", "a rate up to 10000")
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
        for field in _WORDED:
            words, size = getattr(self, field), self.state_dim if field.startswith("state") else self.action_dim
            self._require(len(words) in (0, size) and all(_is(word, str) for word in words), field, f"{size} texts")
            try:
                Space(words if field.endswith("units") else ())
            except ValueError as error:
                self._require(False, field, str(error))
        self._settle_kinds()
        if not self.positions:
            others = self.grippers + self.orientations
            object.__setattr__(self, "positions", tuple(i for i in range(self.state_dim) if i not in others))
        self._require(bool(self.positions), "positions", "at least one state dimension")
        self._require(not set(self.orientations) & set(self.positions), "orientations", "none of the positions")

    def _settle_kinds(self) -> None:
        """Keep one word wherever it says as much as the list."""
        listed = isinstance(self.actions, list | tuple)
        known = (listed or isinstance(self.actions, str)) and all(kind in KINDS for kind in self.kinds)
        expected = f"{', '.join(KINDS)}, or a list of {self.action_dim} of these"
        self._require(known and len(self.kinds) == self.action_dim, "actions", expected)
        brief = self._spread(self.usual_kind) == self.kinds
        object.__setattr__(self, "actions", self.usual_kind if brief else self.kinds)

    def _spread(self, kind: str) -> tuple[str, ...]:
        return tuple(ABSOLUTE if i in self.gripper_actions else kind for i in range(self.action_dim))

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        """What each action dimension is: one of `KINDS`."""
        return self._spread(self.actions) if isinstance(self.actions, str) else tuple(self.actions)

    @cached_property
    def usual_kind(self) -> str:
        """That of most of the arm's actions."""
        return max(KINDS, key=[kind for i, kind in enumerate(self.kinds) if i not in self.gripper_actions].count)

    @cached_property
    def targets(self) -> np.ndarray:
        """(A,) bool: the actions that say where to be, and not how to move. Grippers' commands usually do."""
        return np.array(self.kinds) == ABSOLUTE

    @cached_property
    def arm_targets(self) -> np.ndarray:
        return self.targets & ~self.grips

    @cached_property
    def grips(self) -> np.ndarray:
        """(A,) bool: the actions that command a gripper."""
        return np.isin(np.arange(self.action_dim), self.gripper_actions)

    @cached_property
    def state_space(self) -> Space:
        return Space(self.state_units)

    @cached_property
    def action_space(self) -> Space:
        """A change of an angle does not wrap."""
        return Space([unit * bool(target) for unit, target in zip(self.action_units, self.targets, strict=False)])

    def stopped(self, action: np.ndarray) -> np.ndarray:
        """The action that ends all motion after `action`: targets and grips stay, and the rest is zero."""
        return np.where(self.targets, action, 0).astype(np.float32)

    def paced(self, action: np.ndarray, previous: np.ndarray, step: np.ndarray) -> np.ndarray:
        """`action`, with its targets within `step` of the `previous` ones. A lone gripper switches at once."""
        if not self.arm_targets.any():
            return action
        previous = self.action_space.near(previous, action)
        return self.action_space.valid(np.where(self.targets, action.clip(previous - step, previous + step), action))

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
        kinds = " and ".join(dict.fromkeys([self.actions] if isinstance(self.actions, str) else self.actions))
        return (
            f"{self.name!r}: cameras {list(self.cameras)}, {self.fps:g} steps a second, {self.state_dim} state values "
            f"(grippers {list(self.grippers)}), {self.action_dim} {kinds} actions "
            f"(gripper_actions {list(self.gripper_actions)}), window {self.window}, stride {self.stride}"
        )

    def table(self) -> list[tuple[str, str, str]]:
        """Each dimension's name, meaning and unit."""
        roles = {"gripper opening": self.grippers, "orientation": self.orientations, "position": self.positions}
        meanings = [next((role for role in roles if i in roles[role]), "not steered") for i in range(self.state_dim)]
        meanings += [kind + ", gripper" * bool(grip) for kind, grip in zip(self.kinds, self.grips, strict=True)]
        names = [*map(self.state_name, range(self.state_dim)), *map(self.action_name, range(self.action_dim))]
        units = [*(self.state_units or [""] * self.state_dim), *(self.action_units or [""] * self.action_dim)]
        return list(zip(names, meanings, units, strict=True))

    def state_name(self, index: int) -> str:
        return f"state[{index}]" + (f" ({self.state_names[index]})" if self.state_names else "")

    def action_name(self, index: int) -> str:
        return f"action[{index}]" + (f" ({self.action_names[index]})" if self.action_names else "")

    def same_rate(self, fps: float) -> bool:
        return abs(fps - self.fps) <= FPS_TOLERANCE * self.fps

    def require_same(self, other: "RobotSpec", mine: str, theirs: str) -> None:
        """Raise unless `other` is this robot. `mine` and `theirs` say where each spec came from.

        Names may differ, and either may leave a unit unknown.
        """
        if other.name != self.name:
            raise RobotError(
                f"{theirs} is for the robot {other.name!r}, but {mine} is for {self.name!r}. "
                "Use a separate buffer for each robot."
            )
        ours, others = self.to_dict(), other.to_dict()
        differing = [key for key in ours if key not in _WORDED and ours[key] != others[key]]
        units = {key: zip(ours[key], others[key], strict=False) for key in ("state_units", "action_units")}
        differing += [key for key, pairs in units.items() if any(a and b and a != b for a, b in pairs)]
        if differing:
            found = "; ".join(f"{key} is {others[key]} against {ours[key]}" for key in differing)
            raise RobotError(
                f"{theirs} and {mine} both name the robot {self.name!r} but disagree: {found}. "
                "Index with the same robot settings, or give this robot another name with --robot."
            )


def _is(value: Any, kind: Any) -> bool:
    """YAML reads "on" and "yes" as True, which Python would take for the number 1."""
    return isinstance(value, kind) and not isinstance(value, bool)
