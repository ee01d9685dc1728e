"""Flow matching on the straight path from a start (time 0) to the demonstrated chunk (time 1)."""

from collections.abc import Callable

import torch
from torch import Tensor

Field = Callable[[Tensor, Tensor], Tensor]  # (chunks (B, window, A), times (B,)) -> velocities
ROUNDING = 0.03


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
    """Each sample's `distance` from the field `target - start`."""
    return distance(field(torch.lerp(start, target, times[:, None, None]), times), target - start)


def distance(chunks: Tensor, others: Tensor) -> Tensor:
    """The mean absolute difference, rounded off near zero.

    Demonstrated actions saturate and flip. A squared error learns their mean, which is too weak to grasp or lift.
    """
    return ((chunks - others).square() + ROUNDING**2).sqrt().mean((1, 2)) - ROUNDING


def adherence_loss(relevant: Tensor, irrelevant: Tensor, margin: float) -> Tensor:
    """Zero once random context makes the field's error worse than retrieved context does by `margin`."""
    return (margin - (irrelevant - relevant)).clamp(min=0).mean()


def sensitivity(relevant: Field, irrelevant: Field, start: Tensor, steps: int) -> Tensor:
    """The relative change of each predicted chunk when random context replaces the retrieved one."""
    chunks, others = (integrate(field, start, steps).flatten(1) for field in (relevant, irrelevant))
    return (others - chunks).norm(dim=1) / chunks.norm(dim=1)
