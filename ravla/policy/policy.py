"""The policy: a checkpoint, a buffer and a method."""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch

from ravla.config import CONTEXTS, METHODS, PI0, Config, merge, parse_overrides
from ravla.core.errors import ConfigError
from ravla.core.files import suggest
from ravla.data import ReadOptions, open_dataset
from ravla.models.backbones import load_backbone
from ravla.models.pi0.conventions import Normaliser
from ravla.models.pi0.sampler import Pi0
from ravla.policy.buffer import Buffer
from ravla.policy.session import Output, Session
from ravla.robots.episode import Episode

if TYPE_CHECKING:
    from ravla.models.pi0.backbones import Pi0Backbone

log = logging.getLogger(__name__)


class Policy:
    def __init__(self, buffer: Buffer, method: str | None = None, config: Config | None = None) -> None:
        if method is not None and method not in METHODS:
            raise ConfigError(f"Unknown method {method!r}. {suggest(str(method), list(METHODS))}")
        self.buffer, self._asked, self._method = buffer, method, ""
        self.config = config or _own_config(buffer)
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

        `checkpoint` may also be a π0's folder or hub id. `backbone` confirms a checkpoint's `module:function`.
        `overrides` are settings such as "policy.k=1".
        """
        changes = parse_overrides(overrides)
        named = changes.get("backbone")
        named = changes.pop("backbone") if isinstance(named, dict) and set(named) <= {"name", "source"} else {}
        backbone = named.get("name", backbone)
        opened = Buffer.open(
            buffer.store if isinstance(buffer, Buffer) else buffer, checkpoint, device=device, backbone=backbone
        )
        if "source" in named:  # the backbone's weights have moved
            opened.backbone = replace(opened.backbone, source=str(named["source"]))
        config, free = merge(_own_config(opened), changes), ["policy"] if opened.checkpoint else ["policy", "pi0"]
        if fixed := [section for section in changes if section not in free]:
            raise ConfigError(f"The {fixed[0]} settings were fixed in training; only policy.* can be changed in use.")
        policy = cls(opened, method, config)
        if policy._is_stock_pi0:
            Normaliser.read(policy._pi0_backbone.release)  # a missing weight or statistic fails here
        if opened.store.exists:
            policy.method, policy.pi0  # noqa: B018  and a buffer that does not fit, not at the first step
        return policy

    @property
    def fingerprint(self) -> str:
        """Changes with the checkpoint's weights and statistics, but not with its path."""
        if self.buffer.checkpoint:
            return self.buffer.checkpoint.checksum
        design = self.pi0.expert.design if self.pi0 else None
        return hashlib.sha256(f"{self.buffer.caches.encoder.feature_cache} {design}".encode()).hexdigest()

    @cached_property
    def pi0(self) -> Pi0 | None:
        """The π0 that acts, if the checkpoint is one and the method asks anything of it."""
        if self.buffer.backbone.name != PI0 or self.method in ("replay", "track"):
            return None
        if (model := self.buffer.model_for(self.buffer.spec)) and (expert := model.pi0):
            expert.compute_in(self._pi0_backbone.dtype)
            return Pi0(expert, self._pi0_backbone, self.buffer.spec)
        return Pi0.stock(self._pi0_backbone, self.buffer.spec, self.config.pi0.cameras)

    @property
    def _is_stock_pi0(self) -> bool:
        return self.buffer.checkpoint is None and self.buffer.backbone.name == PI0

    @cached_property
    def _pi0_backbone(self) -> "Pi0Backbone":
        return cast("Pi0Backbone", load_backbone(self.buffer.backbone, self.buffer.device))

    @property
    def method(self) -> str:
        """The method asked for, or else the best one that the checkpoint allows for the buffer's robot."""
        if not self._method:
            self._method = self._choose_method()
        return self._method

    def _choose_method(self) -> str:
        robot = self.buffer.spec
        model = self.buffer.model_for(robot)
        if self._asked == "primed" and not (self._is_stock_pi0 or (model and model.pi0)):
            raise ConfigError(f"The method primed needs a π0 for the robot {robot.name!r}; name one with --checkpoint.")
        if self._is_stock_pi0:
            if self._asked not in (None, "primed", "vanilla", "replay", "track"):
                raise ConfigError(
                    f"The method {self._asked} needs training. For a π0 with a memory, run `ravla train "
                    f"{self.buffer.store.path or 'BUFFER'} -o "
                    f"CHECKPOINT --config pi0 backbone.source={self.buffer.backbone.source}`. Until then, use primed."
                )
            return self._asked or "primed"
        if model is None:
            advice = f"Train for it with `ravla train {self.buffer.store.path or 'BUFFER'} -o CHECKPOINT`."
            if self._asked not in (None, "replay", "track"):
                raise ConfigError(
                    f"The method {self._asked} needs a checkpoint that knows the robot {robot.name!r}. {advice} "
                    "Until then, use track or replay."
                )
            if self._asked is None:
                log.warning("The checkpoint has not met the robot %r, so it acts by track. %s", robot.name, advice)
            return self._asked or "track"
        context = model.config.expert.context
        allowed = [*CONTEXTS[context], *("replay", "track") * (context != "none")]
        if self._asked not in (None, "primed", *allowed):
            raise ConfigError(
                f"This checkpoint was trained with expert.context={context}, so its methods are "
                f"{', '.join(allowed)}, and not {self._asked}."
            )
        return self._asked or allowed[0]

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
        self.method, self.pi0  # noqa: B018  says now if the checkpoint has not met this robot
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


def _own_config(buffer: Buffer) -> Config:
    return buffer.checkpoint.config if buffer.checkpoint else Config(backbone=buffer.backbone)
