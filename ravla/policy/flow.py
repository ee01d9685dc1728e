"""ravla's own expert at one look."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ravla.backbones import Features
from ravla.config import PolicyConfig
from ravla.core.threads import one_thread
from ravla.models.context import Context
from ravla.models.networks import Networks


class Look(NamedTuple):
    """What any expert may be given, beside the features."""

    frames: np.ndarray | None  # uint8 (cameras, size, size, 3)
    instruction: str
    state: np.ndarray
    noise: torch.Generator


@one_thread()
def flowed(
    networks: Networks,
    settings: PolicyConfig,
    now: Features,
    look: Look,
    retrieved: Tensor | None = None,
    context: Context | None = None,
) -> np.ndarray:
    """The chunk in the robot's units, from the `retrieved` one and its segments, or with no `context` from noise."""
    stats, spec = networks.model.stats, networks.model.spec
    state = torch.from_numpy(stats.normalised(look.state, spec)).float()[None]
    if retrieved is not None and networks.model.starts_retrieved:
        chunk = torch.lerp(retrieved, networks.flow(now, state, retrieved, context, settings.fast), settings.refinement)
    else:
        noise = torch.randn(1, spec.window, spec.action_dim, generator=look.noise)
        chunk = networks.flow(now, state, noise, context, fast=False)
    return chunk[0].cpu().numpy() * stats.action_scale + stats.action_mean
