"""Buffers in, a checkpoint out."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ravla.config import Config
from ravla.models.checkpoint import WEIGHTS, Checkpoint
from ravla.training.stages import Stages
from ravla.training.trainer import Run


def train(buffers: Sequence[str | Path], folder: Path, config: Config) -> Checkpoint:
    """Train into `folder`. The same call resumes a killed run; nothing else in an existing folder is overwritten."""
    run = Run(folder, config.trainer, config.train.device, config.train.save_every)
    stages = Stages(buffers, config, run.device)
    if run.start({"config": asdict(stages.config), "episodes": stages.fingerprint}, WEIGHTS):
        stages.encode(run.rank, run.processes)
        run.strategy.barrier()
        for module, data in stages:
            run.fit(module, data)
        run.finish(stages.checkpoint.save)
    return Checkpoint.load(folder)
