"""Buffers in, a checkpoint out."""

import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

import torch
from lightning import Fabric
from lightning.fabric.loggers import TensorBoardLogger
from lightning.fabric.plugins.environments import SLURMEnvironment
from lightning.fabric.strategies import DDPStrategy
from torch import nn

from ravla.backbones.paligemma import Pi0Backbone
from ravla.buffer.caches import Encoder
from ravla.buffer.store import Store
from ravla.checkpoint import WEIGHTS, Checkpoint
from ravla.config import PI0, Config
from ravla.errors import ConfigError
from ravla.expert.pi0 import Design
from ravla.features import choose_device
from ravla.files import claim
from ravla.model import Model
from ravla.pi0.conventions import Statistics
from ravla.pi0.release import pin
from ravla.processes import rank_and_count
from ravla.progress import track
from ravla.sharing import blocks, shared_tensors
from ravla.training.loop import Run
from ravla.training.mixture import Mixture
from ravla.training.objectives import ComparerObjective, ExpertObjective, Objective, RetrieverObjective
from ravla.training.pi0 import Pi0Objective
from ravla.training.published import PublishedObjective
from ravla.training.robots import Robot, read_items, require_tasks

OBJECTIVES = (RetrieverObjective, ComparerObjective, ExpertObjective)
log = logging.getLogger(__name__)


def train(buffers: Sequence[str | Path], folder: Path, config: Config) -> Checkpoint:
    """Train into `folder`. The same call resumes a killed run; nothing else in an existing folder is overwritten."""
    stores: dict[str, list[Store]] = {}
    for store in (Store(path, create=False) for path in buffers):
        stores.setdefault(store.spec.name, []).append(store)
    _require_mixable(list(stores), config)
    fabric = new_fabric(config.train.device, folder)
    encoder = Encoder(pin(config.backbone), fabric.device)
    config = replace(config, backbone=encoder.resolved)
    initial = None if config.train.init == "none" else Checkpoint.load(_init_folder(config.train.init))
    initial = initial if initial and initial.config.backbone == config.backbone else None
    items = {name: read_items(own, encoder) for name, own in stores.items()}
    require_tasks([item for own in items.values() for item in own], config.train.validation_tasks)
    robots = [Robot.of(own, config.train, initial) for own in items.values()]
    pi0 = cast(Pi0Backbone, encoder.backbone) if config.backbone.name == PI0 else None
    design = _design(pi0, config, robots[0]) if pi0 else None
    everything = [item for own in items.values() for item in own]
    episodes = hashlib.sha256("".join(item.episode.id for item in everything).encode()).hexdigest()
    claim(folder, {"config": asdict(config), "episodes": episodes})
    finished = (folder / WEIGHTS).is_file()
    fabric.barrier()
    if finished:
        log.info("%s is already trained with these settings and episodes.", folder)
        return Checkpoint.load(folder)

    missing = [i for i in everything[fabric.global_rank :: fabric.world_size] if not i.caches.has_features(i.episode)]
    for item in track(missing, "Encoding frames", len(missing)):
        item.caches.features(item.episode, 0, 1)
    fabric.barrier()
    torch.manual_seed(config.train.seed)
    models = [Model(config, robot.spec, robot.training[0].caches.shape, robot.motion, design) for robot in robots]
    if pi0 and models[0].pi0:
        models[0].pi0.copy_weights(pi0.stock)
    _initialise(models, robots, initial)
    trained_on = {item.episode.motion for robot in robots for item in robot.training}
    checkpoint = Checkpoint(models, trained_on.union(initial.trained_on if initial else ())).to(fabric.device)
    run = Run(fabric, folder, config.train.seed, config.train.save_every)
    data, held_out = [robot.data for robot in robots], [robot.held_out for robot in robots]
    for kind in _stages(config):
        stages = [Pi0Objective(model, pi0) if pi0 and kind is ExpertObjective else kind(model) for model in models]
        networks, settings = nn.ModuleList(getattr(model, kind.part) for model in models), stages[0].settings
        run.fit(kind.part, networks, Mixture(stages, config.train.weights), settings.steps, settings.lr, data, held_out)
    fabric.barrier()
    if fabric.is_global_zero:
        fabric.logger.finalize("success")
        checkpoint.save(folder)
        for kind in OBJECTIVES:
            run.resume_file(kind.part).unlink(missing_ok=True)
    fabric.barrier()
    return Checkpoint.load(folder)


def _stages(config: Config) -> list[type[Objective]]:
    if config.expert.context == "none":
        return [ExpertObjective]
    retriever: list[type[Objective]] = [] if config.retriever.key == "pooled" else [RetrieverObjective]
    if config.expert.context == "aimed":
        return [*retriever, ComparerObjective, ExpertObjective]
    return [*retriever, PublishedObjective]


def _require_mixable(robots: list[str], config: Config) -> None:
    if config.backbone.name == PI0 and len(robots) > 1:
        raise ConfigError(f"The buffers are for the robots {robots}; a π0 is trained for one at a time.")
    if config.train.weights and set(config.train.weights) != set(robots):
        raise ConfigError(
            f"train.weights names {list(config.train.weights)}; expected each of the buffers' robots, {robots}."
        )


def _init_folder(init: str) -> str | None:
    return None if init == "bundled" else init


def _design(pi0: Pi0Backbone, config: Config, robot: Robot) -> Design:
    """How π0 meets this robot. Raises if it cannot."""
    if robot.known and robot.known.pi0:
        return robot.known.pi0.design
    if config.pi0.statistics == "buffer":
        state = robot.motion.state_mean.tolist(), robot.motion.state_scale.tolist()
        action = robot.motion.action_mean.tolist(), robot.motion.action_scale.tolist()
        statistics = Statistics(*state, *action, relative=[False] * len(robot.motion.action_mean))
    else:
        statistics = Statistics.read(pi0.release)
    return Design.of(pi0.release, statistics, robot.spec, config.pi0.cameras)


@torch.no_grad()
def _initialise(models: list[Model], robots: list[Robot], initial: Checkpoint | None) -> None:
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


def new_fabric(device_name: str, folder: Path) -> Fabric:
    """One device, or DDP over the processes that torchrun or SLURM started."""
    device, processes = choose_device(device_name), rank_and_count()[1]
    logger = TensorBoardLogger(folder, name="logs", version="")
    if processes == 1:
        devices = [device.index] if device.index is not None else 1
        return Fabric(accelerator=device.type, devices=devices, loggers=logger)
    nodes = int(os.environ["SLURM_NNODES"]) if "RANK" not in os.environ and SLURMEnvironment.detect() else None
    nodes = nodes or processes // int(os.environ.get("LOCAL_WORLD_SIZE", processes))
    strategy = DDPStrategy(forward_sync_buffers=False, find_unused_parameters=True)
    fabric = Fabric(
        accelerator=device.type, strategy=strategy, devices=processes // nodes, num_nodes=nodes, loggers=logger
    )
    fabric.launch()
    return fabric
