"""Whether the Panda gains from the Sawyer's data: `python experiments/sharing.py [ROW...]`. It resumes.

Each row trains the comparer for the same steps on the Panda's data, with a fifth of its tasks held out.
"""

import sys

import numpy as np
import torch

from experiments.common.trials import RUNS, save
from experiments.weights.policy import PANDA, PRETRAINING, make
from ravla.buffer.store import Store
from ravla.models.checkpoint import Checkpoint
from ravla.models.encoder import Encoder
from ravla.training.objectives import ComparerObjective
from ravla.training.robots import RobotData, read_items

BUDGET = ["retriever.steps=0", "expert.steps=0", "comparer.steps=300", "train.split=task", "train.validation=0.2"]
ROWS = {"alone": "none", "from-the-sawyer": str(RUNS / "pretrained")}
BATCHES = 30


@torch.no_grad()
def errors(checkpoint: Checkpoint) -> dict:
    """Of the offsets on the held-out tasks, in units of the state's spread: the mean, and a 95% interval's half."""
    items = read_items([Store(PANDA.buffer)], Encoder(checkpoint.config.backbone, torch.device("cpu")))
    held_out = RobotData.of(items, checkpoint.config.train, checkpoint).held_out
    objective = ComparerObjective(checkpoint.models["libero"]).eval()
    batches = [objective(objective.draw(held_out, np.random.default_rng(seed))) for seed in range(BATCHES)]
    found = {name: np.array([float(batch[name]) for batch in batches]) for name in ("error", "unaimed_error")}
    spreads = {name: [values.mean(), 2.05 * values.std(ddof=1) / BATCHES**0.5] for name, values in found.items()}
    return {name: np.round(pair, 3).tolist() for name, pair in spreads.items()} | {"batches": BATCHES}


if __name__ == "__main__":
    make([PRETRAINING], RUNS / "pretrained", "pretraining")
    for row in sys.argv[1:] or ROWS:
        make([PANDA], folder := RUNS / "sharing" / row, "default", *BUDGET, f"train.init={ROWS[row]}")
        save("sharing", row, errors(Checkpoint.load(folder)))
