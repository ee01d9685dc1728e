"""A policy's stages of training, for any Trainer to fit in turn."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import torch

from ravla.buffer.store import Store
from ravla.config import Config, without_device
from ravla.core.devices import choose_device
from ravla.core.errors import ConfigError
from ravla.core.progress import track
from ravla.models.backbones.table import pinned
from ravla.models.checkpoint import Checkpoint
from ravla.models.encoder import Encoder
from ravla.models.model import Model
from ravla.models.sharing import blocks, shared_tensors
from ravla.training.data import DataModule
from ravla.training.mixture import Mixture
from ravla.training.objectives import ComparerObjective, ExpertObjective, Objective, RetrieverObjective
from ravla.training.pi0 import Pi0Objective
from ravla.training.published import PublishedObjective
from ravla.training.robots import RobotData, read_items, require_tasks

# By `expert.context`. The last is the expert's.
OBJECTIVES: dict[str, tuple[type[Objective], ...]] = {
    "aimed": (RetrieverObjective, ComparerObjective, ExpertObjective),
    "retrieved": (RetrieverObjective, PublishedObjective),
    "prompt": (RetrieverObjective, PublishedObjective),
    "none": (ExpertObjective,),
}
OWN_EXPERTS: dict[str, type[Objective]] = {"pi0": Pi0Objective}  # of the backbones that bring one
log = logging.getLogger(__name__)


class Stages:
    """Yields a LightningModule and its DataModule for each stage. Fitting them in order trains `checkpoint`."""

    def __init__(self, buffers: Sequence[str | Path], config: Config, device: torch.device | None = None) -> None:
        """Read, split and pair the episodes. The backbone runs on `device`, by default `train.device`."""
        stores: dict[str, list[Store]] = {}
        for store in (Store(path, create=False) for path in buffers):
            stores.setdefault(store.spec.name, []).append(store)
        *earlier, expert = OBJECTIVES[config.expert.context]
        expert = OWN_EXPERTS.get(config.backbone.name, expert)
        self._objectives = [kind for kind in (*earlier, expert) if kind.is_needed(config)]
        _require_mixable(list(stores), config, expert)
        self._encoder = encoder = Encoder(pinned(config.backbone), device or choose_device(config.train.device))
        self.config = config = replace(without_device(config), backbone=encoder.resolved)
        init = config.train.init
        initial = None if init == "none" else Checkpoint.load(None if init == "bundled" else init)
        self._initial = initial if initial and initial.config.backbone == config.backbone else None
        items = [read_items(own, encoder) for own in stores.values()]
        self._items = [item for own in items for item in own]
        self.fingerprint = hashlib.sha256("".join(item.episode.id for item in self._items).encode()).hexdigest()
        require_tasks(self._items, config.train.validation_tasks)
        self._robots = [RobotData.of(own, config.train, self._initial) for own in items]
        self._new_models = [expert.model_factory(config, robot, encoder) for robot in self._robots]

    def encode(self, rank: int = 0, processes: int = 1) -> None:
        """Build one process's share of the missing features."""
        missing = [item for item in self._items[rank::processes] if not item.caches.has_features(item.episode)]
        for item in track(missing, "Encoding frames", len(missing)):
            item.caches.features(item.episode, 0, 1)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        self.encode()
        torch.manual_seed(self.config.train.seed)
        models, initial = [new_model() for new_model in self._new_models], self._initial
        _initialise(models, self._robots, initial)
        trained_on = {item.episode.trajectory_hash for robot in self._robots for item in robot.training}
        trained_on |= initial.trained_on if initial else set()
        return Checkpoint(self.config, models, trained_on).to(self._encoder.device)

    def __iter__(self) -> Iterator[tuple[Mixture, DataModule]]:
        settings, models = self.config.train, self.checkpoint.models.values()
        data, held_out = [robot.data for robot in self._robots], [robot.held_out for robot in self._robots]
        for kind in self._objectives:
            if getattr(self.config, kind.part).steps:
                self.checkpoint.to(self._encoder.device)  # a Trainer leaves its module on the CPU
                module = Mixture([kind(model, self._encoder) for model in models], settings.weights)
                validation = partial(module.draw_each, held_out) if any(s.items for s in held_out) else None
                yield module, DataModule(partial(module.draw, data), validation, settings.seed)


def _require_mixable(robots: list[str], config: Config, expert: type[Objective]) -> None:
    if len(robots) > 1 and not expert.mixes_robots:
        raise ConfigError(
            f"The buffers are for the robots {robots}; a {config.backbone.name} is trained for one at a time."
        )
    if config.train.weights and set(config.train.weights) != set(robots):
        raise ConfigError(
            f"train.weights names {list(config.train.weights)}; expected each of the buffers' robots, {robots}."
        )


@torch.no_grad()
def _initialise(models: list[Model], robots: list[RobotData], initial: Checkpoint | None) -> None:
    """Start from whatever fits. The robots that `initial` knows come last, and so keep their shared weights."""
    shared = shared_tensors(models)
    for model, robot in sorted(zip(models, robots, strict=True), key=lambda pair: pair[1].known is not None):
        own = model.state_dict() | blocks(shared, model)
        source = (robot.known or next(iter(initial.models.values()))).state_dict() if initial else {}
        fitting = [name for name in own if name in source and source[name].shape == own[name].shape]
        for name in fitting:
            own[name].copy_(source[name])
        if fitting:
            log.info("The robot %r starts from %d of its %d tensors.", robot.spec.name, len(fitting), len(own))
        if not robot.known:
            model.background.copy_(robot.background(model.config.train.seed))
