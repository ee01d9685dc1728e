"""A backbone of one's own, as small as can be: `backbone.name=examples.patch_backbone:make`.

Each token is the raw pixels of one patch. It has no weights to download, and it ignores the instruction.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ravla.backbones import Backbone
from ravla.config import BackboneConfig

GRID, PATCH = 4, 4


class Patches(Backbone):
    revision = "1"  # change this with the code below, or the old caches would still be used

    def forward(self, pixels: Tensor, instruction: str) -> tuple[Tensor, Tensor]:
        tokens = F.unfold(pixels.flatten(0, 1), PATCH, stride=PATCH).mT
        return tokens.unflatten(0, pixels.shape[:2]), pixels.new_zeros(len(pixels), 8)


def make(config: BackboneConfig, device: torch.device) -> Backbone:
    return Patches(GRID * PATCH, device)
