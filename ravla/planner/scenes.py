"""Scenes of the block world, with all that is true of them, for training and for tests."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import astuple, dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from ravla.backbones import Backbone
from ravla.core.progress import track
from ravla.core.tensors import read_tensors, write_tensors
from ravla.models.backbones.table import load_backbone
from ravla.planner.config import PlannerConfig
from ravla.planner.observation import CAMERAS, EncodedObservation, encode_frames
from ravla.sim.blocks_rules import Arrangement, Goal, random_objects, random_problem
from ravla.sim.blocks_table import Table, colour_of

TRAINING, TESTS = 1, 2  # separate streams of random numbers, so that no seed of a test is a training scene's
SHARD = 250  # scenes in a file
RAYS = 3  # along a patch's side, for masks


@dataclass(frozen=True)
class LabelledScene:
    arrangement: Arrangement
    observation: EncodedObservation
    goal: Goal | None = None

    @property
    def places(self) -> dict[str, np.ndarray]:
        assert self.observation.states is not None
        return dict(zip(self.observation.objects, self.observation.states[:, :3].numpy(), strict=True))


def shuffled(arrangement: Arrangement, rng: np.random.Generator) -> list[str]:
    return [str(obj) for obj in rng.permutation(arrangement.things)]


def photograph(table: Table, backbone: Backbone, objects: Sequence[str]) -> EncodedObservation:
    patches = encode_frames(backbone, table.views())
    side = round(patches.shape[1] ** 0.5)
    masks = np.stack([table.masks(camera, objects, side * RAYS) for camera in CAMERAS], 1)
    shares = masks.reshape(len(objects), len(CAMERAS), side, RAYS, side, RAYS).mean((3, 5), np.float32)
    states = [[*table.where(obj), *colour_of(obj), not obj.endswith("block")] for obj in objects]
    return EncodedObservation(
        patches, tuple(objects), torch.tensor(shares).flatten(2).half(), torch.tensor(states, dtype=torch.float32)
    )


def training_scenes(config: PlannerConfig, cache: Path, device: torch.device) -> list[LabelledScene]:
    """First the grasp problems, then the stack problems, then scenes with no goal. What `cache` lacks is rendered."""
    recipe = sha256(repr((astuple(config.backbone), config.data.plans)).encode()).hexdigest()[:12]
    scenes: list[LabelledScene] = []
    with ExitStack() as stack:
        table = None
        for first in track(shards := range(0, config.data.scenes, SHARD), "Rendering scenes", len(shards)):
            numbers = range(first, min(first + SHARD, config.data.scenes))
            drawn = [_draw(number, config.data.plans) for number in numbers]
            if not (path := cache / f"scenes-{recipe}-{first}-{numbers.stop}.safetensors").is_file():
                table, observations = table or stack.enter_context(closing(Table())), []
                for arrangement, objects, goal, rng in drawn:
                    table.arrange(arrangement, rng, untidy=goal is None and rng.random() < 0.7)
                    observations.append(photograph(table, load_backbone(config.backbone, device), objects))
                parts = {part: [getattr(p, part) for p in observations] for part in ("patches", "masks", "states")}
                write_tensors(path, {part: pad_sequence(rows, batch_first=True) for part, rows in parts.items()}, {})
            stored = read_tensors(path)[0]
            for row, (arrangement, objects, goal, _) in enumerate(drawn):
                privileged = (stored[part][row, : len(objects)] for part in ("masks", "states"))
                observation = EncodedObservation(stored["patches"][row], tuple(objects), *privileged)
                scenes.append(LabelledScene(arrangement, observation, goal))
    return scenes


def _draw(number: int, plans: int) -> tuple[Arrangement, list[str], Goal | None, np.random.Generator]:
    rng, goal = np.random.default_rng([TRAINING, number]), None
    if number < 2 * plans:
        arrangement, goal = random_problem(rng, stack=number >= plans)
    else:
        arrangement = Arrangement.random(rng, random_objects(rng), holding=rng.random() < 0.4, tallest=3)
    return arrangement, shuffled(arrangement, rng), goal, rng
