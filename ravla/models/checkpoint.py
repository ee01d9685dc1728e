"""Trained models and everything needed to use them, as one safetensors file in a folder (docs/formats.md)."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ravla.backbones import Shape
from ravla.config import PI0, BackboneConfig, Config, merge
from ravla.core.errors import CheckpointError, ConfigError
from ravla.core.tensors import read_tensors, write_tensors
from ravla.models.backbones import BUILT_IN
from ravla.models.model import Model
from ravla.models.pi0.expert import Design
from ravla.models.pi0.release import Release, is_release
from ravla.models.sharing import blocks, is_shared, shared_tensors
from ravla.robots.spec import RobotSpec
from ravla.robots.statistics import Statistics

WEIGHTS = "model.safetensors"
BUNDLED = Path(__file__).parent / "bundled"


class Checkpoint:
    """A model for each robot that it has met, by the robot's name."""

    def __init__(self, models: Sequence[Model], trained_on: Iterable[str] = (), checksum: str = "") -> None:
        self.models, self.config = {model.spec.name: model for model in models}, models[0].config
        self.trained_on = set(trained_on)  # the trajectory hashes of the episodes that shaped it
        self.checksum = checksum  # of the file that it was loaded from

    def to(self, device: torch.device) -> "Checkpoint":
        for model in self.models.values():
            model.to(device)
        return self

    def weights(self) -> dict[str, Tensor]:
        """Each shared tensor once, and each robot's own under its number."""
        models = list(self.models.values())
        own = {
            f"robots.{i}.{k}": v for i, m in enumerate(models) for k, v in m.state_dict().items() if not is_shared(k)
        }
        return shared_tensors(models) | own

    def save(self, folder: Path) -> None:
        """Weights are kept as float16, statistics as float32. π0's weights are not rounded."""
        exact = ("expert.",) if self.config.backbone.name == PI0 else ()
        tensors = {name: value if name.startswith(exact) else value.half() for name, value in self.weights().items()}
        robots = []
        for i, model in enumerate(self.models.values()):
            tensors |= {f"robots.{i}.motion.{name}": torch.tensor(row) for name, row in asdict(model.stats).items()}
            design = {"pi0": asdict(model.pi0.design)} if model.pi0 else {}
            robots.append({"spec": model.spec.to_dict(), "shape": model.shape, **design})
        if broken := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
            raise CheckpointError(f"{broken[0]} is not finite, so nothing was saved. Train with a lower learning rate.")
        header = {"config": asdict(self.config), "robots": robots, "trained_on": sorted(self.trained_on)}
        write_tensors(folder / WEIGHTS, tensors, header)

    @classmethod
    def load(cls, folder: str | Path | None = None) -> "Checkpoint":
        """The checkpoint in `folder`, whole or not at all; by default the bundled one. No code is loaded."""
        path = (BUNDLED if folder is None else Path(folder).expanduser()) / WEIGHTS
        if folder is not None and is_release(folder):
            raise CheckpointError(
                f"There is no checkpoint of ravla's at {folder}. To train from a π0, give `ravla train` "
                f"--config pi0 backbone.source={folder}."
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
            return cls(models, header["trained_on"], header["sha256"])
        except (LookupError, TypeError, RuntimeError, ConfigError) as error:
            raise CheckpointError(f"{path} is incomplete or does not fit its settings: {error}") from error

    def allow_backbone(self, named_by_user: str | None) -> None:
        """Raise if the backbone is code that only this file, and not the user, names."""
        name = self.config.backbone.name
        if name not in BUILT_IN and name != named_by_user:
            raise CheckpointError(
                f"This checkpoint needs the backbone {name!r}, and a stored file may not name code to run. "
                f"If you trust that code, add backbone.name={name} to the command (backbone= in Python)."
            )


def _read_model(config: Config, robot: dict[str, Any], prefix: str, tensors: dict[str, Tensor]) -> Model:
    stats = Statistics(**{field.name: tensors[f"{prefix}motion.{field.name}"].numpy() for field in fields(Statistics)})
    pi0 = Design.from_dict(robot["pi0"]) if config.backbone.name == PI0 else None
    with torch.random.fork_rng([]):  # initialising the networks must not move the caller's random state
        model = Model(config, RobotSpec.from_dict(robot["spec"]), Shape(*robot["shape"]), stats, pi0)
    own = {name: tensors[prefix + name] for name in model.state_dict() if not is_shared(name)}
    model.load_state_dict(blocks(tensors, model) | own)
    return model.eval().requires_grad_(False)


def load_models(source: str | Path | None, backbone: str | None) -> tuple[Checkpoint | None, BackboneConfig]:
    """The checkpoint that a user names, and its backbone. A stock π0 has met no robot, and has only the backbone.

    `backbone` confirms a checkpoint's `module:function`.
    """
    if source is not None and is_release(source):
        return None, Release.find(source).backbone()
    checkpoint = Checkpoint.load(source)
    checkpoint.allow_backbone(backbone)
    return checkpoint, checkpoint.config.backbone
