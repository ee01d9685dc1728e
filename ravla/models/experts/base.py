"""The interface of an action expert."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from torch import nn

from ravla.backbones import Backbone, Features, Shape
from ravla.config import BackboneConfig, Config
from ravla.models.encoder import Encoder
from ravla.models.query import Query
from ravla.robots.aiming import Match
from ravla.robots.spec import RobotSpec


class Published(Protocol):
    """Someone else's checkpoint."""

    def backbone(self) -> BackboneConfig: ...

    def facts(self) -> dict[str, Any]: ...


class Expert(ABC):
    """Gives one robot's chunks, (window, A) in its units. Its `network` is what a checkpoint stores."""

    pretrained = False  # it comes with its backbone, acts with no training for the robot, and can be primed
    network: nn.Module

    @classmethod
    @abstractmethod
    def frozen(cls, config: Config, spec: RobotSpec, encoder: Encoder) -> Self:
        """Ready to act, from the encoder's model; or if that has none, as it was pretrained."""

    @abstractmethod
    def sample(self, query: Query) -> np.ndarray:
        """From noise, with no demonstration."""

    @abstractmethod
    def refine(self, query: Query, matches: Sequence[Match], features: Features) -> np.ndarray:
        """Attending to the segments of `matches`, whose `features` these are, as it did in training."""

    def prime(self, query: Query, match: Match) -> np.ndarray:
        """Join the flow where `policy.noise` is left, as if it were heading for the demonstrated chunk."""
        raise NotImplementedError

    @staticmethod
    @abstractmethod
    def blank(config: Config, shape: Shape, spec: RobotSpec, header: dict[str, Any]) -> nn.Module:
        """A network to load a checkpoint's weights into."""

    @staticmethod
    def header(network: Any) -> dict[str, Any]:
        """What `blank` must be told of `network`, as JSON."""
        return {}

    @staticmethod
    def find(source: str | Path) -> Published | None:
        """The pretrained checkpoint of this kind that `source` names, if it names one."""
        return None

    @staticmethod  # noqa: B027
    def check(backbone: Backbone) -> None:
        """Raise if the pretrained expert of `backbone` can act for no robot."""
