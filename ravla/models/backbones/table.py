"""Frozen encoders by name."""

from collections.abc import Callable
from dataclasses import astuple
from functools import lru_cache

import torch

from ravla.backbones import Backbone
from ravla.config import BackboneConfig
from ravla.core.errors import ConfigError
from ravla.core.files import load_function, suggest
from ravla.models.backbones.light import Dinov2, ResNet
from ravla.models.backbones.pi0.backbone import PaliGemma, Pi0Backbone
from ravla.models.backbones.smolvlm import SmolVLM

BUILT_IN: dict[str, Callable[[BackboneConfig, torch.device], Backbone]] = {
    "dinov2": Dinov2,
    "paligemma": PaliGemma,
    "pi0": Pi0Backbone,
    "resnet": ResNet,
    "smolvlm2": SmolVLM,
}


def pinned(config: BackboneConfig) -> BackboneConfig:
    return getattr(BUILT_IN.get(config.name), "pinned", Backbone.pinned)(config)


def load_backbone(config: BackboneConfig, device: torch.device) -> Backbone:
    """Frozen models hold no state, so the latest ones are shared."""
    return _load(astuple(config), device)


@lru_cache(maxsize=2)
def _load(settings: tuple, device: torch.device) -> Backbone:
    config = BackboneConfig(*settings)
    if ":" not in config.name and config.name not in BUILT_IN:
        raise ConfigError(f"Unknown backbone {config.name!r}. {suggest(config.name, [*BUILT_IN, 'module:function'])}")
    backbone = (BUILT_IN.get(config.name) or load_function(config.name))(config, device)
    if not isinstance(backbone, Backbone):
        raise ConfigError(f"{config.name} returned a {type(backbone).__name__}; expected a ravla.backbones.Backbone.")
    return backbone
