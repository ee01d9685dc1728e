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
from ravla.planner.decoder import Decoder, PrefixTree, tokenize
from ravla.planner.encoders import ObservationEncoder
from ravla.planner.observation import EncodedObservation, Entity, Sentence
from ravla.sim.blocks_rules import COLOURS

WEIGHTS = "planner.safetensors"
BUNDLED = Path(__file__).parent / "bundled"
FORMAT_VERSION = 1
LOUDER = 4.0  # vectors as small as word embeddings would be drowned by what the decoder's first layer adds


class PlannerModel(nn.Module):
    def __init__(
        self, config: PlannerConfig, shape: Sequence[int], skills: Sequence[str], answers: Sequence[str]
    ) -> None:
        """`shape` is that of an observation's patches. `skills` and `answers` are all that training has it say."""
        super().__init__()
        self.config, self.skills, self.answers = config, list(skills), list(answers)
        self.checksum = ""  # of the file that it was loaded from
        self.encoder = ObservationEncoder(config.encoder, shape)
        self.decoder = Decoder(config.decoder, [*skills, *answers])
        self.projector = nn.Linear(config.encoder.width, self.decoder.width)

    @property
    def device(self) -> torch.device:
        return self.projector.weight.device

    def parts(self, leaving_out: Sequence[str] = ()) -> nn.ModuleDict:
        """The weights that are not the pretrained decoder's own."""
        parts = {"encoder": self.encoder, "projector": self.projector, "decoder": self.decoder.tuned}
        return nn.ModuleDict({name: part for name, part in parts.items() if name not in leaving_out})

    def introduce(self, observation: EncodedObservation) -> Sentence:
        """How a prompt about `observation` begins."""
        if not (self.config.encoder.letters and observation.objects):
            return ["I see", observation]
        numbers = range(len(observation.objects))
        return [part for n in numbers for part in (f" {_lettered(n)} is", Entity(observation, n))]

    def naming(self, text: str, observation: EncodedObservation) -> str:
        """`text`, with the objects of `observation` called by their letters if this planner was trained so."""
        for number, obj in enumerate(observation.objects * self.config.encoder.letters):
            text = text.replace(f"the {obj}", _lettered(number))
        return text

    def forward(self, examples: Sequence[tuple[Sentence, Sequence[int]]]) -> list[Tensor]:
        """For each prefix and the tokens that follow it, the log-probabilities of those tokens. It is all one pass."""
        seen = (part for prefix, _ in examples for part in prefix if not isinstance(part, str))
        observations = list(dict.fromkeys(part.observation if isinstance(part, Entity) else part for part in seen))
        vectors, given = torch.empty(0, self.decoder.width, device=self.device), {}
        if observations:
            tokens, counts, _ = self.encoder(observations)
            vectors = LOUDER * self.projector(tokens)
            for observation, count, end in zip(observations, counts, accumulate(counts), strict=True):
                given[observation] = [-1 - row for row in range(end - count, end)]

        tree, nodes = PrefixTree(), []
        for prefix, answer in examples:
            sequence: list[int] = []
            mentions: dict[int, int] = {}  # of the latest observation
            for part in prefix:
                if isinstance(part, str):
                    sequence += [item for token in tokenize(part) for item in _with_referral(token, mentions)]
                    continue
                observation = part.observation if isinstance(part, Entity) else part
                sequence += [given[observation][part.number]] if isinstance(part, Entity) else given[observation]
                mentions = {
                    tokenize(f" {name}")[0]: given[observation][n] - len(vectors)
                    for name, n in self._names(observation).items()
                }
            ends = [len(sequence) - 1]  # where each token of the answer is predicted
            for token in answer[:-1]:
                sequence += _with_referral(token, mentions)
                ends.append(len(sequence) - 1)
            path = tree.add(sequence)
            nodes += [path[end] for end in ends]
        scores = self.decoder(tree, vectors, nodes, [token for _, answer in examples for token in answer])
        return list(scores.split([len(answer) for _, answer in examples]))

    def _names(self, observation: EncodedObservation) -> dict[str, int]:
        """The word that names each object, and the number of its token."""
        if not self.config.encoder.referrals:
            return {}
        if self.config.encoder.kind == "learner":
            return {colour: number for number, colour in enumerate(COLOURS)}
        names = ascii_uppercase if self.config.encoder.letters else [obj.split()[0] for obj in observation.objects]
        return dict(zip(names, range(len(observation.objects)), strict=False))

    def save(self, folder: Path) -> None:
        tensors = {name: tensor.half() for name, tensor in self.parts().state_dict().items()}
        header = {"config": asdict(self.config), "skills": self.skills, "answers": self.answers}
        write_tensors(folder / WEIGHTS, tensors, header | {"planner": FORMAT_VERSION})

    @classmethod
    def load(cls, folder: str | Path | None = None) -> "PlannerModel":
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


def _lettered(number: int) -> str:
    return f"object {ascii_uppercase[number]}"
