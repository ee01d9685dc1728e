"""What a user says on the command line about the data, the robot and the models that make a buffer's keys."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ravla.buffer.store import Store
from ravla.config import Config, merge, parse_overrides
from ravla.core.errors import ConfigError
from ravla.core.files import read_settings, suggest
from ravla.data.options import ReadOptions, parse_episodes

if TYPE_CHECKING:
    from ravla.policy.buffer import Buffer

NO_CHECKPOINT = "none"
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

    def open(self, store: Store) -> "Buffer":
        """`store` with the checkpoint's models; or with none, keyed by the backbone alone."""
        from ravla.policy.buffer import Buffer  # loads torch

        if self.checkpoint == NO_CHECKPOINT:
            return Buffer(store, None, merge(Config(), {"backbone": self.backbone}).backbone, self._device())
        buffer = Buffer.open(store, self.checkpoint, device=self._device(), backbone=self.backbone.get("name"))
        buffer.backbone = replace(buffer.backbone, source=self.backbone.get("source", buffer.backbone.source))
        trained = asdict(buffer.backbone)
        for key, value in self.backbone.items():
            if trained.get(key) != value:
                raise ConfigError(
                    f"Got backbone.{key}={value}, but the checkpoint was trained with {trained}. "
                    f"To index with another backbone, add --checkpoint {NO_CHECKPOINT}."
                )
        return buffer

    def _device(self) -> Any:
        """Processes that a launcher started on one machine take its GPUs in turn."""
        import torch

        from ravla.core.devices import choose_device

        device = choose_device(self.device)
        place = os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID"))
        if device.type == "cuda" and self.device in (None, "auto") and place:
            return torch.device("cuda", int(place) % torch.cuda.device_count())
        return device


def _robot(name_or_file: str | None) -> dict[str, Any]:
    if name_or_file is None:
        return {}
    path = Path(name_or_file)
    is_file = path.suffix.lower() in (".yaml", ".yml", ".json") or len(path.parts) > 1 or os.path.isfile(path)  # noqa: PTH113
    return read_settings("robots", name_or_file) if is_file else {"name": name_or_file}
