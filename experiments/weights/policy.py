"""Make the bundled policy from nothing, and replace ravla/models/bundled with it. After a kill, run it again."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

import torch

from experiments.common.runner import RUNS, command
from experiments.weights.invented_tasks import invented_episodes
from experiments.weights.libero_data import scene_episodes
from experiments.weights.metaworld_variants import ROUND, variant_episodes
from ravla import Episode
from ravla.buffer.caches import Caches
from ravla.buffer.store import Store
from ravla.config import BackboneConfig, load_config
from ravla.core.files import once
from ravla.core.processes import cores, worker_pool
from ravla.core.progress import track
from ravla.models.checkpoint import BUNDLED, WEIGHTS
from ravla.models.encoder import Encoder
from ravla.training.run import train


@dataclass(frozen=True)
class Data:
    """A buffer of what `source` makes from each of the `numbers`. A number always gives the same episodes."""

    name: str
    source: Callable[[int], Iterable[Episode]]
    numbers: range

    @property
    def buffer(self) -> Path:
        return Path("buffers", self.name)

    @property
    def finished(self) -> Path:
        return Path("buffers", f"{self.name}-done")

    def add(self, number: int) -> None:
        store = Store(self.buffer)
        once(self.finished / f"{number}.json", lambda: [store.add(episode) for episode in self.source(number)])

    def generate(self, pool: Executor) -> None:
        if not self.buffer.exists():
            shutil.rmtree(self.finished, ignore_errors=True)
        list(track(pool.map(self.add, self.numbers), f"Generating {self.name}", len(self.numbers)))

    def encode(self, config: BackboneConfig, part: int, parts: int) -> None:
        caches = Caches(Store(self.buffer), Encoder(config, torch.device("cpu")))
        for episode in caches.store.episodes[part::parts]:
            caches.features(episode, 0, 1)


PRETRAINING = Data("metaworld-train", variant_episodes, range(14 * len(ROUND)))
PLAIN = Data("metaworld-small", variant_episodes, range(len(ROUND)))
FRESH = Data("metaworld-fresh", variant_episodes, range(14 * len(ROUND), 14 * len(ROUND) + 90))
INVENTED = Data("metaworld-invented", invented_episodes, range(40))
PANDA = Data("libero-train", scene_episodes, range(40))


def make(data: Sequence[Data], folder: Path, preset: str, *settings: str) -> None:
    """Train `folder`, doing only what an earlier call has left."""
    if (folder / WEIGHTS).exists():
        return
    config = load_config(preset, settings)
    with worker_pool() as pool:
        for part in data:
            part.generate(pool)
            for future in [pool.submit(part.encode, config.backbone, core, cores()) for core in range(cores())]:
                future.result()
    train([part.buffer for part in data], folder, config)


def pretrained() -> Path:
    make([PRETRAINING], RUNS / "pretrained", "pretraining")
    return RUNS / "pretrained"


if __name__ == "__main__":
    with command():
        make([PLAIN, FRESH, INVENTED, PANDA], RUNS / "bundled", "bundled", f"train.init={pretrained()}")
        shutil.copy(RUNS / "bundled" / WEIGHTS, BUNDLED)
