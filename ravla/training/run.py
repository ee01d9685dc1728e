"""Buffers in, a checkpoint out."""

import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from lightning import Fabric
from lightning.fabric.loggers import TensorBoardLogger
from lightning.fabric.plugins.environments import SLURMEnvironment
from lightning.fabric.strategies import DDPStrategy

from ravla.backbones.paligemma import Pi0Backbone
from ravla.buffer.caches import Caches, Encoder
from ravla.buffer.store import Store
from ravla.checkpoint import WEIGHTS, Checkpoint
from ravla.config import PI0, Config, TrainConfig
from ravla.errors import ConfigError, DataError
from ravla.expert.motion import Motion
from ravla.expert.pi0 import Design
from ravla.features import choose_device
from ravla.files import claim, suggest
from ravla.pi0.conventions import Statistics
from ravla.pi0.release import pin
from ravla.processes import rank_and_count
from ravla.progress import track
from ravla.training.loop import Run
from ravla.training.objectives import ComparerObjective, ExpertObjective, RetrieverObjective, Sampler
from ravla.training.pairs import Item, pair_up
from ravla.training.pi0 import Pi0Objective

BACKGROUND_SAMPLES = 1000
OBJECTIVES = (RetrieverObjective, ComparerObjective, ExpertObjective)
log = logging.getLogger(__name__)


def train(buffers: Sequence[str | Path], folder: Path, config: Config) -> Checkpoint:
    """Train into `folder`. The same call resumes a killed run; nothing else in an existing folder is overwritten."""
    stores = [Store(path, create=False) for path in buffers]
    for store in stores:
        stores[0].spec.require_same(store.spec, str(stores[0]), str(store))
    fabric = new_fabric(config.train.device, folder)
    encoder = Encoder(pin(config.backbone), fabric.device)
    config = replace(config, backbone=encoder.resolved)
    caches = [Caches(store, encoder) for store in stores]
    by_id = {episode.id: Item(episode, cache) for cache in caches for episode in cache.store.episodes}
    items = [by_id[episode_id] for episode_id in sorted(by_id)]
    if not items:
        raise stores[0].empty_error()
    training, validation = split(items, config.train)
    initial = None if config.train.init == "none" else Checkpoint.load(_init_folder(config.train.init))
    motion, data, held_out = _prepare(config, training, validation, initial)
    pi0 = cast(Pi0Backbone, encoder.backbone) if config.backbone.name == PI0 else None
    design = _design(pi0, config, training[0], motion, initial) if pi0 else None
    claim(folder, {"config": asdict(config), "episodes": hashlib.sha256("".join(sorted(by_id)).encode()).hexdigest()})
    finished = (folder / WEIGHTS).is_file()
    fabric.barrier()
    if finished:
        log.info("%s is already trained with these settings and episodes.", folder)
        return Checkpoint.load(folder)

    missing = [
        item for item in items[fabric.global_rank :: fabric.world_size] if not item.caches.has_features(item.episode)
    ]
    for item in track(missing, "Encoding frames", len(missing)):
        item.caches.features(item.episode, 0, 1)
    fabric.barrier()
    torch.manual_seed(config.train.seed)
    model = Checkpoint(config, training[0].episode.spec, training[0].caches.shape, motion, design)
    if pi0 and model.pi0:
        model.pi0.copy_weights(pi0.stock)
    _initialise(model, training, initial)
    model.to(fabric.device)
    run = Run(fabric, folder, config.train.seed, config.train.save_every)
    for kind in OBJECTIVES if config.expert.context else (ExpertObjective,):
        stage = Pi0Objective(model, pi0) if pi0 and kind is ExpertObjective else kind(model)
        run.fit(kind.part, getattr(model, kind.part), stage, stage.settings.steps, stage.settings.lr, data, held_out)
    fabric.barrier()
    if fabric.is_global_zero:
        fabric.logger.finalize("success")
        model.save(folder)
        for kind in OBJECTIVES:
            run.resume_file(kind.part).unlink(missing_ok=True)
    fabric.barrier()
    return Checkpoint.load(folder)


def split(items: Sequence[Item], config: TrainConfig) -> tuple[list[Item], list[Item]]:
    """Training and validation episodes. Every task that is trained on keeps two demonstrations if it has them."""
    rng = np.random.default_rng(config.seed)
    tasks = sorted({item.episode.instruction for item in items})
    for task in config.validation_tasks:
        if task not in tasks:
            raise ConfigError(f"train.validation_tasks names {task!r}, which no buffer holds. {suggest(task, tasks)}")
    if config.validation_tasks or config.split == "task":
        count = min(int(np.ceil(config.validation * len(tasks))), len(tasks) - 1)
        chosen = set(config.validation_tasks or rng.permutation(tasks)[:count])
        held = {item.episode.motion for item in items if item.episode.instruction in chosen}
    else:
        groups: dict[tuple[str, str], list[Item]] = {}
        for index in rng.permutation(len(items)):
            groups.setdefault((items[index].episode.instruction, items[index].episode.variant), []).append(items[index])
        spare = [
            item for group in groups.values() for item in sorted(group, key=lambda i: not i.episode.retrievable)[2:]
        ]
        count = int(np.ceil(config.validation * len(items)))
        held = {spare[index].episode.motion for index in rng.permutation(len(spare))[:count]}
    training = [item for item in items if item.episode.motion not in held]
    if not training:
        raise ConfigError("train.validation_tasks leaves no task to train on; name fewer.")
    return training, [item for item in items if item.episode.motion in held]


