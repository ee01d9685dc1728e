"""The optimiser and its learning rate."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from ravla.core.devices import fast_dtype

WEIGHT_DECAY, MOMENTUM = 0.05, 0.95
QUINTIC = 3.4445, -4.7750, 2.0315  # five rounds of this polynomial take any singular value in (0, 1] close to 1


def schedule(step: int, steps: int) -> float:
    """The share of the full learning rate: a short warm-up, times half a cosine."""
    return min(1.0, (step + 1) / min(100, steps / 10)) * (1 + math.cos(math.pi * step / steps)) / 2


class Muon(Optimizer):
    """Orthogonalised momentum for the hidden layers' matrices, in steps as large as AdamW's, and AdamW for the rest.

    As one optimiser, it leaves clipping, accumulation and loss scaling to Lightning. torch's own Muon always computes
    in bfloat16, which makes it over ten times slower on a CPU without that type.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float = 1e-3) -> None:
        super().__init__(parameters, {"lr": lr, "fused": True})  # so that loading a state suits the fused AdamW
        everything = self.param_groups[0]["params"]
        self._hidden = {p: None for p in everything if p.ndim == 2 and min(p.shape) >= 32}
        rest = [p for p in everything if p not in self._hidden]
        self._adamw = AdamW([{"params": rest}], betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        (group,) = self.param_groups
        self._adamw.state, self._adamw.param_groups[0]["lr"] = self.state, group["lr"]
        self._adamw.step()
        for matrix in self._hidden:
            if matrix.grad is not None:
                if not self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
                momentum = self.state[matrix]["momentum"].lerp_(matrix.grad, 1 - MOMENTUM)
                direction = _orthogonalised(matrix.grad.lerp(momentum, MOMENTUM).to(fast_dtype(matrix.device)))
                matrix.mul_(1 - group["lr"] * WEIGHT_DECAY)
                matrix.sub_(direction, alpha=group["lr"] * 0.2 * max(matrix.shape) ** 0.5)
        return loss


def _orthogonalised(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        square = matrix @ matrix.T
        factor = torch.addmm(square, square, square, beta=QUINTIC[1], alpha=QUINTIC[2])
        matrix = torch.addmm(matrix, factor, matrix, beta=QUINTIC[0])
    return matrix
