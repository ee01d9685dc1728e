"""Trained models and everything needed to use them, as one safetensors file in a folder (docs/formats.md)."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ravla.backbones import Shape
from ravla.config import BackboneConfig, Config, merge
from ravla.core.devices import choose_device
from ravla.core.errors import CheckpointError, ConfigError
from ravla.core.tensors import read_tensors, write_tensors
from ravla.models.backbones.table import BUILT_IN
from ravla.models.experts.base import Published
from ravla.models.model import Model
from ravla.models.networks import EXPERTS, Networks, expert_type
from ravla.models.sharing import blocks, is_shared, shared_tensors
from ravla.robots.spec import RobotSpec
from ravla.robots.statistics import Statistics

WEIGHTS, NONE = "model.safetensors", "none"
BUNDLED = Path(__file__).parent / "bundled"


class Checkpoint:
    """A backbone, and a model for each robot that it has met, by the robot's name. Someone else's has met none."""

    def __init__(
        self, config: Config, models: Sequence[Model] = (), trained_on: Iterable[str] = (), checksum: str = ""
    ) -> None:
        self.config, self.models = config, {model.spec.name: model for model in models}
        self.trained_on = set(trained_on)  # the trajectory hashes of the episodes that shaped it
        self.checksum = checksum  # of the file that it was loaded from
        self.device = torch.device("cpu")
        self._networks: dict[RobotSpec, Networks] = {}

    @classmethod
    def open(
        cls, source: str | Path | None, device: str | torch.device | None = None, backbone: str | None = None
    ) -> "Checkpoint":
        """The one that a user names, ravla's or a pretrained expert's. `backbone` confirms its `module:function`."""
        if source == NONE:  # a backbone alone
            return cls(Config(backbone=BackboneConfig(backbone or BackboneConfig.name))).to(choose_device(device))
        if source is not None and (published := find_published(source)):
            return cls(Config(backbone=published.backbone())).to(choose_device(device))
        checkpoint = cls.load(source)
        if (name := checkpoint.config.backbone.name) not in (*BUILT_IN, backbone):
            raise CheckpointError(
                f"This checkpoint needs the backbone {name!r}, and a stored file may not name code to run. "
                f"If you trust that code, add backbone.name={name} to the command (backbone= in Python)."
            )
        return checkpoint.to(choose_device(device))

    def to(self, device: torch.device) -> "Checkpoint":
        for model in self.models.values():
            model.to(device)
        self.device, self._networks = device, {}
        return self

    def networks(self, spec: RobotSpec, holder: object = "the buffer") -> Networks:
        """For the robot `spec` of `holder`. Raises if it was trained for another of that name.

        The weights and the settings must not change afterwards.
        """
        if spec not in self._networks:
            if model := self.models.get(spec.name):
                model.adopt(spec, str(holder))
            self._networks[spec] = Networks(self.config, self.device, spec, model, stock=not self.models)
        return self._networks[spec]

    def weights(self) -> dict[str, Tensor]:
        """Each shared tensor once, and each robot's own under its number."""
        models = list(self.models.values())
        own = {
            f"robots.{i}.{k}": v for i, m in enumerate(models) for k, v in m.state_dict().items() if not is_shared(k)
        }
        return shared_tensors(models) | own

    def save(self, folder: Path) -> None:
        """Weights are kept as float16, statistics as float32. A pretrained expert's are not rounded."""
        expert = expert_type(self.config)
        exact = ("expert.",) if expert.pretrained else ()
        tensors = {name: value if name.startswith(exact) else value.half() for name, value in self.weights().items()}
        robots = []
        for i, model in enumerate(self.models.values()):
            tensors |= {f"robots.{i}.motion.{name}": torch.tensor(row) for name, row in asdict(model.stats).items()}
            robots.append({"spec": model.spec.to_dict(), "shape": model.shape, **expert.header(model.expert)})
        if broken := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
            raise CheckpointError(f"{broken[0]} is not finite, so nothing was saved. Train with a lower learning rate.")
        header = {"config": asdict(self.config), "robots": robots, "trained_on": sorted(self.trained_on)}
        write_tensors(folder / WEIGHTS, tensors, header)

    @classmethod
    def load(cls, folder: str | Path | None = None) -> "Checkpoint":
        """The checkpoint in `folder`, whole or not at all; by default the bundled one. No code is loaded."""
        path = (BUNDLED if folder is None else Path(folder).expanduser()) / WEIGHTS
        if folder is not None and (published := find_published(folder)):
            raise CheckpointError(
                f"There is no checkpoint of ravla's at {folder}. To train from that one, give `ravla train` "
                f"--config {published.backbone().name} backbone.source={folder}."
            )
        if not path.is_file():
            raise CheckpointError(
                f"There is no checkpoint at {path.parent}: expected a folder with {WEIGHTS}, as `ravla train` leaves "
                "when it finishes."
            )
        tensors, header = read_tensors(path)
        try:
            config, robots = merge(Config(), header["config"]), enumerate(header["robots"])
            models = [_read_model(config, robot, f"robots.{i}.", tensors) for i, robot in robots]
            return cls(config, models, header["trained_on"], header["sha256"])
        except (LookupError, TypeError, RuntimeError, ConfigError) as error:
            raise CheckpointError(f"{path} is incomplete or does not fit its settings: {error}") from error


def _read_model(config: Config, robot: dict[str, Any], prefix: str, tensors: dict[str, Tensor]) -> Model:
    stats = Statistics(**{field.name: tensors[f"{prefix}motion.{field.name}"].numpy() for field in fields(Statistics)})
    spec, shape = RobotSpec.from_dict(robot["spec"]), Shape(*robot["shape"])
    with torch.random.fork_rng([]):  # initialising the networks must not move the caller's random state
        model = Model(config, spec, shape, stats, lambda: expert_type(config).blank(config, shape, spec, robot))
    own = {name: tensors[prefix + name] for name in model.state_dict() if not is_shared(name)}
    model.load_state_dict(blocks(tensors, model) | own)
    return model.eval().requires_grad_(False)


def find_published(source: str | Path) -> Published | None:
    return next(filter(None, (expert.find(source) for expert in EXPERTS.values())), None)
