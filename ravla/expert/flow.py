"""Flow matching on the straight path from a start (time 0) to the demonstrated chunk (time 1)."""

from collections.abc import Callable

import torch
from torch import Tensor

Field = Callable[[Tensor, Tensor], Tensor]  # (chunks (B, window, A), times (B,)) -> velocities


def integrate(field: Field, start: Tensor, steps: int) -> Tensor:
    """Euler steps from time 0 to 1."""
    chunk = start
    for step in range(steps):
        chunk = chunk + field(chunk, start.new_full((len(start),), step / steps)) / steps
    return chunk


def sample_times(count: int, device: torch.device) -> Tensor:
    """Half of the times are 0. Later on, the path itself gives the answer away; at 0 only the scene can."""
    return (2 * torch.rand(count, device=device) - 1).clamp(min=0)


def field_error(field: Field, start: Tensor, target: Tensor, times: Tensor) -> Tensor:
    """Each sample's mean squared error against the field `target - start`."""
    velocity = field(torch.lerp(start, target, times[:, None, None]), times)
    return (velocity - (target - start)).square().mean((1, 2))


def adherence_loss(relevant: Tensor, irrelevant: Tensor, margin: float) -> Tensor:
    """Zero once random context makes the field's error worse than retrieved context does by `margin`."""
    return (margin - (irrelevant - relevant)).clamp(min=0).mean()
