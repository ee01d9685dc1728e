"""Features as a short sequence of tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ravla.backbones import Features, Shape


class TokenReader(nn.Module):
    """Centred features become `grid` x `grid` tokens for each camera, then one for the text."""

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

    def forward(self, features: Features) -> Tensor:
        images = self.merged(self.pooling @ self.patch(features.patches)) + self.places
        # Most instructions are unseen ones, so the text is often hidden in training.
        text = self.text(
            features.text[:, None] * F.dropout(torch.ones_like(features.text[:, None, :1]), 0.5, self.training)
        )
        return torch.cat([images.flatten(1, 2), text], 1)
