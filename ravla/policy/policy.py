"""The policy: a checkpoint, a buffer and a method."""

import hashlib
import logging
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ravla.buffer.store import Store
from ravla.config import PRETRAINED, PolicyConfig, merge, parse_overrides
from ravla.core.errors import ConfigError
from ravla.data import ReadOptions, open_dataset
from ravla.models.backbones.table import load_backbone
from ravla.models.checkpoint import NONE, Checkpoint
from ravla.models.networks import Networks, expert_type
from ravla.policy.buffer import Buffer
from ravla.policy.methods import METHODS, Method, allowed_methods, require_method
from ravla.policy.session import Images, Output, Session
from ravla.robots.episode import Episode

log = logging.getLogger(__name__)


class Policy:
    def __init__(
        self, store: Store, checkpoint: Checkpoint, method: str | None = None, settings: PolicyConfig | None = None
    ) -> None:
        if method is not None:
            require_method(method)
        self.buffer, self.checkpoint, self._asked = Buffer(store, checkpoint), checkpoint, method
        self.settings = settings or checkpoint.config.policy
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

        `checkpoint` may also be a π0's folder or hub id, or "none". `backbone` confirms its `module:function`.
        `overrides` are settings such as "policy.k=1".
        """
        changes = parse_overrides(overrides)
        named = changes.get("backbone")
        named = named if isinstance(named, dict) and set(named) <= {"name", "source"} else {}  # its weights may move
        store = buffer.store if isinstance(buffer, Buffer) else Store(buffer)
        opened = Checkpoint.open(checkpoint, device, named.pop("name", backbone))
        config = opened.config = merge(opened.config, changes)
        free = ["policy", *[config.backbone.name] * (not opened.models), *["backbone"] * (checkpoint == NONE)]
        if fixed := [section for section, values in changes.items() if section not in free and values is not named]:
            raise ConfigError(f"The {fixed[0]} settings were fixed in training; only policy.* can be changed in use.")
        policy = cls(store, opened, method)
        if not opened.models:
            expert_type(config).check(load_backbone(config.backbone, opened.device))
        if store.exists:
            policy.bind()  # a buffer that does not fit fails here, not at the first step
        return policy

    @property
    def networks(self) -> Networks:
        return self.checkpoint.networks(self.buffer.spec, self.buffer.store)

    @property
    def fingerprint(self) -> str:
        """Changes with the checkpoint's weights and statistics, but not with its path."""
        if self.checkpoint.checksum:
            return self.checkpoint.checksum
        method, networks = self.bind()
        header = networks.expert.header(networks.expert.network) if method.needs else None
        return hashlib.sha256(f"{networks.encoder.key_cache} {header}".encode()).hexdigest()

    @cached_property
    def method(self) -> str:
        """The method asked for, or else the best one that the checkpoint allows for the buffer's robot."""
        trainings, robot, backbone = self.networks.trainings, self.buffer.spec.name, self.checkpoint.config.backbone
        allowed, train = allowed_methods(trainings), f"ravla train {self.buffer.store.path or 'BUFFER'} -o CHECKPOINT"
        if self._asked is None and not trainings:
            unknown = f"The checkpoint has not met the robot {robot!r}"
            log.warning("%s, so it acts by %s. Train for it with `%s`.", unknown, allowed[0], train)
        if (asked := self._asked or allowed[0]) in allowed:
            return asked
        if METHODS[asked].needs == (PRETRAINED,):
            lacks = f"needs a pretrained expert for the robot {robot!r}, such as a π0; name one with --checkpoint"
        elif trainings == [PRETRAINED]:
            lacks = f"needs training: run `{train} --config {backbone.name} backbone.source={backbone.source}`"
        elif trainings:
            lacks = f"does not fit this checkpoint, which was trained with expert.context={trainings[0]}"
        else:
            lacks = f"needs a checkpoint that knows the robot {robot!r}. Train for it with `{train}`"
        raise ConfigError(f"The method {asked} {lacks}. The methods at hand are {', '.join(allowed)}.")

    def bind(self) -> tuple[Method, Networks]:
        """The method and the networks for the buffer's robot. Raises if they do not fit it."""
        method, networks = METHODS[self.method], self.networks
        if method.needs:
            networks.expert  # noqa: B018
        return method, networks

    def teach(self, demonstrations: str | Path | Iterable[Episode], **options: Any) -> list[str]:
        """Add demonstrations to the buffer and return their ids. No weight changes.

        For a path, `options` are those of `ravla.data.ReadOptions`, such as `instruction=`.
        """
        if isinstance(demonstrations, str | Path):
            dataset = open_dataset(demonstrations, ReadOptions.from_dict(options))
            for problem in dataset.problems:
                log.warning("%s", problem)
            demonstrations = dataset
        elif options:
            raise ConfigError(
                f"Got {list(options)} with episodes; these options are for a path. Set them on each Episode."
            )
        ids = self.buffer.add(demonstrations)
        if not ids:
            raise ConfigError("Got no demonstrations; expected a path or at least one ravla.Episode.")
        self.bind()  # says now if the checkpoint has not met this robot
        return ids

    def session(self, seed: int = 0) -> Session:
        """Separate progress for another robot, sharing this policy's models and buffer."""
        return Session(self.buffer.tasks, self.bind, self.settings, seed)

    def reset(self) -> None:
        """Begin a new episode."""
        self._session.reset()

    def act(self, images: Images, state: np.ndarray, instruction: str, executed: int | None = None) -> Output:
        """See `Session.act`."""
        return self._session.act(images, state, instruction, executed)
