"""The action expert: a Transformer over the chunk, each of whose layers attends to one retrieved segment."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ravla.backbones import Features, Shape
from ravla.config import ExpertConfig
from ravla.models.context import Context, layer_ranks
from ravla.models.flow import Field
from ravla.models.tokens import TokenReader
from ravla.robots.spec import RobotSpec


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)

    def _split(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def remember(self, tokens: Tensor) -> Tensor:
        return self._split(self.key_value(tokens))

    def forward(self, tokens: Tensor, memory: Tensor, mask: Tensor | None = None) -> Tensor:
        keys, values = memory.chunk(2, -1)
        attended = F.scaled_dot_product_attention(self._split(self.query(tokens)), keys, values, mask)
        return self.out(attended.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.own, self.cross = Attention(width, heads), Attention(width, heads)
        self.feed = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, tokens: Tensor, memory: Tensor, mask: Tensor | None) -> Tensor:
        normed = _norm(tokens)
        tokens = tokens + self.own(normed, self.own.remember(normed))
        tokens = tokens + self.cross(_norm(tokens), memory, mask)
        return tokens + self.feed(_norm(tokens))


class ActionTransformer(nn.Module):
    """One action token stands for `stride` steps."""

    def __init__(self, config: ExpertConfig, shape: Shape, spec: RobotSpec) -> None:
        super().__init__()
        width, group, self.stride = config.width, spec.stride * spec.action_dim, spec.stride
        self.reader = TokenReader(shape, config.grid, width)
        self.state, self.state_gap = nn.Linear(spec.state_dim, width), nn.Linear(spec.state_dim, width)
        self.actions, self.shown_actions = nn.Linear(group, width), nn.Linear(group, width)
        self.steps = nn.Parameter(0.2 * torch.randn(-(-spec.window // spec.stride), width))
        self.retrieved = nn.Parameter(0.2 * torch.randn(width))
        self.time = nn.Sequential(nn.Linear(1, width), nn.GELU(), nn.Linear(width, width))
        self.layers = nn.ModuleList(Layer(width, config.heads) for _ in range(config.layers))
        self.out = nn.Linear(width, group)
        nn.init.zeros_(self.out.weight)  # an untrained expert leaves its start as it is
        nn.init.zeros_(self.out.bias)

    def _group(self, chunk: Tensor) -> Tensor:
        """One action after another, so that a robot with fewer uses the first columns of a shared layer."""
        return F.pad(chunk, (0, 0, 0, -chunk.shape[-2] % self.stride)).unflatten(-2, (-1, self.stride)).mT.flatten(-2)

    def present(self, features: Features, state: Tensor) -> Tensor:
        """The tokens of the current observation: (B, N, width)."""
        return torch.cat([self.reader(features), self.state(state)[:, None]], 1)

    def segments(self, context: Context) -> Tensor:
        """The tokens of each retrieved segment: (B, K, M, width)."""
        frames = self.reader(context.features).unflatten(0, context.chunk.shape[:2])
        gap = self.state_gap(4 * context.state_gap.clamp(-2, 2))[:, :, None]
        return torch.cat([frames, gap, self.shown_actions(self._group(context.chunk)) + self.steps], 2) + self.retrieved

    def field(self, present: Tensor, segments: Tensor | None, visible: Tensor | None = None) -> Field:
        """The velocity field for this observation. Keys and values are computed once for all Euler steps.

        `visible` (B, N + M) hides tokens from some samples in training.
        """
        sources = [present] * len(self.layers)
        if segments is not None:
            ranks = layer_ranks(int(segments.shape[1]), len(self.layers))
            sources = [torch.cat([present, segments[:, rank]], 1) for rank in ranks]
        layers = cast(list[Layer], self.layers)
        memories = [layer.cross.remember(_norm(source)) for layer, source in zip(layers, sources, strict=True)]
        mask = None if visible is None else visible[:, None, None]

        def velocity(chunk: Tensor, times: Tensor) -> Tensor:
            tokens = self.actions(self._group(chunk)) + self.steps + self.time(4 * times[:, None, None])
            for layer, memory in zip(self.layers, memories, strict=True):
                tokens = layer(tokens, memory, mask)
            return self.out(tokens).float().unflatten(-1, (-1, self.stride)).mT.flatten(1, 2)[:, : chunk.shape[1]]

        return velocity


def _norm(tokens: Tensor) -> Tensor:
    return F.layer_norm(tokens, tokens.shape[-1:])
