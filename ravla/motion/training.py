"""From a data set to a checkpoint: the network, and the library of the same paths."""

import hashlib
import logging
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from ravla.checkpoint import WEIGHTS
from ravla.files import claim
from ravla.motion.examples import Examples
from ravla.motion.library import Library
from ravla.motion.losses import Objective, Sampler
from ravla.motion.network import MotionNetwork
from ravla.motion.settings import MotionConfig
from ravla.training.loop import Run
from ravla.training.run import new_fabric

log = logging.getLogger(__name__)


def train(data: Path, folder: Path, config: MotionConfig) -> None:
    """Train into `folder`. The same call resumes a killed run; nothing else in an existing folder is overwritten."""
    examples, fabric = Examples.load(data), new_fabric(config.train.device, folder)
    with fabric.rank_zero_first():
        claim(folder, {"config": asdict(config), "paths": hashlib.sha256(examples.paths.tobytes()).hexdigest()})
    if (folder / WEIGHTS).is_file():
        log.info("%s is already trained with these settings and paths.", folder)
        return
    scenes = np.unique(examples.scenes)
    held = np.isin(examples.scenes, scenes[: int(config.train.validation * len(scenes))])
    held_out = Sampler(examples, np.flatnonzero(held)) if held.any() else None
    torch.manual_seed(config.train.seed)
    network, run = (
        MotionNetwork(config).to(fabric.device),
        Run(fabric, folder, config.train.seed, config.train.save_every),
    )
    settings, sampler = config.network, Sampler(examples, np.flatnonzero(~held))
    run.fit("network", network, Objective(network), settings.steps, settings.lr, sampler, held_out)
    if fabric.is_global_zero:
        fabric.logger.finalize("success")
        Library.of(examples.paths, examples.scenes, examples.clouds).save(folder)
        network.save(folder)
        run.resume_file("network").unlink(missing_ok=True)
    fabric.barrier()
