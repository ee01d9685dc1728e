"""Training a planner in the block world."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch

from ravla.config import without_device
from ravla.planner.config import PlannerConfig
from ravla.planner.model import WEIGHTS, PlannerModel
from ravla.planner.objectives import LanguageObjective, PerceptionObjective
from ravla.planner.scenes import training_scenes
from ravla.sim.blocks_questions import ANSWERS
from ravla.sim.blocks_rules import BLOCKS, skills_for
from ravla.training.data import DataModule
from ravla.training.trainer import Run

BACKGROUND_SCENES = 256


def train(folder: Path, config: PlannerConfig, scenes: Path | None = None) -> PlannerModel:
    """Train into `folder`. The same call resumes a killed run. Runs may share a folder of rendered `scenes`."""
    run, config = Run(folder, config.trainer, config.train.device, config.train.save_every), without_device(config)
    if not run.start(asdict(config), WEIGHTS):
        return PlannerModel.load(folder)
    with run.rank_zero_first():
        data = training_scenes(config, scenes or folder / "scenes", run.device)
    torch.manual_seed(config.train.seed)
    patches = torch.stack([scene.observation.patches for scene in data[-BACKGROUND_SCENES:]])
    model = PlannerModel(config, patches.shape[1:], skills_for(BLOCKS), ANSWERS)
    model.encoder.background.copy_(patches.float().mean(0))
    for module in (PerceptionObjective(model.encoder, config.encoder), LanguageObjective(model)):
        run.fit(module, DataModule(partial(module.draw, data), None, config.train.seed))
    run.finish(model.save)
    return PlannerModel.load(folder)
