"""Settings: dataclasses that OmegaConf fills from a preset or YAML file, then from `key=value` overrides."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import InitVar, asdict, dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ravla.core.errors import ConfigError
from ravla.core.files import read_settings, suggest

PRETRAINED = "pretrained"  # beside the values of `expert.context`: the training that an expert came with
MAX_GRADIENT_NORM = 1.0
LOGGERS = ("tensorboard", "csv", "wandb")
# Arguments of Lightning's Trainer that ravla sets itself, and what decides them.
_STEPS = "each stage's steps, as in expert.steps=500"
_DECIDED = {
    "max_steps": _STEPS,
    "max_epochs": _STEPS,
    "val_check_interval": "train.save_every",
    "default_root_dir": "-o",
}


def number(default: Any, limit: float = 2**31, *, zero: bool = False) -> Any:
    """A setting up to `limit`. Like any number among the settings it must be more than 0, unless `zero` is allowed."""
    return field(default=default, metadata={"limit": limit, "zero": zero})


def choice(*options: str) -> Any:
    """A setting that is one of the `options`, by default the first."""
    return field(default=options[0], metadata={"options": options})


@dataclass
class BackboneConfig:
    name: str = "resnet"  # one of `BUILT_IN` in models/backbones/table.py, or module:function
    resolution: int = number(224, 2048)  # side of the image that the backbone sees
    layer: int = number(3, zero=True)  # how many layers are run
    revision: str = ""  # of the weights on the hub; empty is the commit that ravla was tested with
    source: str = field(default="", compare=False)  # the folder or hub id of a paligemma or pi0


@dataclass
class RetrieverConfig:
    width: int = number(128, 4096)
    heads: int = 4
    layers: int = number(2, 64)
    grid: int = number(4, 32)  # each camera's patches are merged into grid x grid tokens
    key: str = choice("joined", "learned", "pooled")  # the retriever's output, the mean patch feature, or both
    temperature: float = 0.05
    steps: int = number(1000, zero=True)
    batch: int = number(64, 65536)
    lr: float = 1e-3


@dataclass
class ComparerConfig:
    width: int = number(256, 4096)
    layers: int = number(3, 64)
    steps: int = number(2000, zero=True)
    batch: int = number(48, 65536)
    lr: float = 2e-3


@dataclass
class ExpertConfig:
    width: int = number(128, 4096)
    heads: int = 4
    layers: int = number(4, 64)
    grid: int = number(2, 32)
    flow_steps: int = number(4, 1000)
    start_noise: float = number(0.1, zero=True)  # on the start in training, in units of each action's spread
    margin: float = number(0.01, zero=True)  # m of the adherence loss
    adherence: float = number(0.1, zero=True)  # its weight λ
    context: str = choice("aimed", "retrieved", "prompt", "none")  # how training gives it demonstrations
    start: str = choice("retrieved", "noise")  # of the flow
    context_dropout: float = number(0.1, 1, zero=True)  # the share of samples trained without context
    steps: int = number(1000, zero=True)
    batch: int = number(48, 65536)
    lr: float = 1e-3


@dataclass
class Pi0Config:
    cameras: list[str] = field(default_factory=list)  # the robot's cameras in π0's order; empty matches them by name
    statistics: str = choice("checkpoint", "buffer")  # normalise by π0's own, or by those of what is trained on
    train_vlm: bool = False  # train its PaliGemma too, as π0's authors do
    kept_gb: float = number(4.0, zero=True)  # memory in which training keeps a frozen PaliGemma's keys and values


@dataclass
class TrainConfig:
    init: str = "bundled"  # a checkpoint whose weights are the start wherever they fit, or "none"
    split: str = choice("episode", "task")  # hold out whole episodes or whole tasks for validation
    validation: float = number(0.1, 1, zero=True)  # the share held out
    validation_tasks: list[str] = field(default_factory=list)  # or name the instructions to hold out
    weights: dict[str, float] = field(default_factory=dict)  # robots' shares of the steps; by default by their data
    save_every: int = 250  # steps between validations and resume points
    seed: int = number(0, zero=True)
    device: str = "auto"


@dataclass
class PolicyConfig:
    k: int = number(1, 64)  # demonstrations that are followed at once, and blended
    fast: bool = False  # compare two of them at a look, in turn, and refine in one step (docs/speed.md)
    refinement: float = number(1.0, 1, zero=True)  # the share of the expert's correction that is applied
    retries: int = number(2, zero=True)  # how often to start again, after losing the object or getting stuck
    noise: float = number(0.5, 1, zero=True)  # its share in the start of `primed`: 0 is `track`, and 1 is π0 alone


@dataclass
class TrainerConfig:
    """The arguments of Lightning's Trainer that a user may set."""

    accelerator: str = choice("auto", "cpu", "gpu", "cuda", "mps")
    devices: Any = field(default=None, metadata={"checked": False})  # by default one, or what the launcher started
    num_nodes: int | None = None
    strategy: str = choice("auto", "ddp")
    precision: str = choice("auto", "32-true", "32", "bf16-mixed", "bf16", "16-mixed")
    logger: Any = "tensorboard"  # one of LOGGERS, a list of them, or false
    log_every_n_steps: int = 25
    accumulate_grad_batches: int = 1
    gradient_clip_val: float = number(MAX_GRADIENT_NORM, zero=True)
    deterministic: bool = False
    detect_anomaly: bool = False

    @property
    def loggers(self) -> list[Any]:
        if isinstance(self.logger, bool):
            return ["tensorboard"] * self.logger
        return self.logger if isinstance(self.logger, list) else [self.logger]


