"""Make the bundled checkpoint from nothing: `python experiments/bundled.py`. After a kill, run it again."""

import shutil
import subprocess
import sys
from pathlib import Path

from training_data import ROUND, add_variant

from ravla.checkpoint import BUNDLED, WEIGHTS
from ravla.cli.console import reporting
from ravla.processes import worker_pool
from ravla.progress import track

VARIANTS = 14 * len(ROUND)
BUFFER, RUNS = Path("buffers/metaworld-train"), Path("runs")
PROCESSES = 2  # part of the recipe: each adds a batch to every step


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


def train(buffer: Path, folder: Path, *arguments: str) -> None:
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={PROCESSES}"]
    subprocess.run([*launch, "-m", "ravla", "train", str(buffer), "-o", str(folder), *arguments], check=True)


if __name__ == "__main__":
    with reporting():
        generate(BUFFER, VARIANTS)
    train(BUFFER, RUNS / "bundled", "--config", "bundled")
    shutil.copy(RUNS / "bundled" / WEIGHTS, BUNDLED / WEIGHTS)
