"""What the planner is trained on: first what its tokens should hold, and then plans and questions."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ravla.planner.config import EncoderConfig
from ravla.planner.decoder import tokenize
from ravla.planner.encoders import LEARNED, MIDDLE, SPREAD, ObservationEncoder, merged
from ravla.planner.model import PlannerModel
from ravla.planner.observation import Sentence
from ravla.planner.planner import END, THEN
from ravla.planner.scenes import LabelledScene
from ravla.sim.blocks_questions import MIXTURE, PLAN, Quiz
from ravla.sim.blocks_rules import BLOCKS
from ravla.training.module import TrainingModule

Example = tuple[Sentence, Sequence[int]]  # a prefix, and the tokens that should follow it
NOTHING, HAND = len(BLOCKS), len(BLOCKS) + 1  # classes beside the colours
FACTS = 4  # an object's colour, what is on it, what it rests on, and what the hand holds
COVERED = 0.08  # a token of `vit` is about an object that covers this share of it


def _facts(scene: LabelledScene) -> list[list[int]]:
    """A row for each object, and a last one for a token that is about none."""
    now, code = scene.arrangement, {block: number for number, block in enumerate(BLOCKS)}
    below = {upper: code[lower] for tower in now.towers for lower, upper in pairwise(tower)}
    above = {BLOCKS[lower]: code[upper] for upper, lower in below.items()}
    held = code.get(str(now.held), NOTHING)
    rows = [
        [code[t], above.get(t, NOTHING), below.get(t, HAND if t == now.held else NOTHING), held]
        for t in scene.observation.objects
    ]
    return [*rows, [NOTHING, NOTHING, NOTHING, held]]


class PerceptionObjective(TrainingModule):
    """The auxiliary objective: a linear layer must read from each token the facts and the position of its object.

    TokenLearner's nth token is about the block of the nth colour, and its map must match that block's mask.
    """

    def __init__(self, encoder: ObservationEncoder, config: EncoderConfig) -> None:
        head = nn.Linear(config.width, FACTS * (HAND + 1) + 3)
        super().__init__("encoder", [encoder, head], config)
        self.encoder, self.head, self.batch = encoder, head, config.batch

    def draw(self, data: Sequence[LabelledScene], rng: np.random.Generator) -> list[LabelledScene]:
        return [data[i] for i in rng.integers(len(data), size=self.batch)]

    def forward(self, scenes: Sequence[LabelledScene]) -> dict[str, Tensor]:
        tokens, counts, maps = self.encoder([scene.observation for scene in scenes])
        facts, places, masks = [], [], []
        for scene in scenes:
            visible, states = scene.observation.masks, scene.observation.states
            assert visible is not None and states is not None
            by_colour = torch.tensor(
                [scene.observation.objects.index(b) if b in scene.observation.objects else -1 for b in BLOCKS[:LEARNED]]
            )
            owners = by_colour if self.encoder.kind == "learner" else torch.arange(len(states))
            if self.encoder.kind == "vit":
                share, owners = merged(visible[None].float())[0].max(0)
                owners = owners.where(share > COVERED, -1)
            facts.append(torch.tensor(_facts(scene))[owners])
            places.append(F.pad((states[:, :3] - MIDDLE) / SPREAD, (0, 0, 0, 1))[owners])
            masks.append(F.pad(visible.flatten(1).float(), (0, 0, 0, 1))[by_colour])
        read = self.head(tokens).float()
        logits, truth = read[:, 3:].unflatten(1, (-1, FACTS)), torch.cat(facts).to(read.device)
        loss = FACTS * F.cross_entropy(logits, truth) + F.l1_loss(read[:, :3], torch.cat(places).to(read))
        if maps is not None:
            loss = loss + 30 * F.binary_cross_entropy_with_logits(maps, torch.stack(masks).to(maps))
        right = (logits.argmax(1) == truth).all(1).split(counts)
        return {"loss": loss, "scenes_right": torch.stack([row.all() for row in right]).float().mean()}


class LanguageObjective(TrainingModule):
    """Cross-entropy on the text after each prefix, for a mixture of plans and questions."""

    def __init__(self, model: PlannerModel) -> None:
        settings = model.config.train
        super().__init__("planner", [model.parts(leaving_out=settings.frozen)], settings, section="train")
        self.model = model

    def draw(self, data: Sequence[LabelledScene], rng: np.random.Generator) -> list[Example]:
        """The plans, and then the questions."""
        config = self.model.config
        settings, letters, shares = config.train, config.encoder.letters, np.array(list(MIXTURE.values()))
        examples: list[Example] = []

        def add(scene: LabelledScene, *texts: str) -> None:
            prompt, answer = (self.model.naming(text, scene.observation) for text in texts)
            examples.append(([*self.model.introduce(scene.observation), f" {prompt}"], tokenize(f" {answer}")))

        for scene in (data[i] for i in rng.integers(2 * config.data.plans, size=settings.plans)):
            assert scene.goal
            goal = Quiz(scene.arrangement, scene.places, rng, letters).worded(scene.goal)
            add(scene, PLAN.format(goal), f"{THEN} ".join(scene.arrangement.plan(scene.goal) or []) + END)
        for scene in (data[i] for i in rng.integers(len(data), size=settings.scenes)):
            quiz = Quiz(scene.arrangement, scene.places, rng, letters)
            for kind in rng.choice(len(shares), settings.questions, p=shares / shares.sum()):
                add(scene, *list(MIXTURE)[kind](quiz))
        return examples

    def forward(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        scores, settings = self.model(examples), self.model.config.train
        right = torch.stack([(row > -np.log(2)).all() for row in scores]).float()
        return {
            "loss": -torch.cat(scores).sum() / len(scores),
            "plans_right": right[: settings.plans].mean(),
            "answers_right": right[settings.plans :].mean(),
        }