def _init_folder(init: str) -> str | None:
    return None if init == "bundled" else init


def _continues(initial: Checkpoint | None, config: Config, item: Item) -> bool:
    """Whether `initial` is for this very robot and backbone, so that its statistics go with its weights."""
    return initial is not None and initial.spec == item.episode.spec and initial.config.backbone == config.backbone


def _prepare(
    config: Config, training: list[Item], validation: list[Item], initial: Checkpoint | None
) -> tuple[Motion, Sampler, Sampler | None]:
    if initial and _continues(initial, config, training[0]):
        motion = initial.motion
    else:
        motion = Motion.fit([item.episode for item in training], training[0].episode.spec)
    pair_up(training, training, motion, config.train.seed)
    pair_up(validation, training + validation, motion, config.train.seed)
    data, held_out = Sampler(training), Sampler(validation)
    lonely = sorted({i.episode.instruction for i in training} - {i.episode.instruction for i in data.items})
    if not data.items:
        raise DataError(
            "No task has two different episodes, so there are no DTW pairs to train on. Record more, or group "
            "episodes that are worded differently by indexing them with one --instruction."
        )
    if lonely:
        log.warning(
            "%d task(s) have a single episode (or only copies of one), give no DTW pairs and are left out: %s",
            len(lonely),
            lonely[:10],
        )
    if not held_out.items:
        log.warning("No episode is held out for validation, so `ravla eval` without ENV will have none to score.")
    return motion, data, held_out if held_out.items else None


def _design(pi0: Pi0Backbone, config: Config, item: Item, motion: Motion, initial: Checkpoint | None) -> Design:
    """How π0 meets this robot. Raises if it cannot."""
    if initial and initial.pi0 and _continues(initial, config, item):
        return initial.pi0.design
    if config.pi0.statistics == "buffer":
        state = motion.state_mean.tolist(), motion.state_scale.tolist()
        action = motion.action_mean.tolist(), motion.action_scale.tolist()
        statistics = Statistics(*state, *action, relative=[False] * len(motion.action_mean))
    else:
        statistics = Statistics.read(pi0.release)
    return Design.of(pi0.release, statistics, item.episode.spec, config.pi0.cameras)


def _initialise(model: Checkpoint, training: list[Item], initial: Checkpoint | None) -> None:
    config, model.trained_on = model.config, {item.episode.motion for item in training}
    if initial and initial.config.backbone == config.backbone:
        own = model.state_dict()
        fitting = {k: v for k, v in initial.state_dict().items() if k in own and v.shape == own[k].shape}
        model.load_state_dict(fitting, strict=False)
        model.trained_on |= initial.trained_on
        log.info("Starting from %d of the %d tensors of the %s checkpoint.", len(fitting), len(own), config.train.init)
    if not _continues(initial, config, training[0]):
        rng, total = np.random.default_rng(config.train.seed), torch.zeros_like(model.background)
        for index in rng.integers(len(training), size=BACKGROUND_SAMPLES):
            item = training[index]
            total += item.caches.gather([(item.episode, int(rng.integers(item.episode.segments)))]).patches[0].cpu()
        model.background.copy_(total / BACKGROUND_SAMPLES)


def new_fabric(device_name: str, folder: Path) -> Fabric:
    """One device, or DDP over the processes that torchrun or SLURM started."""
    device, processes = choose_device(device_name), rank_and_count()[1]
    logger = TensorBoardLogger(folder, name="logs", version="")
    if processes == 1:
        devices = [device.index] if device.index is not None else 1
        return Fabric(accelerator=device.type, devices=devices, loggers=logger)
    nodes = int(os.environ["SLURM_NNODES"]) if "RANK" not in os.environ and SLURMEnvironment.detect() else None
    nodes = nodes or processes // int(os.environ.get("LOCAL_WORLD_SIZE", processes))
    strategy = DDPStrategy(broadcast_buffers=False, find_unused_parameters=True)
    fabric = Fabric(
        accelerator=device.type, strategy=strategy, devices=processes // nodes, num_nodes=nodes, loggers=logger
    )
    fabric.launch()
    return fabric
