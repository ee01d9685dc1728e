"""What a trained planner can be asked."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from ravla.backbones import Backbone
from ravla.core.devices import choose_device
from ravla.core.errors import InstructionError
from ravla.models.backbones.table import load_backbone
from ravla.planner.decoder import tokenize
from ravla.planner.model import PlannerModel
from ravla.planner.observation import EncodedObservation, Sentence, encode_frames
from ravla.sim.blocks_questions import AFFORDANCE, IMPOSSIBLE, MET, NO, OPEN, PLAN, STATUS, SUCCESS, YES

Seen = Mapping[str, np.ndarray] | EncodedObservation  # uint8 (H, W, 3) RGB frames by camera name, or `look`'s result
THEN, END = ",", "."  # between the skills of a plan, and after the last
MAX_TEXT, MAX_SKILLS, MAX_STEPS = 200, 256, 12


@dataclass(frozen=True)
class Choice:
    skill: str
    probability: float  # that the decoder would have named it unconstrained; low when the right skill was not on offer


class Planner:
    def __init__(self, model: PlannerModel) -> None:
        self.model = model

    @classmethod
    def load(cls, folder: str | Path | None = None, device: str | torch.device | None = None) -> "Planner":
        """By default: the bundled planner, on a GPU if there is one."""
        return cls(PlannerModel.load(folder).to(choose_device(device)))

    @property
    def backbone(self) -> Backbone:
        return load_backbone(self.model.config.backbone, self.model.device)

    def look(self, seen: Seen) -> EncodedObservation:
        """Encode frames once, for any number of calls."""
        if isinstance(seen, EncodedObservation):
            return seen
        return EncodedObservation(encode_frames(self.backbone, seen))

    @torch.no_grad()
    def complete(self, sentence: Sentence, choices: Sequence[str]) -> dict[str, float]:
        """The probability of each choice as what follows `sentence`, in which observations may stand anywhere."""
        if not sentence or not choices or isinstance(choices, str):
            raise InstructionError("Expected a sentence and a list of choices, neither of them empty.")
        scores = self.model([(sentence, tokenize(f" {_text(choice, 'choice')}")) for choice in choices])
        return dict(zip(choices, torch.stack([score.sum() for score in scores]).softmax(0).tolist(), strict=True))

    def ask(self, seen: Seen, question: str, choices: Sequence[str] | None = None) -> str:
        """The likeliest of `choices`, which by default are the answers that occurred in training."""
        found = self.complete(self._prompt(seen, _text(question, "question")), choices or self.model.answers)
        return max(found, key=found.__getitem__)

    def affordance(self, seen: Seen, skill: str) -> float:
        """The probability that `skill` can be done now."""
        return self._yes(seen, AFFORDANCE, skill)

    def success(self, seen: Seen, skill: str) -> float:
        """The probability that `skill`, which has just been tried, worked."""
        return self._yes(seen, SUCCESS, skill)

    def status(self, seen: Seen, goal: str) -> str:
        """Whether `goal` is "met", "open" or "impossible"."""
        return self.ask(seen, STATUS.format(_plain(goal, "goal")), (MET, OPEN, IMPOSSIBLE))

    def next_skill(self, seen: Seen, goal: str, skills: Sequence[str]) -> Choice:
        """The first step towards `goal`, which is always one of `skills`."""
        return self._decode(seen, goal, skills, 1)[0]

    def plan(self, seen: Seen, goal: str, skills: Sequence[str]) -> list[str]:
        """All steps towards `goal`, each one of `skills`."""
        return [choice.skill for choice in self._decode(seen, goal, skills, MAX_STEPS)]

    def _prompt(self, seen: Seen, text: str) -> Sentence:
        return [*self.model.introduce(self.look(seen)), f" {text}"]

    def _yes(self, seen: Seen, form: str, skill: str) -> float:
        return self.complete(self._prompt(seen, form.format(_plain(skill, "skill"))), (YES, NO))[YES]

    @torch.no_grad()
    def _decode(self, seen: Seen, goal: str, skills: Sequence[str], steps: int) -> list[Choice]:
        """Constrained decoding, a skill at a time: all skills are scored in one pass, and the likeliest is taken."""
        if isinstance(skills, str) or not 0 < len(skills) <= MAX_SKILLS:
            raise InstructionError(f"Got the skills {skills!r:.80}; expected a list of 1 to {MAX_SKILLS} instructions.")
        spellings = tuple(_plain(skill, "skill") for skill in skills)
        prefix, telling = [*self._prompt(seen, PLAN.format(_plain(goal, "goal")))], _telling(spellings)
        chosen: list[Choice] = []
        while len(chosen) < steps:
            options = [tokenize(THEN) + tokens for tokens in telling] + [tokenize(END)] if chosen else telling
            scores = torch.stack([score.sum() for score in self.model([(prefix, tokens) for tokens in options])])
            if (best := int(scores.argmax())) == len(skills):
                break
            prefix.append(f"{THEN if chosen else ''} {spellings[best]}")
            chosen.append(Choice(skills[best], float(scores[best].exp())))
        return chosen


def _text(text: str, what: str) -> str:
    if not isinstance(text, str) or len(text) > MAX_TEXT or not any(map(str.isalnum, text)):
        raise InstructionError(f"Got the {what} {text!r:.80}; expected words, in at most {MAX_TEXT} characters.")
    return text.strip()


def _plain(text: str, what: str) -> str:
    """In lower case and without punctuation, as in training. An object's letter stays as it is."""
    return " ".join(word.casefold() if word[1:] else word for word in re.findall(r"\w+", _text(text, what)))


@lru_cache(maxsize=16)
def _telling(skills: tuple[str, ...]) -> list[tuple[int, ...]]:
    """The tokens by which each skill is scored. Its last word counts only if it tells the skill from another, so that
    "pick up the red cylinder" can be named by a decoder that has only ever said "block"."""
    spelled = [tokenize(f" {skill}") for skill in skills]
    telling = []
    for skill, tokens in zip(skills, spelled, strict=True):
        shared = max(
            (n for n in range(len(tokens)) for other in spelled if other != tokens and other[:n] == tokens[:n]),
            default=0,
        )
        telling.append(tokens[: max(shared + 1, len(tokenize(f" {skill}".rpartition(" ")[0])))])
    return telling
