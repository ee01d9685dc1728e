"""What each robot brings to training: its episodes, split and paired, and its statistics."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ravla.buffer.caches import Caches
from ravla.buffer.store import Store
from ravla.config import TrainConfig
from ravla.core.errors import ConfigError, DataError, RobotError
from ravla.core.files import suggest
from ravla.models.checkpoint import Checkpoint
from ravla.models.encoder import Encoder
from ravla.models.model import Model
from ravla.robots.spec import RobotSpec
from ravla.robots.statistics import Statistics
from ravla.training.pairs import Item, Sampler, pair_up

BACKGROUND_SAMPLES = 1000
log = logging.getLogger(__name__)


@dataclass
class RobotData:
    spec: RobotSpec
    stats: Statistics
    known: Model | None  # the initial checkpoint's model for this very robot, whose statistics go with its weights
    training: list[Item]
    data: Sampler
    held_out: Sampler

    @classmethod
    def of(cls, items: Sequence[Item], config: TrainConfig, initial: Checkpoint | None) -> "RobotData":
        spec, (training, validation) = items[0].episode.spec, split(items, config)
        known = None
        if initial and spec.name in initial.models:
            with suppress(RobotError):  # another robot of that name
                initial.models[spec.name].adopt(spec, "the buffer")
                known = initial.models[spec.name]
        episodes = [item.episode for item in training]
        stats = known.stats if known else Statistics.fit(episodes, spec, [(e.instruction, e.variant) for e in episodes])
        pair_up(training, training, stats, config.seed)
        pair_up(validation, training + validation, stats, config.seed)
        data, held_out = Sampler(training), Sampler(validation)
        if not data.items:
            raise DataError(
                f"No task of the robot {spec.name!r} has two different episodes, so there are no DTW pairs to train "
                "on. Record more, or group differently worded episodes by indexing them with one --instruction."
            )
        if lonely := sorted({e.instruction for e in episodes} - {i.episode.instruction for i in data.items}):
            log.warning(
                "%d task(s) have a single episode (or only copies of one), give no DTW pairs and are left out: %s",
                len(lonely),
                lonely[:10],
            )
        if not held_out.items:
            log.warning("No episode is held out for validation, so `ravla eval` without ENV will have none to score.")
        return cls(spec, stats, known, training, data, held_out)

    def background(self, seed: int) -> Tensor:
        """The mean feature at each patch of each camera."""
        rng = np.random.default_rng(seed)
        items = (self.training[index] for index in rng.integers(len(self.training), size=BACKGROUND_SAMPLES))
        frames = (item.caches.segment(item.episode, int(rng.integers(item.episode.segments))) for item in items)
        return sum((frame.patches[0].float() for frame in frames), start=0.0) / BACKGROUND_SAMPLES  # type: ignore[return-value]


def read_items(stores: Sequence[Store], encoder: Encoder) -> list[Item]:
    """The episodes of one robot's buffers, each once, in an order that does not depend on the buffers'."""
    by_id: dict[str, Item] = {}
    for store in stores:
        stores[0].spec.require_same(store.spec, str(stores[0]), str(store))
        caches = Caches(store, encoder)
        by_id |= {episode.id: Item(episode, caches) for episode in store.episodes}
    if not by_id:
        raise stores[0].empty_error()
    return [by_id[episode_id] for episode_id in sorted(by_id)]


def require_tasks(items: Sequence[Item], named: Sequence[str]) -> None:
    tasks = sorted({item.episode.instruction for item in items})
    for task in named:
        if task not in tasks:
            raise ConfigError(f"train.validation_tasks names {task!r}, which no buffer holds. {suggest(task, tasks)}")


def split(items: Sequence[Item], config: TrainConfig) -> tuple[list[Item], list[Item]]:
    """Training and validation episodes. Every task that is trained on keeps two demonstrations if it has them."""
    rng = np.random.default_rng(config.seed)
    tasks = sorted({item.episode.instruction for item in items})
    if config.validation_tasks or config.split == "task":
        count = min(int(np.ceil(config.validation * len(tasks))), len(tasks) - 1)
        chosen = set(config.validation_tasks or rng.permutation(tasks)[:count])
        held = {item.episode.trajectory_hash for item in items if item.episode.instruction in chosen}
    else:
        groups: dict[tuple[str, str], list[Item]] = {}
        for index in rng.permutation(len(items)):
            groups.setdefault((items[index].episode.instruction, items[index].episode.variant), []).append(items[index])
        spare = [
            item for group in groups.values() for item in sorted(group, key=lambda i: not i.episode.retrievable)[2:]
        ]
        count = int(np.ceil(config.validation * len(items)))
        held = {spare[index].episode.trajectory_hash for index in rng.permutation(len(spare))[:count]}
    training = [item for item in items if item.episode.trajectory_hash not in held]
    if not training:
        raise ConfigError("train.validation_tasks leaves no task to train on; name fewer.")
    return training, [item for item in items if item.episode.trajectory_hash in held]
