"""Make the bundled checkpoint from nothing: `python experiments/bundled.py`. After a kill, run it again."""

import shutil
from pathlib import Path

import torch
from common import RUNS
from training_data import ROUND, add_variant

from ravla.buffer.caches import Caches, Encoder
from ravla.buffer.store import Store
from ravla.checkpoint import BUNDLED, WEIGHTS
from ravla.cli.console import reporting
from ravla.config import BackboneConfig, load_config
from ravla.processes import cores, keep_freed_memory, worker_pool
from ravla.progress import track
from ravla.training.run import train

VARIANTS = 14 * len(ROUND)
BUFFER = Path("buffers/metaworld-train")


def generate(buffer: Path, variants: int) -> None:
    with worker_pool() as pool:
        futures = [pool.submit(_generate_once, buffer, number) for number in range(variants)]
        for future in track(futures, "Generating variants", variants):
            future.result()


def _generate_once(buffer: Path, number: int) -> None:
    finished = buffer.with_name(f"{buffer.name}-done") / str(number)
    if not (finished.exists() and buffer.exists()):
        add_variant(buffer, number)
        finished.parent.mkdir(exist_ok=True)
        finished.touch()


def _encode(buffer: Path, config: BackboneConfig, part: int, parts: int) -> None:
    caches = Caches(Store(buffer), Encoder(config, torch.device("cpu")))
    for episode in caches.store.episodes[part::parts]:
        caches.features(episode, 0, 1)


def make(buffer: Path, variants: int, folder: Path, preset: str, *settings: str) -> None:
    """Train `folder` on the first `variants` variants, doing only what an earlier call has left."""
    if (folder / WEIGHTS).exists():
        return
    config = load_config(preset, settings)
    keep_freed_memory()
    with reporting():
        generate(buffer, variants)
        with worker_pool() as pool:
            for future in [pool.submit(_encode, buffer, config.backbone, part, cores()) for part in range(cores())]:
                future.result()
        train([buffer], folder, config)


if __name__ == "__main__":
    make(BUFFER, VARIANTS, RUNS / "bundled", "bundled")
    shutil.copy(RUNS / "bundled" / WEIGHTS, BUNDLED / WEIGHTS)
