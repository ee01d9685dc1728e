"""Frames to features to keys."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property

import numpy as np
import torch

from ravla.backbones import Backbone, Features, join
from ravla.config import BackboneConfig
from ravla.core.errors import CheckpointError
from ravla.core.threads import one_thread
from ravla.models.backbones.table import load_backbone
from ravla.models.compiled import Compiled
from ravla.models.model import Model

CACHE_VERSION = 1


class Encoder:
    """A backbone and one robot's retriever. With no `model`, the key is the backbone's pooled embedding."""

    def __init__(self, config: BackboneConfig, device: torch.device, model: Model | None = None) -> None:
        self.config, self.device, self.model = config, device, model
        self._key = Compiled(lambda *parts: [model.keys(Features(*parts))], device) if model else None

    @cached_property
    def backbone(self) -> Backbone:
        backbone = load_backbone(self.config, self.device)
        if self.model and self.config.revision not in ("", backbone.revision):
            raise CheckpointError(
                f"The backbone {self.config.name} has the revision {backbone.revision!r}, but the checkpoint was "
                f"trained with {self.config.revision!r}. Restore that one, or train again."
            )
        return backbone

    @property
    def batch(self) -> int:
        return self.backbone.batch

    @cached_property
    def resolved(self) -> BackboneConfig:
        """The backbone's settings, with the exact revision of its weights."""
        return replace(self.config, revision=self.backbone.revision)

    @cached_property
    def feature_cache(self) -> str:
        named = {name: value for name, value in asdict(self.resolved).items() if name != "source"}  # it may move
        return "features-" + hashlib.sha256(json.dumps([CACHE_VERSION, named]).encode()).hexdigest()[:16]

    @cached_property
    def key_cache(self) -> str:
        retriever = self.model.key_fingerprint() if self.model else "pooled"
        return f"{self.feature_cache.replace('features', 'keys')}-{retriever}"

    def encode(self, frames: np.ndarray, instruction: str) -> Features:
        return self.backbone.encode(frames, instruction)

    def prompt(
        self, frames: np.ndarray, retrieved: Sequence[np.ndarray], instruction: str
    ) -> tuple[Features, Features]:
        """The features of `frames` and of the `retrieved` ones, from one prompt in which the best of these is last."""
        patches, text = self.encode(np.concatenate([*reversed(retrieved), frames])[None], instruction)
        now, *then = (Features(part, text) for part in reversed(patches.split(len(frames), 1)))
        return now, join(then)

    def keys(self, features: Features) -> np.ndarray:
        with one_thread():
            return (self.model.keys(features) if self.model else features.pooled()).cpu().numpy()

    def key(self, features: Features) -> np.ndarray:
        """`keys`, for one live observation."""
        return self._key(*features)[0][0].cpu().numpy() if self._key else self.keys(features)[0]
