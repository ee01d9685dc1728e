"""The interface of a frozen encoder, and the compact form in which its output is cached and used."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ravla.config import BackboneConfig
from ravla.core.devices import fast_dtype
from ravla.core.errors import ConfigError

GPU_BATCH = 32
CODE_SCALE = 8.0  # a token is layer-normalised, multiplied by this and rounded to int8


class Features(NamedTuple):
    """int8 as they are cached, and floats once a model has centred them."""

    patches: Tensor  # (B, cameras, G * G, D)
    text: Tensor  # (B, E)

    def take(self, rows: slice | Tensor | list[int]) -> "Features":
        return Features(self.patches[rows], self.text[rows])

    def to(self, device: torch.device) -> "Features":
        return Features(self.patches.to(device), self.text.to(device))

    def pooled(self) -> Tensor:
        """The backbone's own unit-length key: each camera's mean token, joined."""
        return F.normalize(self.patches.float().mean(2).flatten(1), dim=1)


def join(parts: Sequence[Features]) -> Features:
    return Features(torch.cat([part.patches for part in parts]), torch.cat([part.text for part in parts]))


class Shape(NamedTuple):
    """The sizes of a robot's features."""

    cameras: int
    patches: int
    width: int
    text: int

    @classmethod
    def of(cls, features: Features) -> "Shape":
        _, cameras, patches, width = features.patches.shape
        return cls(cameras, patches, width, features.text.shape[1])

    @property
    def side(self) -> int:
        return round(self.patches**0.5)


class Backbone(ABC):
    """Subclass this. What makes one from `(config, device)` is `backbone.name=module:function`, or in `BUILT_IN`."""

    revision: str = "main"  # changes whenever the weights do; caches are filed under it
    cpu_batch: int = 4  # segments encoded at once in indexing; larger batches fall out of a CPU's cache

    def __init__(self, resolution: int, device: torch.device) -> None:
        self.resolution, self.device, self.dtype = resolution, device, fast_dtype(device)

    @staticmethod
    def pinned(config: BackboneConfig) -> BackboneConfig:
        """`config` as a checkpoint stores it: with a source that means the same from any folder and at any time."""
        return config

    @property
    def batch(self) -> int:
        return self.cpu_batch if self.device.type == "cpu" else GPU_BATCH

    @abstractmethod
    def forward(self, pixels: Tensor, instruction: str) -> tuple[Tensor, Tensor]:
        """Pixels (B, cameras, 3, R, R) from 0 to 1 give patches (B, cameras, G * G, D), row by row, and text (B, E)."""

    def pixels(self, frames: np.ndarray) -> Tensor:
        """uint8 (B, cameras, size, size, 3) frames as `forward` takes them."""
        return self._scaled(torch.tensor(frames, device=self.device).flatten(0, 1)).unflatten(0, frames.shape[:2])

    def _scaled(self, images: Tensor) -> Tensor:
        pixels = images.permute(0, 3, 1, 2) / 255
        if pixels.shape[-1] == self.resolution:
            return pixels
        return F.interpolate(pixels, self.resolution, mode="bilinear", antialias=True)

    @torch.no_grad()
    def encode(self, frames: np.ndarray, instruction: str) -> Features:
        """uint8 (B, cameras, size, size, 3) frames as features."""
        patches, text = self.forward(self.pixels(frames), instruction)
        fits = patches.ndim == 4 and patches.shape[:2] == frames.shape[:2] and patches.shape[2] ** 0.5 % 1 == 0
        if not (fits and text.shape[:-1] == frames.shape[:1] and patches.isfinite().all() and text.isfinite().all()):
            raise ConfigError(
                f"{type(self).__name__}.forward gave {tuple(patches.shape)} and {tuple(text.shape)}; expected finite "
                f"patches ({len(frames)}, {frames.shape[1]}, G * G, D) and text ({len(frames)}, E)."
            )
        return Features(quantise(patches), quantise(text))


def quantise(tokens: Tensor) -> Tensor:
    return F.layer_norm(tokens.float(), tokens.shape[-1:]).mul_(CODE_SCALE).round_().clamp_(-127, 127).to(torch.int8)
