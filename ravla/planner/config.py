"""The planner's settings. Presets are in configs/planner/."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ravla.config import BackboneConfig, Trainable, choice, merge, number, parse_overrides, with_trainer
from ravla.core.errors import ConfigError
from ravla.core.files import read_settings

PRIVILEGED = ("objects", "state")  # these read masks or states, which only a simulator has
PARTS = ("encoder", "decoder")  # that can be frozen; the projector always trains


@dataclass
class EncoderConfig:
    # ViT with TokenLearner, ViT tokens, object-centric tokens from masks, or state vectors.
    kind: str = choice("learner", "vit", "objects", "state")
    referrals: bool = True  # each mention of an object is followed by its token; `vit` has no token for an object
    letters: bool = False  # objects are called "object A" and so on, and not by colour; for privileged encoders
    width: int = number(96, 4096)
    heads: int = 4
    layers: int = number(2, 64)
    steps: int = number(1200, zero=True)  # on the auxiliary objective, before the decoder is involved
    batch: int = number(32, 65536)
    lr: float = 3e-3


@dataclass
class DecoderConfig:
    layers: int = number(3, 30)  # how many of SmolLM2's are run
    rank: int = number(32, 576, zero=True)  # of their adapters; 0 trains them whole


@dataclass
class DataConfig:
    plans: int = 320  # examples of each plan type, each in a scene of its own
    scenes: int = number(7000, 200_000)  # in all; questions are drawn about any of them


@dataclass
class PlannerTrainConfig:
    frozen: list[str] = field(default_factory=lambda: ["encoder"])
    steps: int = number(1000, zero=True)
    plans: int = number(4, 256, zero=True)  # in a step
    scenes: int = number(3, 256)  # that a step asks questions about
    questions: int = number(8, 64)  # about each of these
    lr: float = 3e-3
    save_every: int = 250
    seed: int = number(0, zero=True)
    device: str = "auto"


@dataclass
class PlannerConfig(Trainable):
    backbone: BackboneConfig = field(default_factory=lambda: BackboneConfig("dinov2", resolution=140, layer=1))
    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    decoder: DecoderConfig = field(default_factory=DecoderConfig)
    data: DataConfig = field(default_factory=DataConfig)
    train: PlannerTrainConfig = field(default_factory=PlannerTrainConfig)


def load_config(name_or_file: str | Path = "default", overrides: Sequence[str] = ()) -> PlannerConfig:
    return with_trainer(checked, read_settings("planner", name_or_file), parse_overrides(overrides))


def checked(*changes: Mapping[str, Any]) -> PlannerConfig:
    """The defaults with `changes`, validated."""
    config = merge(PlannerConfig(), *changes)
    kind = config.encoder.kind
    if config.encoder.referrals and kind == "vit":
        raise ConfigError("The encoder vit has no token for an object to refer to. Add encoder.referrals=false.")
    if config.encoder.letters and kind not in PRIVILEGED:
        raise ConfigError(f"encoder.letters needs a list of objects; use encoder.kind=objects or state, not {kind}.")
    if not set(config.train.frozen) <= set(PARTS):
        raise ConfigError(f"train.frozen is {config.train.frozen}; expected a list of any of {', '.join(PARTS)}.")
    if config.backbone.name not in ("dinov2", "resnet"):
        raise ConfigError(f"The planner's backbone.name is {config.backbone.name!r}; expected dinov2 or resnet.")
    if config.data.scenes < 2 * config.data.plans:
        raise ConfigError(f"data.scenes is {config.data.scenes}; expected at least twice data.plans.")
    return config
