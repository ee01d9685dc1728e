"""Settings: dataclasses that OmegaConf fills from a preset or YAML file, then from `key=value` overrides."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from ravla.errors import ConfigError
from ravla.files import read_settings, suggest

METHODS = ("ravla", "vanilla", "replay", "track", "primed")
Sections = TypeVar("Sections")  # a dataclass of dataclasses
PI0 = "pi0"  # the backbone that brings its own expert


@dataclass
class BackboneConfig:
    name: str = "resnet"  # resnet, dinov2, smolvlm2, paligemma, pi0, or module:function
    resolution: int = 224  # side of the image that the backbone sees
    layer: int = 3  # how many layers are run
    revision: str = ""  # of the weights on the hub; empty is the commit that ravla was tested with
    source: str = field(default="", compare=False)  # the folder or hub id of a paligemma or pi0


@dataclass
class RetrieverConfig:
    width: int = 128
    heads: int = 4
    layers: int = 2
    grid: int = 4  # each camera's patches are merged into grid x grid tokens
    temperature: float = 0.05
    steps: int = 1000
    batch: int = 64
    lr: float = 1e-3


@dataclass
class ComparerConfig:
    width: int = 256
    layers: int = 3
    steps: int = 2000
    batch: int = 48
    lr: float = 2e-3


@dataclass
class ExpertConfig:
    width: int = 128
    heads: int = 4
    layers: int = 4
    grid: int = 2
    flow_steps: int = 4
    start_noise: float = 0.1  # added to the retrieved start in training, in units of each action's spread
    margin: float = 0.01  # m of the adherence loss
    adherence: float = 0.1  # its weight λ
    context: bool = True  # False trains the `vanilla` baseline
    context_dropout: float = 0.1  # the share of samples trained without context
    steps: int = 1000
    batch: int = 48
    lr: float = 1e-3


@dataclass
class Pi0Config:
    cameras: list[str] = field(default_factory=list)  # the robot's cameras in π0's order; empty matches them by name
    statistics: str = "checkpoint"  # normalise by π0's own statistics, or by those of the "buffer" that is trained on
    train_vlm: bool = False  # train its PaliGemma too, as π0's authors do
    kept_gb: float = 4.0  # memory in which training keeps a frozen PaliGemma's keys and values


@dataclass
class TrainConfig:
    init: str = "bundled"  # a checkpoint whose weights are the start wherever they fit, or "none"
    split: str = "episode"  # hold out whole episodes or whole tasks for validation
    validation: float = 0.1  # the share held out
    validation_tasks: list[str] = field(default_factory=list)  # or name the instructions to hold out
    save_every: int = 250  # steps between validations and resume points
    seed: int = 0
    device: str = "auto"


@dataclass
class PolicyConfig:
    k: int = 3  # segments retrieved, at most one from each demonstration
    fast: bool = False  # compare two of them at a look, in turn, and refine in one step (docs/speed.md)
    refinement: float = 1.0  # the share of the expert's correction that is applied to the re-aimed chunks
    retries: int = 2  # how often an episode may start again, after losing the object or getting stuck
    noise: float = 0.5  # the share of noise in the start of `primed`: 0 is `track`, and 1 is π0 alone


@dataclass
class Config:
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    retriever: RetrieverConfig = field(default_factory=RetrieverConfig)
    comparer: ComparerConfig = field(default_factory=ComparerConfig)
    expert: ExpertConfig = field(default_factory=ExpertConfig)
    pi0: Pi0Config = field(default_factory=Pi0Config)
    train: TrainConfig = field(default_factory=TrainConfig)
    policy: PolicyConfig = field(default_factory=PolicyConfig)


_MAY_BE_ZERO = {"layer", "steps", "start_noise", "margin", "adherence", "context_dropout", "validation", "seed"}
_MAY_BE_ZERO |= {"retries", "refinement", "noise", "kept_gb"}
_LIMITS = {"resolution": 2048, "width": 4096, "layers": 64, "grid": 32, "k": 64, "flow_steps": 1000, "batch": 65536}
_LIMITS |= {"validation": 1, "context_dropout": 1, "refinement": 1, "noise": 1}


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """`["a.b=1"]` as `{"a": {"b": 1}}`. Values are YAML."""
    from omegaconf import OmegaConf

    for override in overrides:
        if "=" not in override:
            raise ConfigError(f"Got {override!r}; expected a setting as key=value.")
    try:
        parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist(list(overrides)))
    except Exception as error:  # OmegaConf lets YAML's errors through beside its own
        raise ConfigError(f"Cannot read the settings {' '.join(overrides)}: {error}") from error
    return parsed


def load_config(name_or_file: str | Path = "default", overrides: Sequence[str] = ()) -> Config:
    return merge(Config(), read_settings("train", name_or_file), parse_overrides(overrides))


def merge(base: Sections, *changes: Mapping[str, Any]) -> Sections:
    """`base` with `changes` applied in order, validated.

    A number must be more than 0, unless its field's metadata has `zero`; `limit` there is the most it may be.
    """
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    for change in changes:
        _check_keys(change, asdict(base))  # type: ignore[call-overload]
    try:
        config: Any = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(base), *changes))
    except OmegaConfBaseException as error:
        raise ConfigError(f"The setting {error.full_key} is wrong: {str(error).splitlines()[0]}") from error
    _check_numbers(config)
    if isinstance(config, Config):
        _validate(config)
    return config


def _check_keys(change: Mapping[str, Any], valid: dict[str, dict[str, Any]]) -> None:
    for section, values in change.items():
        if section not in valid:
            raise ConfigError(f"There are no settings under {section!r}. {suggest(str(section), list(valid))}")
        if not isinstance(values, Mapping):
            raise ConfigError(
                f"Got {section}={values!r}; expected {section}.KEY=value, with {', '.join(valid[section])}."
            )
        for key, value in values.items():
            if key not in valid[section]:
                raise ConfigError(f"There is no setting {section}.{key}. {suggest(str(key), list(valid[section]))}")
            if "${" in str(value):  # OmegaConf would read environment variables on behalf of a stored file
                raise ConfigError(f"The setting {section}.{key} is {value!r}; expected a plain value.")


def _check_numbers(config: Any) -> None:
    for section, values in asdict(config).items():
        for setting in fields(getattr(config, section)):
            key, value = setting.name, values[setting.name]
            if isinstance(value, int | float) and not isinstance(value, bool):
                zero = setting.metadata.get("zero", key in _MAY_BE_ZERO)
                low, limit = (
                    "0 or more" if zero else "more than 0",
                    setting.metadata.get("limit", _LIMITS.get(key, 2**31)),
                )
                if not math.isfinite(value) or value < 0 or value > limit or (value == 0 and not zero):
                    raise ConfigError(f"The setting {section}.{key} is {value}; expected {low}, up to {limit}.")
        if values.get("width", 0) % values.get("heads", 1):
            raise ConfigError(f"{section}.width is {values['width']}; expected a multiple of {section}.heads.")


def _validate(config: Config) -> None:
    if config.train.split not in ("episode", "task"):
        raise ConfigError(f"train.split is {config.train.split!r}; expected episode or task.")
    if config.pi0.statistics not in ("checkpoint", "buffer"):
        raise ConfigError(f"pi0.statistics is {config.pi0.statistics!r}; expected checkpoint or buffer.")
    if config.pi0 != Pi0Config() and config.backbone.name != PI0:
        raise ConfigError(f"Got pi0.* settings, but the backbone is {config.backbone.name}; they are for a π0 only.")
