"""What a user can say about how a data set is read."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from ravla.core.errors import ConfigError
from ravla.core.files import suggest
from ravla.robots.episode import MAX_INSTRUCTION
from ravla.robots.spec import MAX_CAMERAS

_FLAGS = ("instruction", "fps", "episodes", "per_task")
TASK_ORIGINS = ("rows", "filename", "metadata")  # the nearest to the recorded steps first
_MOST_EPISODES = 10_000_000


@dataclass(frozen=True)
class ReadOptions:
    """Every field is optional; None leaves the choice to the format."""

    instruction: str | None = None  # replaces every episode's instruction
    fps: float | None = None  # steps a second of the episodes that come out
    episodes: Sequence[int] | None = None  # by the source's own numbers
    per_task: int | None = None  # keep the first so many of each instruction
    cameras: Mapping[str, str] | None = None  # our name -> the source's key or short name
    state: Sequence[str] | None = None  # columns, joined in order; "name:2:5" takes dimensions 2, 3 and 4
    action: Sequence[str] | None = None
    recorded_fps: float | None = None  # the true rate, where the stored one is wrong
    resample: str | None = None  # "absolute": the actions are targets, so steps may be dropped to reach `fps`
    action_offset: int | None = None  # observation t is paired with the source's action t + action_offset
    swap_red_blue: bool | None = None
    split: str | None = None  # an RLDS split or a robomimic mask
    task_from: str | None = None  # which of TASK_ORIGINS is right where they disagree
    extra_frames: str | None = None  # "drop": the frames that a LeRobot video has beyond its rows are at the end
    empty_chunks: Sequence[str] | None = None  # zarr arrays whose chunks without a file are zeros, and not lost

    def __post_init__(self) -> None:
        self._accept_shorthand()
        text = self.instruction
        worded = has_words(text) and len(str(text)) <= MAX_INSTRUCTION
        self._require("instruction", worded, f"the task in words, at most {MAX_INSTRUCTION} characters")
        for field in ("fps", "recorded_fps"):
            self._require(field, is_rate(getattr(self, field)), "a positive number of steps a second")
        numbered = _is_list(self.episodes) and all(_is_whole(number) and number >= 0 for number in self.episodes or ())
        self._require("episodes", numbered, "episode numbers, from 0")
        self._require("per_task", _is_whole(self.per_task) and (self.per_task or 0) > 0, "a whole number from 1")
        pairs = list(self.cameras.items()) if isinstance(self.cameras, Mapping) else []
        named = 0 < len(pairs) <= MAX_CAMERAS and all(has_words(name) for pair in pairs for name in pair)
        self._require("cameras", named, f"1 to {MAX_CAMERAS} cameras by name, as in data.cameras.scene=cam_high")
        for field in ("state", "action"):
            columns = getattr(self, field)
            listed = _is_list(columns) and all(has_words(column) for column in columns)
            self._require(field, listed, f"column names, as in data.{field}=[first,second]")
        self._require(
            "resample",
            self.resample == "absolute",
            "'absolute'. Only targets can be resampled: a delta or a velocity depends on the rate it was recorded at",
        )
        self._require("action_offset", _is_whole(self.action_offset), "a whole number of steps")
        self._require("swap_red_blue", isinstance(self.swap_red_blue, bool), "true or false")
        self._require("split", has_words(self.split), "the name of a split, such as train")
        self._require("task_from", self.task_from in TASK_ORIGINS, f"one of {', '.join(TASK_ORIGINS)}")
        self._require("extra_frames", self.extra_frames == "drop", "'drop'")
        arrays = _is_list(self.empty_chunks) and all(map(has_words, self.empty_chunks or ()))
        self._require("empty_chunks", arrays, "names of zarr arrays, as in data.empty_chunks=[action]")

    def _accept_shorthand(self) -> None:
        """One value stands for a list of one, and a list of cameras keeps their names."""
        for field in ("episodes", "state", "action", "cameras", "empty_chunks"):
            if isinstance(value := getattr(self, field), str | int):
                object.__setattr__(self, field, (value,))
        cameras: Any = self.cameras
        if _is_list(cameras) and all(isinstance(name, str) for name in cameras):
            object.__setattr__(self, "cameras", {name: name for name in cameras})

    def _require(self, field: str, holds: bool, expected: str) -> None:
        if (value := getattr(self, field)) is not None and not holds:
            option = f"--{field.replace('_', '-')}" if field in _FLAGS else f"data.{field}"
            raise ConfigError(f"{option} is {value!r:.200}; expected {expected}.")

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "ReadOptions":
        """Options from `data.<field>=value` overrides; a misspelt field is an error."""
        valid = [field.name for field in fields(cls)]
        for key in values:
            if key not in valid:
                raise ConfigError(f"There is no option data.{key}. {suggest(str(key), valid)}")
        return cls(**values)


def parse_episodes(text: str) -> list[int]:
    """Episode numbers from a list such as "0,3,5-9"."""
    numbers: list[int] = []
    for part in re.sub(r"\s*-\s*", "-", text).strip("[] ").replace(",", " ").split() or [""]:
        span = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part)
        chosen = range(int(span[1]), int(span[2] or span[1]) + 1) if span else ()
        if not 0 < len(chosen) <= _MOST_EPISODES - len(numbers):
            raise ConfigError(f"--episodes is {text!r:.200}; expected numbers and rising ranges, such as 0,3,5-9.")
        numbers += chosen
    return numbers


def has_words(text: Any) -> bool:
    return isinstance(text, str) and any(letter.isalnum() for letter in text)


def is_rate(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and len(value) > 0
