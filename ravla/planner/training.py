"""Training a planner in the block world."""

import logging
from dataclasses import asdict
from pathlib import Path

import torch

from ravla.files import claim
from ravla.planner.config import PlannerConfig
from ravla.planner.model import WEIGHTS, Model
from ravla.planner.objectives import Language, Perception
from ravla.planner.scenes import training_scenes
from ravla.sim.blocks_questions import ANSWERS
from ravla.sim.blocks_rules import BLOCKS, skills_for
from ravla.training.loop import Run
from ravla.training.run import new_fabric

BACKGROUND_SCENES = 256
log = logging.getLogger(__name__)


def train(folder: Path, config: PlannerConfig, scenes: Path | None = None) -> Model:
    """Train into `folder`. The same call resumes a killed run. Runs may share a folder of rendered `scenes`."""
    fabric = new_fabric(config.train.device, folder)
    claim(folder, asdict(config))
    if (folder / WEIGHTS).is_file():
        log.info("%s is already trained with these settings.", folder)
        return Model.load(folder)
    with fabric.rank_zero_first():
        data = training_scenes(config, scenes or folder / "scenes", fabric.device)
    torch.manual_seed(config.train.seed)
    patches = torch.stack([scene.percept.patches for scene in data[-BACKGROUND_SCENES:]])
    model = Model(config, patches.shape[1:], skills_for(BLOCKS), ANSWERS).to(fabric.device)
    model.encoder.background.copy_(patches.float().mean(0))
    run = Run(fabric, folder, config.train.seed, config.train.save_every)
    perception = Perception(model.encoder, config.encoder)
    run.fit("encoder", perception, perception, config.encoder.steps, config.encoder.lr, data, None)
    trained = model.parts(leaving_out=config.train.frozen)
    run.fit("planner", trained, Language(model), config.train.steps, config.train.lr, data, None)
    if fabric.is_global_zero:
        fabric.logger.finalize("success")
        model.save(folder)
        for stage in ("encoder", "planner"):
            run.resume_file(stage).unlink(missing_ok=True)
    fabric.barrier()
    return Model.load(folder)
