"""From a data set to a checkpoint: the network, and the library of the same paths."""

import hashlib
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ravla.config import without_device
from ravla.models.checkpoint import WEIGHTS
from ravla.motion.examples import Examples
from ravla.motion.library import Library
from ravla.motion.losses import MotionObjective, PathSampler
from ravla.motion.network import MotionNetwork
from ravla.motion.settings import MotionConfig
from ravla.training.data import DataModule
from ravla.training.trainer import Run


def train(data: Path, folder: Path, config: MotionConfig) -> None:
    """Train into `folder`. The same call resumes a killed run; nothing else in an existing folder is overwritten."""
    run, config = Run(folder, config.trainer, config.train.device, config.train.save_every), without_device(config)
    examples = Examples.load(data)
    paths = hashlib.sha256(examples.paths.tobytes()).hexdigest()
    if not run.start({"config": asdict(config), "paths": paths}, WEIGHTS):
        return
    scenes = np.unique(examples.scenes)
    held = np.isin(examples.scenes, scenes[: int(config.train.validation * len(scenes))])
    torch.manual_seed(config.train.seed)
    module = MotionObjective(MotionNetwork(config))
    training, validation = (partial(module.draw, PathSampler(examples, np.flatnonzero(rows))) for rows in (~held, held))
    run.fit(module, DataModule(training, validation if held.any() else None, config.train.seed))

    def save(folder: Path) -> None:
        Library.of(examples.paths, examples.scenes, examples.clouds).save(folder)
        module.network.save(folder)

    run.finish(save)
