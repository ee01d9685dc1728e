"""PaLM-E's model: a decoder that reads sentences in which observations stand among the words."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import accumulate
from pathlib import Path
from string import ascii_uppercase

import torch
from torch import Tensor, nn

from ravla.core.errors import CheckpointError, ConfigError
from ravla.core.tensors import read_tensors, write_tensors
from ravla.planner.config import PlannerConfig, checked
from ravla.planner.decoder import Decoder, Tree, tokenize
from ravla.planner.encoders import Encoder
from ravla.planner.percept import Entity, Percept, Sentence
from ravla.sim.blocks_rules import COLOURS

WEIGHTS = "planner.safetensors"
BUNDLED = Path(__file__).parent / "bundled"
FORMAT_VERSION = 1
LOUDER = 4.0  # vectors as small as word embeddings would be drowned by what the decoder's first layer adds


class Model(nn.Module):
    def __init__(
        self, config: PlannerConfig, shape: Sequence[int], skills: Sequence[str], answers: Sequence[str]
    ) -> None:
        """`shape` is that of a percept's patches. `skills` and `answers` are all that training has it say."""
        super().__init__()
        self.config, self.skills, self.answers = config, list(skills), list(answers)
        self.checksum = ""  # of the file that it was loaded from
        self.encoder = Encoder(config.encoder, shape)
        self.decoder = Decoder(config.decoder, [*skills, *answers])
        self.projector = nn.Linear(config.encoder.width, self.decoder.width)

    def parts(self, leaving_out: Sequence[str] = ()) -> nn.ModuleDict:
        """The weights that are not the pretrained decoder's own."""
        parts = {"encoder": self.encoder, "projector": self.projector, "decoder": self.decoder.tuned}
        return nn.ModuleDict({name: part for name, part in parts.items() if name not in leaving_out})

    def introduce(self, percept: Percept) -> Sentence:
        """How a prompt about `percept` begins."""
        if not (self.config.encoder.letters and percept.things):
            return ["I see", percept]
        return [part for n in range(len(percept.things)) for part in (f" {_lettered(n)} is", Entity(percept, n))]

    def naming(self, text: str, percept: Percept) -> str:
        """`text`, with the things of `percept` called by their letters if this planner was trained so."""
        for number, thing in enumerate(percept.things * self.config.encoder.letters):
            text = text.replace(f"the {thing}", _lettered(number))
        return text

    def forward(self, examples: Sequence[tuple[Sentence, Sequence[int]]]) -> list[Tensor]:
        """For each prefix and the tokens that follow it, the log-probabilities of those tokens. It is all one pass."""
        seen = (part for prefix, _ in examples for part in prefix if not isinstance(part, str))
        percepts = list(dict.fromkeys(part.percept if isinstance(part, Entity) else part for part in seen))
        vectors, given = torch.empty(0, self.decoder.width, device=self.projector.weight.device), {}
        if percepts:
            tokens, counts, _ = self.encoder(percepts)
            vectors = LOUDER * self.projector(
                torch.cat([row[:count] for row, count in zip(tokens, counts, strict=True)])
            )
            for percept, count, end in zip(percepts, counts, accumulate(counts), strict=True):
                given[percept] = [-1 - row for row in range(end - count, end)]

        tree, nodes = Tree(), []
        for prefix, answer in examples:
            sequence: list[int] = []
            mentions: dict[int, int] = {}  # of the latest percept
            for part in prefix:
                if isinstance(part, str):
                    sequence += [item for token in tokenize(part) for item in _with_referral(token, mentions)]
                    continue
                percept = part.percept if isinstance(part, Entity) else part
                sequence += [given[percept][part.thing]] if isinstance(part, Entity) else given[percept]
                mentions = {
                    tokenize(f" {name}")[0]: given[percept][n] - len(vectors)
                    for name, n in self._names(percept).items()
                }
            ends = [len(sequence) - 1]  # where each token of the answer is predicted
            for token in answer[:-1]:
                sequence += _with_referral(token, mentions)
                ends.append(len(sequence) - 1)
            path = tree.add(sequence)
            nodes += [path[end] for end in ends]
        scores = self.decoder(tree, vectors, nodes, [token for _, answer in examples for token in answer])
        return list(scores.split([len(answer) for _, answer in examples]))

    def _names(self, percept: Percept) -> dict[str, int]:
        """The word that names each thing, and the number of its token."""
        if not self.config.encoder.referrals:
            return {}
        if self.config.encoder.kind == "learner":
            return {colour: number for number, colour in enumerate(COLOURS)}
        names = ascii_uppercase if self.config.encoder.letters else [thing.split()[0] for thing in percept.things]
        return dict(zip(names, range(len(percept.things)), strict=False))

    def save(self, folder: Path) -> None:
        tensors = {name: tensor.half() for name, tensor in self.parts().state_dict().items()}
        header = {"config": asdict(self.config), "skills": self.skills, "answers": self.answers}
        write_tensors(folder / WEIGHTS, tensors, header | {"planner": FORMAT_VERSION})

    @classmethod
    def load(cls, folder: str | Path | None = None) -> "Model":
        """The planner in `folder`, whole or not at all; by default the bundled one. No code is loaded."""
        path = (BUNDLED if folder is None else Path(folder).expanduser()) / WEIGHTS
        if not path.is_file():
            raise CheckpointError(
                f"There is no planner at {path.parent}: expected a folder with {WEIGHTS}, as `ravla plan train` leaves."
            )
        tensors, header = read_tensors(path)
        if (version := header.get("planner")) != FORMAT_VERSION:
            raise CheckpointError(
                f"{path} has planner format {version}; this ravla reads {FORMAT_VERSION}. Upgrade ravla."
            )
        try:
            with torch.random.fork_rng([]):  # initialising the networks must not move the caller's random state
                shape = tensors["encoder.background"].shape
                model = cls(checked(header["config"]), shape, header["skills"], header["answers"])
            model.parts().load_state_dict(tensors)
            model.checksum = header["sha256"]
        except (KeyError, TypeError, ValueError, RuntimeError, ConfigError) as error:
            raise CheckpointError(f"{path} is incomplete or does not fit its settings: {error}") from error
        return model.eval().requires_grad_(False)


def _with_referral(token: int, mentions: dict[int, int]) -> list[int]:
    return [token, mentions[token]] if token in mentions else [token]


def _lettered(thing: int) -> str:
    return f"object {ascii_uppercase[thing]}"
