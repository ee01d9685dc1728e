"""A trained model and everything needed to use it, as one safetensors file in a folder (docs/formats.md)."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ravla.backbones import BUILT_IN
from ravla.config import PI0, BackboneConfig, Config, merge
from ravla.errors import CheckpointError, ConfigError
from ravla.expert.comparer import Comparer
from ravla.expert.motion import Motion
from ravla.expert.network import Expert
from ravla.expert.pi0 import Design, Pi0Expert
from ravla.features import Features, Shape, Sight, fast_math
from ravla.files import write_atomically
from ravla.pi0.release import Release, is_release
from ravla.retrieval.retriever import Retriever
from ravla.spec import RobotSpec

FORMAT_VERSION = 1
WEIGHTS = "model.safetensors"
BUNDLED = Path(__file__).parent / "bundled"


class Checkpoint(nn.Module):
    background: Tensor
    expert: Expert  # unless `pi0` is there

    def __init__(
        self, config: Config, spec: RobotSpec, shape: Shape, motion: Motion, pi0: Design | None = None
    ) -> None:
        super().__init__()
        self.config, self.spec, self.shape, self.motion = config, spec, shape, motion
        self.trained_on: set[str] = set()  # the `motion` hash of every episode that shaped the weights or statistics
        self.checksum = ""  # of the file that it was loaded from
        self.register_buffer("background", torch.zeros(shape.cameras, shape.patches, shape.width))
        self.retriever = Retriever(config.retriever, shape)
        self.comparer = Comparer(config.comparer, shape, spec)
        expert = Pi0Expert.blank(pi0, config, shape, spec) if pi0 else Expert(config.expert, shape, spec)
        self.add_module("expert", expert)

    @property
    def pi0(self) -> Pi0Expert | None:
        """The expert, if it is π0's."""
        expert = self.get_submodule("expert")
        return expert if isinstance(expert, Pi0Expert) else None

    def see(self, features: Features) -> Sight:
        return Sight.of(features, self.background)

    @torch.no_grad()
    def keys(self, features: Features) -> Tensor:
        """The retriever's output, joined with the mean patch: on unseen tasks the two do better than either."""
        sight = self.see(features)
        with fast_math(self.background.device):
            learned = self.retriever(sight)
        return torch.cat([learned, F.normalize(sight.patches.float().mean(2).flatten(1), dim=1)], 1) / 2**0.5

    def key_fingerprint(self) -> str:
        """Changes whenever the keys would."""
        weights = {"background": self.background, **self.retriever.state_dict()}
        return _digest(weights, str(self.config.retriever.heads))[:16]

    def save(self, folder: Path) -> None:
        """Weights are kept as float16, statistics as float32. π0's weights are not rounded."""
        exact = ("expert.",) if self.pi0 else ()
        tensors = {name: value if name.startswith(exact) else value.half() for name, value in self.state_dict().items()}
        tensors |= {f"motion.{name}": torch.tensor(value) for name, value in asdict(self.motion).items()}
        if broken := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
            raise CheckpointError(f"{broken[0]} is not finite, so nothing was saved. Train with a lower learning rate.")
        header = {"config": asdict(self.config), "robot": self.spec.to_dict(), "shape": self.shape}
        header |= {"pi0": asdict(self.pi0.design)} if self.pi0 else {}
        write_tensors(folder / WEIGHTS, tensors, header | {"trained_on": sorted(self.trained_on)})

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
            motion = Motion(**{field.name: tensors.pop(f"motion.{field.name}").numpy() for field in fields(Motion)})
            config, spec = merge(Config(), header["config"]), RobotSpec.from_dict(header["robot"])
            pi0 = Design.from_dict(header["pi0"]) if config.backbone.name == PI0 else None
            with torch.random.fork_rng([]):  # initialising the networks must not move the caller's random state
                checkpoint = cls(config, spec, Shape(*header["shape"]), motion, pi0)
            checkpoint.load_state_dict(tensors)
            checkpoint.trained_on, checkpoint.checksum = set(header["trained_on"]), header["sha256"]
        except (KeyError, TypeError, RuntimeError, ConfigError) as error:
            raise CheckpointError(f"{path} is incomplete or does not fit its settings: {error}") from error
        return checkpoint.eval().requires_grad_(False)

    def allow_backbone(self, named_by_user: str | None) -> None:
        """Raise if the backbone is code that only this file, and not the user, names."""
        name = self.config.backbone.name
        if name not in BUILT_IN and name != named_by_user:
            raise CheckpointError(
                f"This checkpoint needs the backbone {name!r}, and a stored file may not name code to run. "
                f"If you trust that code, add backbone.name={name} to the command (backbone= in Python)."
            )


def load_models(source: str | Path | None, backbone: str | None) -> tuple[Checkpoint | None, BackboneConfig]:
    """The checkpoint that a user names, and its backbone. A stock π0 has met no robot, and has only the backbone.

    `backbone` confirms a checkpoint's `module:function`.
    """
    if source is not None and is_release(source):
        return None, Release.find(source).backbone()
    checkpoint = Checkpoint.load(source)
    checkpoint.allow_backbone(backbone)
    return checkpoint, checkpoint.config.backbone


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps({"version": FORMAT_VERSION, **header})
    write_atomically(path, safetensors.torch.save(stored, {"ravla": text, "sha256": _digest(stored, text)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, tensors = file.metadata() or {}, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        header = json.loads(metadata["ravla"])
        if header["version"] != FORMAT_VERSION:
            raise CheckpointError(
                f"{path} has checkpoint format {header['version']}; this ravla reads {FORMAT_VERSION}. Upgrade ravla."
            )
        if metadata["sha256"] != _digest(tensors, metadata["ravla"]):
            raise ValueError("it fails its checksum")
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise CheckpointError(f"{path} is damaged or is not ravla's ({error}). Restore it, or train again.") from error
    return tensors, header | {"sha256": metadata["sha256"]}


def _digest(tensors: Mapping[str, Tensor], text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
