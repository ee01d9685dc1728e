"""Peak memory of indexing and training as the data grows tenfold: `python experiments/store_memory.py`.

The backbone is the tiny one in examples/, so that what is measured is the data's share. Run it from the checkout.
"""

import json
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from ravla import Episode
from ravla.data import write_lerobot
from ravla.data.frames import LazyFrames

RESULTS = Path(__file__).parent / "results/store_memory.json"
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
    process = subprocess.Popen([sys.executable, "-m", "ravla", *map(str, arguments)])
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


if __name__ == "__main__":
    results = {name: measure(*size) for name, size in SIZES.items()}
    RESULTS.parent.mkdir(exist_ok=True)
    RESULTS.write_text(json.dumps({"system": f"{platform.system()} {platform.machine()}", **results}, indent=1) + "\n")
    print(RESULTS.read_text())
