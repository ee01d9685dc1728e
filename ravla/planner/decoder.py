"""The first layers of SmolLM2 with low-rank adapters, reading many sequences at once as a tree of shared beginnings."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn

from ravla.models.backbones.pretrained import Pretrained
from ravla.planner.config import DecoderConfig

SMOLLM = Pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac")
SALIENCE = 6.0  # added to every other head's attention to referrals, which pretrained heads would overlook
HEAD_RANK = 64
GAIN = 4.0  # of adapters, since SmolLM2's weights are large beside an optimiser's steps
SOFTER = 0.1  # the head was made for the last layer, and is far too sure of itself after an earlier one
COMMON = 1024  # the tokenizer's first tokens, which compete with the answers' own in the softmax


@lru_cache(maxsize=1)
def _tokenizer():  # type: ignore[no-untyped-def]
    from transformers import AutoTokenizer

    return SMOLLM.load(AutoTokenizer)


@lru_cache(maxsize=1 << 16)
def tokenize(text: str) -> tuple[int, ...]:
    return tuple(_tokenizer()(text, add_special_tokens=False)["input_ids"])


class PrefixTree:
    """Sequences of tokens, with each common beginning stored once."""

    def __init__(self) -> None:
        self._nodes: dict[tuple[int, int], int] = {}  # by parent and token

    def add(self, tokens: Sequence[int]) -> list[int]:
        """The node of each token."""
        nodes = [-1]
        for token in tokens:
            nodes.append(self._nodes.setdefault((nodes[-1], token), len(self._nodes)))
        return nodes[1:]

    def tensors(self) -> tuple[Tensor, Tensor]:
        """Each node's token, and (nodes, nodes): whether it sees another, which is itself or an ancestor."""
        sees = torch.eye(len(self._nodes), dtype=torch.bool).numpy()
        for (parent, _), node in self._nodes.items():
            if parent >= 0:
                sees[node] |= sees[parent]
        return torch.tensor([token for _, token in self._nodes]), torch.from_numpy(sees)


class Adapter(nn.Module):
    """Adds a low-rank map of its input to the output of `layer`."""

    def __init__(self, layer: nn.Module, inputs: int, outputs: int, rank: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(inputs, rank, bias=False), nn.Linear(rank, outputs, bias=False)
        nn.init.zeros_(self.up.weight)
        layer.register_forward_hook(lambda _, given, output: output + self.up(GAIN * self.down(given[0])))


class Decoder(nn.Module):
    salience: Tensor

    def __init__(self, config: DecoderConfig, answers: Sequence[str]) -> None:
        super().__init__()
        self.lm = SMOLLM.model(torch.device("cpu"), torch.float32)
        del self.lm.layers[config.layers :]
        self.width: int = self.lm.config.hidden_size
        linears = [layer for layer in self.lm.layers.modules() if isinstance(layer, nn.Linear) and config.rank]
        self.adapters = nn.ModuleList(Adapter(a, a.in_features, a.out_features, config.rank) for a in linears)
        heads = torch.arange(self.lm.config.num_attention_heads)[:, None, None]
        self.register_buffer("salience", SALIENCE * (heads % 2 == 0), persistent=False)
        self.head = nn.Identity()
        self.head_adapter = Adapter(self.head, self.width, self.width, HEAD_RANK)
        # Logits for the whole vocabulary would cost as much as eight layers.
        self._words = {*range(COMMON), *(token for answer in answers for token in tokenize(f" {answer}"))}

    @property
    def tuned(self) -> nn.Module:
        """What training may change."""
        return nn.ModuleList([self.adapters if len(self.adapters) else self.lm.layers, self.head_adapter])

    def forward(self, tree: PrefixTree, vectors: Tensor, nodes: Sequence[int], following: Sequence[int]) -> Tensor:
        """The log-probability that each of `nodes` is followed by its token in `following`.

        Token -1 - n stands for the nth of `vectors`, and that less `len(vectors)` for the same vector as a referral.
        """
        embeddings = self.lm.embed_tokens.weight
        tokens, sees = (tensor.to(embeddings.device) for tensor in tree.tensors())
        inputs, rows = embeddings[tokens.clamp(min=0)], -1 - tokens
        inputs[tokens < 0] = vectors.repeat(2, 1)[rows[tokens < 0]].to(inputs.dtype)
        hidden = self.lm(
            inputs_embeds=inputs[None],
            attention_mask=torch.where(sees, self.salience * (rows >= len(vectors)), -torch.inf)[None],
            position_ids=sees.sum(1)[None] - 1,
            use_cache=False,
        ).last_hidden_state[0]
        words = {word: column for column, word in enumerate(sorted(self._words.union(following)))}
        logits = self.head(SOFTER * hidden[list(nodes)]) @ embeddings[list(words)].T
        return logits.float().log_softmax(1)[range(len(nodes)), [words[word] for word in following]]
