"""Peak memory of indexing and training as the data grows tenfold (docs/buffers.md).

The backbone is the tiny one in examples/, so that what is measured is the data's share.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from experiments.common.runner import RAVLA, run
from ravla import Episode
from ravla.data import write_lerobot
from ravla.data.frames import LazyFrames

BACKBONE = "backbone.name=examples.patch_backbone:make"
BRIEFLY = ["train.init=none", *(f"{part}.steps=5" for part in ("retriever", "comparer", "expert"))]
SIZES = {"base": (6, 400), "10x episodes": (60, 400), "10x steps": (6, 4000)}
SIDE = 64  # of a recorded frame; the buffer stores it at 224 pixels


def episode(seed: int, steps: int) -> Episode:
    rng = np.random.default_rng(seed)
    path = np.sin(np.linspace(0, 3, steps + 1)[:, None] * rng.uniform(0.5, 1.5, 7))
    scene = rng.integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
    frames = LazyFrames(steps, lambda step: np.roll(scene, step // 8, axis=1))
    return Episode({"top": frames}, path[:-1], path[1:], "wave", fps=20, robot="noise")


def peak_megabytes(*arguments: object) -> int:
    process = subprocess.Popen([*RAVLA, *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"ravla {arguments[0]} failed.")
    return round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def measure(count: int, steps: int) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        source, buffer, model = (Path(folder, name) for name in ("source", "buffer", "model"))
        write_lerobot((episode(seed, steps) for seed in range(count)), source)
        return {
            "episodes": count,
            "steps": steps,
            "index_peak_mb": peak_megabytes("index", source, "-o", buffer, "--checkpoint", "none", BACKBONE),
            "train_peak_mb": peak_megabytes("train", buffer, "-o", model, BACKBONE, *BRIEFLY),
            "buffer_mb": round(sum(path.stat().st_size for path in buffer.rglob("*")) / 1e6),
        }


ROWS = {name: partial(measure, *size) for name, size in SIZES.items()}

if __name__ == "__main__":
    run(ROWS)
