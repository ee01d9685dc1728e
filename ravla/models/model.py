"""A checkpoint's networks and statistics, as one robot uses them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ravla.backbones import CODE_SCALE, Features, Shape
from ravla.config import Config
from ravla.core.devices import fast_dtype, fast_math
from ravla.core.tensors import digest
from ravla.models.comparer import Comparer
from ravla.models.retriever import Retriever
from ravla.models.transformer import ActionTransformer
from ravla.robots.spec import ABSOLUTE, RobotSpec
from ravla.robots.statistics import Statistics


class Model(nn.Module):
    background: Tensor
    expert: Any  # the network of its `Expert`

    def __init__(
        self,
        config: Config,
        spec: RobotSpec,
        shape: Shape,
        stats: Statistics,
        new_expert: Callable[[], nn.Module] | None = None,
    ) -> None:
        super().__init__()
        self.config, self.spec, self.shape, self.stats = config, spec, shape, stats
        self.register_buffer("background", torch.zeros(shape.cameras, shape.patches, shape.width))
        self.retriever = Retriever(config.retriever, shape)
        self.comparer = Comparer(config.comparer, shape, spec)
        self.expert = new_expert() if new_expert else ActionTransformer(config.expert, shape, spec)

    def adopt(self, spec: RobotSpec, holder: str) -> None:
        """Act for the robot `spec`, which belongs to `holder`. Raises if the model was trained for another.

        Its own spec may say less: format 1 had one word for all actions, and knew no units.
        """
        if spec == self.spec:
            return
        ours = self.spec
        if isinstance(ours.actions, str) and (ours.usual_kind == ABSOLUTE) == (spec.usual_kind == ABSOLUTE):
            ours = replace(ours, actions=spec.actions, gripper_actions=ours.gripper_actions or spec.gripper_actions)
        ours.require_same(spec, "the checkpoint", holder)
        same = (self.spec.targets == spec.targets)[:, None]  # the rest were fitted as another kind, and steer nothing
        self.spec, self.stats = spec, replace(self.stats, gain=self.stats.gain * same)

    def centre(self, features: Features) -> Features:
        """As the networks read them: floats, less the mean of each patch position over the training set."""
        device, dtype = self.background.device, fast_dtype(self.background.device)
        patches = features.patches.to(device, dtype).sub_(self.background.to(dtype)).div_(CODE_SCALE)
        return Features(patches, features.text.to(device, dtype) / CODE_SCALE)

    @property
    def starts_retrieved(self) -> bool:
        """Whether a flow that has context starts from its chunks, and not from noise."""
        return self.config.expert.start == "retrieved" and self.config.expert.context != "prompt"

    @torch.no_grad()
    def keys(self, features: Features) -> Tensor:
        """By default the retriever's output joined with the mean patch, which on unseen tasks beats either."""
        features, kind, parts = self.centre(features), self.config.retriever.key, []
        if kind != "pooled":
            with fast_math(self.background.device):
                parts.append(self.retriever(features))
        if kind != "learned":
            parts.append(F.normalize(features.patches.float().mean(2).flatten(1), dim=1))
        return torch.cat(parts, 1) / len(parts) ** 0.5

    def key_fingerprint(self) -> str:
        """Changes whenever the keys would."""
        weights = {"background": self.background, **self.retriever.state_dict()}
        return digest(weights, f"{self.config.retriever.heads} {self.config.retriever.key}")[:16]
