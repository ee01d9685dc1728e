"""Keys under which observations at the same phase of a task lie close together."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ravla.backbones import Features, Shape
from ravla.config import RetrieverConfig
from ravla.models.tokens import TokenReader


class Retriever(nn.Module):
    """A small Transformer over image and text tokens, mean-pooled to a unit vector."""

    def __init__(self, config: RetrieverConfig, shape: Shape) -> None:
        super().__init__()
        self.reader = TokenReader(shape, config.grid, config.width)
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    config.width, config.heads, 2 * config.width, dropout=0, batch_first=True, norm_first=True
                )
                for _ in range(config.layers)
            )
        )

    def forward(self, features: Features) -> Tensor:
        return F.normalize(self.layers(self.reader(features)).float().mean(1), dim=1)


def alignment_loss(anchors: Tensor, candidates: Tensor, aligned: Tensor, temperature: float) -> Tensor:
    """The behavioural alignment loss, averaged over the positive pairs.

    `aligned` (N, M) marks the pairs on a DTW path. Each competes with its anchor's unaligned candidates only:
    a path is many-to-one, so another positive of the same anchor is not a negative.
    """
    with torch.autocast(anchors.device.type, enabled=False):
        logits = F.normalize(anchors, dim=1) @ F.normalize(candidates, dim=1).T / temperature
    negatives = logits.masked_fill(aligned, -1e4).logsumexp(1, keepdim=True)
    return F.softplus(negatives - logits)[aligned].mean()
