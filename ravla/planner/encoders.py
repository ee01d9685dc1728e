"""PaLM-E's encoders: each turns observations into a few tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ravla.backbones import CODE_SCALE
from ravla.core.errors import ObservationError
from ravla.planner.config import PRIVILEGED, EncoderConfig
from ravla.planner.observation import STATE, EncodedObservation

LEARNED = 8  # TokenLearner's tokens
MERGED = 2  # the encoder `vit` makes a token of this many patches along each side
MIDDLE, SPREAD = torch.tensor([0.0, 0.7, 0.05]), 0.1  # of positions on the table


class ObservationTokens(NamedTuple):
    tokens: Tensor  # (tokens, width), of one observation after another
    counts: list[int]  # how many of them each observation has
    maps: Tensor | None  # (B, LEARNED, cameras * G * G): the logits by which TokenLearner would weigh the patches


class ObservationEncoder(nn.Module):
    background: Tensor

    def __init__(self, config: EncoderConfig, shape: Sequence[int]) -> None:
        """`shape` is that of an observation's patches."""
        super().__init__()
        (cameras, patches, features), width = shape, config.width
        self.kind, self.side = config.kind, round(patches**0.5)
        self.register_buffer("background", torch.zeros(*shape))  # the mean patches of the training scenes
        if self.kind == "state":
            self.read: nn.Module = nn.Sequential(nn.Linear(STATE, width), nn.GELU(), nn.Linear(width, width))
        else:
            self.read = nn.Linear(features, width)
            self.places = nn.Parameter(0.02 * torch.randn(cameras, patches, width))
            self.neighbours = nn.ModuleList(Neighbours(width) for _ in range(2))
            self.maps, self.kinds = nn.Linear(width, LEARNED), nn.Parameter(0.3 * torch.randn(LEARNED, width))
            self.views = nn.Linear(cameras * width, width)
        layer = nn.TransformerEncoderLayer(width, config.heads, 2 * width, 0, "gelu", batch_first=True, norm_first=True)
        self.mix = nn.TransformerEncoder(layer, config.layers, nn.LayerNorm(width), enable_nested_tensor=False)

    def forward(self, observations: Sequence[EncodedObservation]) -> ObservationTokens:
        maps = None
        if self.kind == "state":
            states = self._privileged(observations, "states")
            tokens = self.read(torch.cat([(states[..., :3] - MIDDLE.to(states)) / SPREAD, states[..., 3:]], -1))
        else:
            patches = self._patches(observations)
            maps = self.maps(patches).movedim(-1, 1)
            tokens, maps = self._pool(patches, maps, observations), maps.flatten(2)
        counts = [len(obs.objects) if self.kind in PRIVILEGED else tokens.shape[1] for obs in observations]
        padding = (torch.arange(tokens.shape[1]) >= torch.tensor(counts)[:, None]).to(tokens.device)
        return ObservationTokens(self.mix(tokens, src_key_padding_mask=padding)[~padding], counts, maps)

    def _patches(self, observations: Sequence[EncodedObservation]) -> Tensor:
        codes = torch.stack([observation.patches for observation in observations]).to(self.background)
        kept = F.dropout(torch.ones_like(codes[:, :, :1]), 0.1, self.training) / CODE_SCALE
        patches = self.read(codes.sub_(self.background).mul_(kept)) + self.places
        for layer in self.neighbours:
            patches = layer(patches.unflatten(2, (self.side, self.side))).flatten(2, 3)
        return patches

    def _pool(self, patches: Tensor, maps: Tensor, observations: Sequence[EncodedObservation]) -> Tensor:
        if self.kind == "vit":
            return merged(patches.movedim(-1, 1)).mT
        weights = maps.sigmoid() if self.kind == "learner" else self._privileged(observations, "masks")
        # An object that a camera does not show gives a short vector, and not a mean of the background.
        pooled = torch.einsum("btcp,bcpw->btcw", weights / (weights.sum(-1, True) + 0.2), patches)
        return self.views(pooled.flatten(2)) + (self.kinds if self.kind == "learner" else 0)

    def _privileged(self, observations: Sequence[EncodedObservation], part: str) -> Tensor:
        if any(observation.masks is None or observation.states is None for observation in observations):
            raise ObservationError(
                f"The encoder {self.kind!r} reads a simulator's {part}, and got images alone. Use a planner that was "
                "trained with encoder.kind=learner or vit."
            )
        return pad_sequence([getattr(obs, part) for obs in observations], batch_first=True).to(self.background)


class Neighbours(nn.Module):
    """Each patch learns what lies around it, such as the block above."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.around, self.out = nn.LayerNorm(width), nn.Linear(9 * width, width), nn.Linear(width, width)

    def forward(self, patches: Tensor) -> Tensor:
        """(B, cameras, G, G, width). The kernel is kept as a matrix, which Muon trains far faster than AdamW would."""
        kernel = self.around.weight.unflatten(1, (3, 3, -1)).movedim(-1, 1)
        seen = F.conv2d(self.norm(patches).flatten(0, 1).movedim(-1, 1), kernel, self.around.bias, padding=1)
        return patches + self.out(F.gelu(seen.movedim(1, -1))).view_as(patches)


def merged(values: Tensor) -> Tensor:
    """(B, N, cameras, G * G) as (B, N, tokens of the encoder `vit`)."""
    side = round(values.shape[-1] ** 0.5)
    means = F.avg_pool2d(values.flatten(1, 2).unflatten(-1, (side, side)), MERGED, ceil_mode=True)
    return means.reshape(*values.shape[:2], -1)
