"""Muon for the hidden layers' matrices, and AdamW for the rest."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from ravla.features import fast_dtype

WEIGHT_DECAY, MOMENTUM = 0.05, 0.95
QUINTIC = 3.4445, -4.7750, 2.0315  # five rounds of this polynomial take any singular value in (0, 1] close to 1


def new_optimisers(network: nn.Module) -> list[Optimizer]:
    hidden = {p: None for p in network.parameters() if p.ndim == 2 and min(p.shape) >= 32}
    rest = AdamW(
        [p for p in network.parameters() if p not in hidden], betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True
    )
    return [rest, Muon(hidden)] if hidden else [rest]


class Muon(Optimizer):
    """Orthogonalised momentum, in steps as large as AdamW's.

    torch's own always computes in bfloat16, which a CPU without it multiplies 20 times slower than float32.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float = 1e-3) -> None:
        super().__init__(matrices, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            if matrix.grad is not None:
                if not self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
                momentum = self.state[matrix]["momentum"].lerp_(matrix.grad, 1 - MOMENTUM)
                direction = _orthogonalised(matrix.grad.lerp(momentum, MOMENTUM).to(fast_dtype(matrix.device)))
                matrix.mul_(1 - group["lr"] * WEIGHT_DECAY)
                matrix.sub_(direction, alpha=group["lr"] * 0.2 * max(matrix.shape) ** 0.5)


def _orthogonalised(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        square = matrix @ matrix.T
        factor = torch.addmm(square, square, square, beta=QUINTIC[1], alpha=QUINTIC[2])
        matrix = torch.addmm(matrix, factor, matrix, beta=QUINTIC[0])
    return matrix
