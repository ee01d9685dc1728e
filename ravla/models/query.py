"""An observation, once it has been checked and encoded."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ravla.config import PolicyConfig
from ravla.robots.spec import RobotSpec
from ravla.robots.statistics import Statistics

if TYPE_CHECKING:  # the table of methods is read for `--help`, which loads no torch
    import torch

    from ravla.backbones import Features


@dataclass(frozen=True)
class Query:
    instruction: str
    frames: np.ndarray  # uint8 (cameras, size, size, 3)
    state: np.ndarray  # (S,)
    features: "Features"  # of the frames
    key: np.ndarray  # the unit vector by which segments are retrieved
    spec: RobotSpec
    stats: Statistics  # the checkpoint's for a robot that it knows, and otherwise the task's
    settings: PolicyConfig
    noise: "torch.Generator"  # the episode's
