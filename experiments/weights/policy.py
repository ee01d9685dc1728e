"""Make the bundled checkpoint from nothing: `python experiments/bundled.py`. After a kill, run it again."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

import torch

from experiments.common.trials import RUNS
from experiments.weights.invented_tasks import invented_episodes
from experiments.weights.libero_data import scene_episodes
from experiments.weights.metaworld_variants import ROUND, variant_episodes
from ravla import Episode
from ravla.buffer.caches import Caches
from ravla.buffer.store import Store
from ravla.cli.console import reporting
from ravla.config import BackboneConfig, load_config
from ravla.core.processes import cores, keep_freed_memory, worker_pool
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

    def add(self, number: int) -> None:
        finished = Path("buffers", f"{self.name}-done", str(number))
        if not (finished.exists() and self.buffer.exists()):
            store = Store(self.buffer)
            for episode in self.source(number):
                store.add(episode)
            finished.parent.mkdir(exist_ok=True)
            finished.touch()

    def generate(self, pool: Executor) -> None:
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
    keep_freed_memory()
    with reporting():
        with worker_pool() as pool:
            for part in data:
                part.generate(pool)
                for future in [pool.submit(part.encode, config.backbone, core, cores()) for core in range(cores())]:
                    future.result()
        train([part.buffer for part in data], folder, config)


if __name__ == "__main__":
    make([PRETRAINING], RUNS / "pretrained", "pretraining")
    make([PLAIN, FRESH, INVENTED, PANDA], RUNS / "bundled", "bundled", f"train.init={RUNS / 'pretrained'}")
    shutil.copy(RUNS / "bundled" / WEIGHTS, BUNDLED / WEIGHTS)
