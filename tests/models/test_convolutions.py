import pytest
import torch
from torch import nn

from ravla.models.backbones.convolutions import WinogradConvolution, fastest


@pytest.mark.parametrize("size", [(14, 14), (8, 5), (1, 1)])
def test_winograd_gives_the_plain_result(size):
    torch.manual_seed(0)
    plain, maps = nn.Conv2d(128, 6, 3, padding=1), torch.randn(2, 128, *size)
    assert isinstance(fast := fastest(plain), WinogradConvolution)
    assert torch.allclose(fast(maps), plain(maps), atol=1e-4)
