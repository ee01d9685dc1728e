"""The policy: a checkpoint, a buffer and a method."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ravla.buffer.buffer import Buffer
from ravla.config import METHODS, Config, merge, parse_overrides
from ravla.data import ReadOptions, open_dataset
from ravla.episode import Episode
from ravla.errors import ConfigError
from ravla.files import suggest
from ravla.policy.session import Output, Session
from ravla.progress import track

log = logging.getLogger(__name__)


class Policy:
    def __init__(self, buffer: Buffer, method: str | None = None, config: Config | None = None) -> None:
        if method is not None and method not in METHODS:
            raise ConfigError(f"Unknown method {method!r}. {suggest(str(method), list(METHODS))}")
        self.buffer, self._asked, self._method = buffer, method, ""
        self.config = config or (buffer.checkpoint.config if buffer.checkpoint else Config())
        self._session = self.session()

    @classmethod
    def load(
        cls,
        checkpoint: str | Path | None = None,
        buffer: str | Path | Buffer | None = None,
        device: str | torch.device | None = None,
        method: str | None = None,
        *,
        backbone: str | None = None,
        overrides: Sequence[str] = (),
    ) -> "Policy":
        """By default: the bundled checkpoint, a buffer in memory, a GPU if there is one, and the best method.

        `backbone` confirms a checkpoint's `module:function`. `overrides` are settings such as "policy.k=1".
        """
        changes = parse_overrides(overrides)
        if isinstance(named := changes.get("backbone"), dict) and list(named) == ["name"]:
            backbone = changes.pop("backbone")["name"]
        opened = Buffer.open(
            buffer.store if isinstance(buffer, Buffer) else buffer, checkpoint, device=device, backbone=backbone
        )
        config = merge(opened.checkpoint.config if opened.checkpoint else Config(), changes)
        if fixed := [section for section in changes if section != "policy"]:
            raise ConfigError(f"The {fixed[0]} settings were fixed in training; only policy.* can be changed in use.")
        policy = cls(opened, method, config)
        if opened.store.exists:
            policy.method  # noqa: B018  a buffer that does not fit fails here, not at the first step
        return policy

    @property
    def method(self) -> str:
        """The method asked for, or else the best one that the checkpoint allows for the buffer's robot."""
        if not self._method:
            self._method = self._choose_method()
        return self._method

    def _choose_method(self) -> str:
        robot = self.buffer.spec
        model = self.buffer.model_for(robot)
        if model is None:
            advice = f"Train for it with `ravla train {self.buffer.store.path or 'BUFFER'} -o CHECKPOINT`."
            if self._asked in ("ravla", "vanilla"):
                raise ConfigError(
                    f"The method {self._asked} needs a checkpoint that knows the robot {robot.name!r}. {advice} "
                    "Until then, use track or replay."
                )
            if self._asked is None:
                log.warning("The checkpoint has not met the robot %r, so it acts by track. %s", robot.name, advice)
            return self._asked or "track"
        if model.config.expert.context:
            return self._asked or "ravla"
        if self._asked not in (None, "vanilla"):
            raise ConfigError(f"This checkpoint was trained without context; its method is vanilla, not {self._asked}.")
        return "vanilla"

    def teach(self, demonstrations: str | Path | Iterable[Episode], **options: Any) -> list[str]:
        """Add demonstrations to the buffer and return their ids. No weight changes.

        For a path, `options` are those of `ravla.data.ReadOptions`, such as `instruction=`.
        """
        if isinstance(demonstrations, str | Path):
            dataset = open_dataset(demonstrations, ReadOptions.from_dict(options))
            for problem in dataset.problems:
                log.warning("%s", problem)
            demonstrations = track(dataset, "Indexing", len(dataset))
        elif options:
            raise ConfigError(
                f"Got {list(options)} with episodes; these options are for a path. Set them on each Episode."
            )
        ids = self.buffer.add(demonstrations)
        if not ids:
            raise ConfigError("Got no demonstrations; expected a path or at least one ravla.Episode.")
        self.method  # noqa: B018  says now if the checkpoint has not met this robot
        return ids

    def session(self, seed: int = 0) -> Session:
        """Separate progress for another robot, sharing this policy's models and buffer."""
        return Session(self, seed)

    def reset(self) -> None:
        """Begin a new episode."""
        self._session.reset()

    def act(
        self, images: Mapping[str, np.ndarray], state: np.ndarray, instruction: str, executed: int | None = None
    ) -> Output:
        """See `Session.act`."""
        return self._session.act(images, state, instruction, executed)
