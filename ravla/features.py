"""What a backbone makes of an observation, in the form that is cached and that every network reads."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ravla.errors import ConfigError

CODE_SCALE = 8.0  # a token is layer-normalised, multiplied by this and rounded to int8


class Features(NamedTuple):
    patches: Tensor  # int8 (B, cameras, G * G, D)
    text: Tensor  # int8 (B, E)

    def take(self, rows: slice | Tensor | list[int]) -> "Features":
        return Features(self.patches[rows], self.text[rows])

    def to(self, device: torch.device) -> "Features":
        return Features(self.patches.to(device), self.text.to(device))

    def pooled(self) -> Tensor:
        """The backbone's own unit-length key: each camera's mean token, joined."""
        return F.normalize(self.patches.float().mean(2).flatten(1), dim=1)


def join(parts: list[Features]) -> Features:
    return Features(torch.cat([part.patches for part in parts]), torch.cat([part.text for part in parts]))


def choose_device(name: str | torch.device | None) -> torch.device:
    """`name`, or for None and "auto" a CUDA device or Apple's GPU if there is one."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ConfigError(
            f"The device {name!r} cannot be used ({str(error).splitlines()[0]:.200}). Try cpu."
        ) from error


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes it directly, which is several times faster than float32."""
    if torch.jit.is_tracing():  # for ONNX Runtime, which has no bfloat16 on a CPU
        return torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def fast_math(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=fast_dtype(device) == torch.bfloat16)


class Sight(NamedTuple):
    """Features as the networks read them: floats, less the mean of each patch position over the training set."""

    patches: Tensor  # (B, cameras, G * G, D)
    text: Tensor  # (B, E)

    @classmethod
    def of(cls, features: Features, background: Tensor) -> "Sight":
        dtype = fast_dtype(background.device)
        patches = features.patches.to(background.device, dtype).sub_(background.to(dtype)).div_(CODE_SCALE)
        return cls(patches, features.text.to(background.device, dtype) / CODE_SCALE)

    def take(self, rows: slice | Tensor | list[int]) -> "Sight":
        return Sight(self.patches[rows], self.text[rows])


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


class TokenReader(nn.Module):
    """A `Sight` as a short sequence: `grid` x `grid` tokens for each camera, then one for the text."""

    def __init__(self, shape: Shape, grid: int, width: int) -> None:
        super().__init__()
        self.patch = nn.Sequential(nn.Linear(shape.width, 64), nn.GELU())
        self.merged = nn.Linear(64, width)
        self.text = nn.Linear(shape.text, width)
        self.places = nn.Parameter(0.02 * torch.randn(shape.cameras, grid * grid, width))
        one_hot = torch.eye(shape.patches).view(-1, shape.side, shape.side)
        self.pooling: Tensor
        self.register_buffer(
            "pooling", F.adaptive_avg_pool2d(one_hot, grid).flatten(1).T.contiguous(), persistent=False
        )

    def forward(self, sight: Sight) -> Tensor:
        images = self.merged(self.pooling @ self.patch(sight.patches)) + self.places
        # Most instructions are unseen ones, so the text is often hidden in training.
        text = self.text(sight.text[:, None] * F.dropout(torch.ones_like(sight.text[:, None, :1]), 0.5, self.training))
        return torch.cat([images.flatten(1, 2), text], 1)