@dataclass
class Trainable:
    """Settings that `trainer.*` goes with. That is about the machine and is no field, so `asdict` never stores it."""

    if TYPE_CHECKING:  # mypy does not let an InitVar be read
        trainer: TrainerConfig = field(default_factory=TrainerConfig, kw_only=True)
    else:
        trainer: InitVar[TrainerConfig] = field(default=TrainerConfig(), kw_only=True)

        def __post_init__(self, trainer: TrainerConfig) -> None:
            self.trainer = replace(trainer)


@dataclass
class _TrainerSection:
    trainer: TrainerConfig


@dataclass
class Config(Trainable):
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    retriever: RetrieverConfig = field(default_factory=RetrieverConfig)
    comparer: ComparerConfig = field(default_factory=ComparerConfig)
    expert: ExpertConfig = field(default_factory=ExpertConfig)
    pi0: Pi0Config = field(default_factory=Pi0Config, metadata={"of_backbone": True})
    train: TrainConfig = field(default_factory=TrainConfig)
    policy: PolicyConfig = field(default_factory=PolicyConfig)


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
    return with_trainer(partial(merge, Config()), read_settings("train", name_or_file), parse_overrides(overrides))


def with_trainer[T: Trainable](build: Callable[..., T], *changes: Mapping[str, Any]) -> T:
    """What `build` makes of a user's `changes`, with their `trainer.*` settings, which it is not given."""
    for change in changes:
        _check_keys(change, asdict(build()) | {"trainer": asdict(TrainerConfig())})
    config = build(*({name: values for name, values in change.items() if name != "trainer"} for change in changes))
    own = [{"trainer": change["trainer"]} for change in changes if "trainer" in change]
    config.trainer = trainer = merge(_TrainerSection(TrainerConfig()), *own).trainer
    devices = trainer.devices
    listed = isinstance(devices, list) and devices and all(type(n) is int and n >= 0 for n in devices)
    if not (listed or devices in (None, "auto", -1) or (type(devices) is int and devices > 0)):
        raise ConfigError(f"The setting trainer.devices is {devices!r}; expected a count, auto, or GPUs as in [0,2].")
    if any(name not in LOGGERS or trainer.loggers.count(name) > 1 for name in trainer.loggers):
        raise ConfigError(
            f"The setting trainer.logger is {trainer.logger!r}; "
            f"expected {', '.join(LOGGERS)}, a list of these, or false."
        )
    return config


def without_device[T](config: T) -> T:
    """`config` as it is stored: `train.device` is about the machine."""
    return replace(config, train=replace(config.train, device="auto"))  # type: ignore[type-var,attr-defined]


def merge[Sections](base: Sections, *changes: Mapping[str, Any]) -> Sections:
    """`base`, a dataclass of dataclasses, with `changes` applied in order, validated."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    for change in changes:
        _check_keys(change, asdict(base))  # type: ignore[call-overload]
    try:
        config: Any = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(base), *changes))
    except OmegaConfBaseException as error:
        raise ConfigError(f"The setting {error.full_key} is wrong: {str(error).splitlines()[0]}") from error
    _check_values(config)
    if isinstance(base, Trainable):
        config.trainer = base.trainer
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
            if section == "trainer" and key in _DECIDED:
                raise ConfigError(f"trainer.{key} cannot be set; it follows from {_DECIDED[key]}.")
            if key not in valid[section]:
                raise ConfigError(f"There is no setting {section}.{key}. {suggest(str(key), list(valid[section]))}")
            if "${" in str(value):  # OmegaConf would read environment variables on behalf of a stored file
                raise ConfigError(f"The setting {section}.{key} is {value!r}; expected a plain value.")


def _check_values(config: Any) -> None:
    for section, values in asdict(config).items():
        for setting in fields(getattr(config, section)):
            name, value, rules = f"{section}.{setting.name}", values[setting.name], setting.metadata
            if value not in rules.get("options", [value]):
                raise ConfigError(f"The setting {name} is {value!r}; expected {' or '.join(rules['options'])}.")
            if isinstance(value, int | float) and not isinstance(value, bool) and rules.get("checked", True):
                zero, limit = rules.get("zero", False), rules.get("limit", 2**31)
                if not (0 < value <= limit or (zero and value == 0)):
                    low = "0 or more" if zero else "more than 0"
                    raise ConfigError(f"The setting {name} is {value}; expected {low}, up to {limit}.")
        if values.get("width", 0) % values.get("heads", 1):
            raise ConfigError(f"{section}.width is {values['width']}; expected a multiple of {section}.heads.")


def _validate(config: Config) -> None:
    if not all(0 < weight < math.inf for weight in config.train.weights.values()):
        raise ConfigError(f"train.weights is {config.train.weights}; expected a number above 0 for each robot.")
    for name in (section.name for section in fields(config) if section.metadata.get("of_backbone")):
        if name != config.backbone.name and getattr(config, name) != getattr(Config(), name):
            raise ConfigError(f"Got {name}.* settings, but the backbone is {config.backbone.name}, and not {name}.")
