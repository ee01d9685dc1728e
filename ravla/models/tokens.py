"""What a backbone makes of an observation, in the form that is cached and that every network reads."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ravla.backbones import CODE_SCALE, Features, Shape
from ravla.core.devices import fast_dtype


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
