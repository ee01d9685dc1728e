"""A buffer of 1,000,000 segments beside one of 10,000.

Frames and features are tiny stand-ins, but the keys have their real size and are drawn from real ones' statistics.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path

import numpy as np
import torch

from experiments.common.runner import RUNS, Result, ravla
from experiments.common.timing import (
    race,
    seconds,
    summary,
)
from experiments.common.trials import buffer_of
from ravla import Buffer, Episode, Policy, RobotSpec
from ravla.backbones import Backbone
from ravla.buffer.records import record_type, seal
from ravla.buffer.store import CACHES, Store
from ravla.config import BackboneConfig, Config
from ravla.data import write_lerobot
from ravla.models.checkpoint import Checkpoint
from ravla.sim.metaworld_tasks import VALIDATION

SEGMENTS, KEY_SIZE, QUERIES = 100, 640, 500
SIZES = {"small": 100, "large": 10_000}  # episodes
SPEC = RobotSpec("stand-in", ("top",), 20, 2, 2, stride=1, image_size=16)
BACKBONE = f"{__name__}:backbone"


class Pixels(Backbone):
    def forward(self, pixels: torch.Tensor, instruction: str) -> tuple[torch.Tensor, torch.Tensor]:
        return pixels.flatten(2)[:, :, None, :KEY_SIZE], pixels.new_zeros(len(pixels), 8)


def backbone(config: BackboneConfig, device: torch.device) -> Backbone:
    return Pixels(SPEC.image_size, device)


def opened(size: str) -> Buffer:
    return Buffer(Store(RUNS / "speed" / f"search-{size}"), Checkpoint(Config(BackboneConfig(BACKBONE))))


def episode(seed: int) -> Episode:
    rng = np.random.default_rng(seed)
    path, frame = rng.normal(size=(SEGMENTS + 1, 2)).cumsum(0), rng.integers(256, size=(16, 16, 3), dtype=np.uint8)
    return Episode({"top": [frame] * SEGMENTS}, path[:-1], path[1:], f"task {seed % len(VALIDATION)}", SPEC.fps, SPEC)


def key_paths(seed: int) -> Iterator[np.ndarray]:
    """Each is a validation task's mean path at a random pace, shifted as real demonstrations differ from that mean,
    and shaken as they change from one segment to the next."""
    real, rng = Policy.load(buffer=buffer_of(VALIDATION)).buffer, np.random.default_rng(seed)
    tasks = [list(real.task(wording).keys.values()) for wording in real.tasks.wordings()]

    def at(keys: np.ndarray, phases: np.ndarray) -> np.ndarray:
        rows, shares = np.divmod(phases * (len(keys) - 1.001), 1)
        return np.float32(keys[rows.astype(int)] * (1 - shares[:, None]) + keys[rows.astype(int) + 1] * shares[:, None])

    paths = np.array([[at(keys, np.linspace(0, 1, 25)) for keys in task] for task in tasks])
    shifts = (paths - paths.mean(1, keepdims=True)).reshape(-1, KEY_SIZE)
    shakes = np.concatenate([np.diff(keys, 2, axis=0) for task in tasks for keys in task]) / 6**0.5
    for mean in cycle(paths.mean(1)):
        keys = at(mean, np.linspace(0, 1, SEGMENTS) ** rng.uniform(0.7, 1.4))
        for spread, rows in ((shifts, 1), (shakes, SEGMENTS)):
            keys += rng.standard_normal((rows, len(spread)), np.float32) @ spread / len(spread) ** 0.5
        yield keys / np.linalg.norm(keys, axis=1, keepdims=True)


def prepare() -> None:
    record = record_type([("key", "<f4", (KEY_SIZE,))])
    for size, episodes in SIZES.items():
        if len((buffer := opened(size)).store.ids()) < episodes:
            for seed, keys in zip(range(episodes), key_paths(0), strict=False):
                added = buffer.store.add(episode(seed))
                name = f"{CACHES}/{buffer.caches.encoder.key_cache}/{added}"
                buffer.store.shelf.write(name, seal(record, {"key": keys}), durable=False)


def search() -> Result:
    """Over all tasks, with queries from new episodes."""
    prepare()
    buffer = opened("large")
    buffer.store.clear_caches(keep=[buffer.caches.encoder.key_cache])
    building, task = seconds(partial(buffer.task, None)), buffer.task(None)
    queries = np.stack([keys[row % SEGMENTS] for row, keys in enumerate(islice(key_paths(1), QUERIES))])
    keys = np.empty((len(task.episodes), SEGMENTS, KEY_SIZE), np.float32)
    for row, stored in enumerate(task.episodes):
        keys[row] = buffer.caches.keys(stored)
    keys = keys.reshape(-1, KEY_SIZE)
    best = np.max([(queries @ part.T).max(1) for part in np.split(keys, 50)], 0)
    found = np.array([task.search(query, 1)[0][2] for query in queries])
    stream = cycle(queries)
    contestants = {
        "ravla": lambda: task.search(next(stream), 3),
        "numpy": lambda: np.argpartition(keys @ next(stream), -3)[-3:],
        "torch": lambda: (torch.from_numpy(keys) @ torch.from_numpy(next(stream))).topk(3),
    }
    recall = {"recall_at_1": float(np.mean(found >= best - 1e-6)), "queries": QUERIES}
    return race(contestants, rounds=4) | recall | {"building_s": round(building, 1)}


def growth() -> Result:
    """Opening and adding are each timed up to the first search of all tasks that follows."""
    prepare()
    query, seeds, result = next(key_paths(1))[0], count(SIZES["large"]), {}

    def searched(buffer: Buffer, *added: Episode) -> Buffer:
        buffer.add(added)
        buffer.task(None).search(query, 3)
        return buffer

    for size in SIZES:
        buffer = searched(opened(size))
        ids, times = set(buffer.store.ids()), {"open": [], "add": [], "add_and_search": [], "command": []}
        for repeat in range(5):
            times["open"].append(seconds(lambda: searched(opened(size))))  # noqa: B023
            times["add"].append(seconds(partial(buffer.add, [episode(next(seeds))])))
            times["add_and_search"].append(seconds(partial(searched, buffer, episode(next(seeds)))))
            if repeat < 2:
                with tempfile.TemporaryDirectory() as folder:
                    write_lerobot([episode(next(seeds))], source := Path(folder, "source"))
                    words = "-o", buffer.store.path, "--checkpoint", "none", f"backbone.name={BACKBONE}"
                    times["command"].append(seconds(partial(ravla, "index", source, *words)))
        buffer.remove(set(buffer.store.ids()) - ids)
        result[size] = {name: summary([1000 * value for value in values]) for name, values in times.items()}
    return result
