"""Frozen convolutions that a CPU computes faster than `nn.Conv2d`, with the same results."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDE = 128  # with fewer channels, Winograd's transforms cost what they save
# Winograd's F(4, 3), from Lavin and Gray, arXiv 1509.09308.
_INPUT = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = torch.tensor([[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def fastest(plain: nn.Conv2d) -> nn.Module:
    if plain.weight.device.type != "cpu":
        return plain
    if plain.weight.dtype == torch.bfloat16:
        return PackedConvolution(plain)
    fits = (plain.kernel_size, plain.stride, plain.padding) == ((3, 3), (1, 1), (1, 1)) and plain.in_channels >= WIDE
    return WinogradConvolution(plain) if fits else plain


class WinogradConvolution(nn.Module):
    """A 3 x 3 convolution in tiles of 4 x 4, with a quarter of the multiplications."""

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        taps = plain.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
        self._weight = (torch.kron(_KERNEL, _KERNEL) @ taps).view(36, plain.in_channels, -1)
        self._bias = 0.0 if plain.bias is None else plain.bias

    def forward(self, maps: Tensor) -> Tensor:
        count, channels, height, width = maps.shape
        padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
        products = _transform(_INPUT, tiles).view(36, -1, channels) @ self._weight
        products[7] += self._bias  # this one enters each of a tile's outputs once
        rows, columns = tiles.shape[3:5]
        out = _transform(_OUTPUT, products).view(4, 4, count, rows, columns, -1).permute(2, 3, 0, 4, 1, 5)
        return out.reshape(count, 4 * rows, 4 * columns, -1)[:, :height, :width].permute(0, 3, 1, 2)


def _transform(matrix: Tensor, tiles: Tensor) -> Tensor:
    """`matrix` applied along both sides of (6, 6, ...) tiles."""
    return matrix @ (matrix @ tiles.reshape(6, -1)).view(len(matrix), 6, -1)


class PackedConvolution(nn.Module):
    """Keeps its weights in oneDNN's own layout, as `torch.compile` would. `nn.Conv2d` rearranges them at each call."""

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        self._geometry, self._bias = (plain.padding, plain.stride, plain.dilation, plain.groups), plain.bias
        self._weight = torch.ops.mkldnn._reorder_convolution_weight(
            plain.weight,
            *self._geometry,
            [1, plain.in_channels, 56, 56],  # a typical input, to choose the layout by
        )

    def forward(self, maps: Tensor) -> Tensor:
        return torch.ops.mkldnn._convolution_pointwise(maps, self._weight, self._bias, *self._geometry, "none", [], "")
