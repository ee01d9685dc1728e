"""Whether the Panda gains from the Sawyer's data (docs/libero.md).

Each row trains the comparer for the same steps on the Panda's data, with a fifth of its tasks held out.
"""

import numpy as np
import torch

from experiments.common.runner import RUNS, Result, run
from experiments.weights.policy import PANDA, make, pretrained
from ravla.buffer.store import Store
from ravla.models.checkpoint import Checkpoint
from ravla.models.encoder import Encoder
from ravla.training.objectives import ComparerObjective
from ravla.training.robots import RobotData, read_items

BUDGET = ["retriever.steps=0", "expert.steps=0", "comparer.steps=300", "train.split=task", "train.validation=0.2"]
BATCHES = 30


@torch.no_grad()
def errors(checkpoint: Checkpoint) -> Result:
    """Of the offsets on the held-out tasks, in units of the state's spread: the mean, and a 95% interval's half."""
    encoder = Encoder(checkpoint.config.backbone, torch.device("cpu"))
    held_out = RobotData.of(read_items([Store(PANDA.buffer)], encoder), checkpoint.config.train, checkpoint).held_out
    objective = ComparerObjective(checkpoint.models["libero"], encoder).eval()
    batches = [objective(objective.draw(held_out, np.random.default_rng(seed))) for seed in range(BATCHES)]
    found = {name: np.array([float(batch[name]) for batch in batches]) for name in ("error", "unaimed_error")}
    spreads = {name: [values.mean(), 2.05 * values.std(ddof=1) / BATCHES**0.5] for name, values in found.items()}
    return {name: np.round(pair, 3).tolist() for name, pair in spreads.items()} | {"batches": BATCHES}


def trained(row: str, start: object) -> Checkpoint:
    make([PANDA], folder := RUNS / "sharing" / row, "default", *BUDGET, f"train.init={start}")
    return Checkpoint.load(folder)


ROWS = {
    "alone": lambda: errors(trained("alone", "none")),
    "from-the-sawyer": lambda: errors(trained("from-the-sawyer", pretrained())),
}

if __name__ == "__main__":
    run(ROWS)
