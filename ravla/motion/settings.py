"""The settings of `ravla motion train`. Presets are in configs/motion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ravla.config import Trainable, merge, number, parse_overrides, with_trainer
from ravla.core.errors import ConfigError
from ravla.core.files import read_settings


@dataclass
class CloudConfig:
    """How many points of each label the network reads."""

    robot: int = number(64, 4096)
    obstacles: int = number(256, 16384)
    target: int = number(32, 512)


@dataclass
class NetworkConfig:
    # Of PointNet++'s two local stages; a global one follows.
    centres: list[int] = field(default_factory=lambda: [48, 12])
    radii: list[float] = field(default_factory=lambda: [0.15, 0.4])
    neighbours: int = number(8, 512)
    first: list[int] = field(default_factory=lambda: [16, 32])  # each stage's layer widths
    second: list[int] = field(default_factory=lambda: [48, 64])
    third: list[int] = field(default_factory=lambda: [64, 128])
    features: list[int] = field(default_factory=lambda: [128])  # from the global stage to the cloud's features
    joints: list[int] = field(default_factory=lambda: [128, 128])
    decoder: list[int] = field(default_factory=lambda: [192, 192, 128])
    aim: bool = True  # the joint encoder also reads the hand's pose, its error and a step of inverse kinematics
    steps: int = number(6000, zero=True)
    batch: int = number(64, 65536)
    lr: float = 3e-3


@dataclass
class LossConfig:
    matching: float = 1.0
    collision: float = number(5.0, 1000, zero=True)
    margin: float = number(0.03, 1, zero=True)  # metres
    points: int = number(64, 4096)  # on the arm's surface
    noise: float = number(0.03, 1, zero=True)  # on the joints that the network is given, in radians


@dataclass
class MotionTrainConfig:
    validation: float = number(0.02, 0.5, zero=True)  # the share of scenes held out
    save_every: int = 500
    seed: int = number(0, zero=True)
    device: str = "auto"


@dataclass
class MotionConfig(Trainable):
    cloud: CloudConfig = field(default_factory=CloudConfig)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    train: MotionTrainConfig = field(default_factory=MotionTrainConfig)


def load_config(name_or_file: str | Path = "default", overrides: Sequence[str] = ()) -> MotionConfig:
    return with_trainer(config_of, read_settings("motion", name_or_file), parse_overrides(overrides))


def config_of(*changes: Mapping[str, Any]) -> MotionConfig:
    config = merge(MotionConfig(), *changes)
    network, points = config.network, config.cloud.robot + config.cloud.obstacles + config.cloud.target
    for name, values in vars(network).items():
        if isinstance(values, list) and not (0 < len(values) <= 8 and all(0 < value <= 8192 for value in values)):
            raise ConfigError(f"network.{name} is {values}; expected 1 to 8 numbers, each above 0 and up to 8192.")
    if len(network.centres) != 2 or len(network.radii) != 2:
        raise ConfigError(f"network.centres and .radii are {network.centres} and {network.radii}; expected two each.")
    if not points >= network.centres[0] >= network.centres[1]:
        raise ConfigError(f"network.centres is {network.centres}; expected to fall, from the cloud's {points} points.")
    return config
