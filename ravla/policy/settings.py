"""What a user says on the command line about the data, the robot and the models that make a buffer's keys."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ravla.config import parse_overrides
from ravla.core.errors import ConfigError
from ravla.core.files import read_settings, suggest
from ravla.data.options import ReadOptions, parse_episodes

SECTIONS = ["data", "robot", "backbone"]


@dataclass(frozen=True)
class Settings:
    reading: ReadOptions = field(default_factory=ReadOptions)
    robot: dict[str, Any] = field(default_factory=dict)  # fields of the spec that the user gives
    backbone: dict[str, Any] = field(default_factory=dict)
    checkpoint: str | None = None  # None is the bundled one
    device: str | None = None

    @classmethod
    def parse(
        cls,
        overrides: Sequence[str] = (),
        *,
        checkpoint: str | None = None,
        device: str | None = None,
        robot: str | None = None,
        episodes: str | None = None,
        **flags: Any,
    ) -> "Settings":
        """From `key=value` overrides and flags. `robot` is a name or a YAML file; `flags` are ReadOptions' fields."""
        sections = parse_overrides(overrides)
        for name, values in sections.items():
            if name not in SECTIONS:
                raise ConfigError(f"There are no settings under {name!r} here. {suggest(str(name), SECTIONS)}")
            if not isinstance(values, dict):
                raise ConfigError(f"Got {name}={values!r}; expected {name}.KEY=value.")
        flags["episodes"] = None if episodes is None else parse_episodes(episodes)
        given = {name: value for name, value in flags.items() if value is not None}
        reading = ReadOptions.from_dict(sections.get("data", {}) | given)
        return cls(reading, _robot(robot) | sections.get("robot", {}), sections.get("backbone", {}), checkpoint, device)


def _robot(name_or_file: str | None) -> dict[str, Any]:
    if name_or_file is None:
        return {}
    path = Path(name_or_file)
    is_file = path.suffix.lower() in (".yaml", ".yml", ".json") or len(path.parts) > 1 or os.path.isfile(path)  # noqa: PTH113
    return read_settings("robots", name_or_file) if is_file else {"name": name_or_file}
