"""π0's action expert as a field of ravla's flow, and the memory that is added to it.

The layers and weights are transformers' own. Only the loop over the layers is here, so that each can be followed by a
look at one retrieved segment.
"""

from dataclasses import dataclass
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ravla.backbones import Shape
from ravla.config import Config
from ravla.models.backbones.pi0.prefix import Prefix
from ravla.models.backbones.pi0.release import Release
from ravla.models.context import Context, layer_ranks
from ravla.models.experts.pi0.conventions import Normaliser, camera_order, require_fit
from ravla.models.flow import Field
from ravla.models.tokens import TokenReader
from ravla.models.transformer import Attention
from ravla.robots.spec import RobotSpec


@dataclass(frozen=True)
class Design:
    """All that a checkpoint must know of its π0, besides the weights."""

    architecture: dict[str, Any]  # transformers' PI0Config
    statistics: Normaliser
    cameras: list[int]  # the robot's cameras, in π0's order

    @classmethod
    def of(cls, release: Release, statistics: Normaliser, spec: RobotSpec, cameras: list[str]) -> "Design":
        architecture = release.architecture()
        require_fit(statistics, architecture, spec)
        return cls(architecture.to_dict(), statistics, camera_order(release, spec, cameras))

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Design":
        return cls(values["architecture"], Normaliser(**values["statistics"]), values["cameras"])


class Memory(nn.Module):
    """What retrieval adds to π0. At its initial values it changes nothing."""

    trust: Tensor

    def __init__(self, config: Config, architecture: Any, shape: Shape, spec: RobotSpec) -> None:
        super().__init__()
        sizes, horizon, self.stride = architecture.dit_config, architecture.chunk_size, spec.stride
        width = sizes.hidden_size
        self.reader = TokenReader(shape, config.expert.grid, width)
        self.state_gap, self.actions = nn.Linear(spec.state_dim, width), nn.Linear(spec.stride * spec.action_dim, width)
        self.steps = nn.Parameter(0.2 * torch.randn(-(-horizon // spec.stride), width))
        self.places = nn.Parameter(0.2 * torch.randn(1 + horizon, width))  # π0's own tokens carry no position
        layers = [Attention(width, sizes.num_attention_heads) for _ in range(sizes.num_hidden_layers)]
        for layer in layers:
            nn.init.zeros_(layer.out.weight)
            nn.init.zeros_(layer.out.bias)
        self.layers = nn.ModuleList(layers)
        self.register_buffer("trust", torch.zeros(()))  # how far the flow's start has moved from noise to retrieval

    def start(self, noise: Tensor, retrieved: Tensor) -> Tensor:
        return noise + self.trust * (retrieved - noise)

    def segments(self, context: Context) -> Tensor:
        """The tokens of each retrieved segment: (B, K, M, width)."""
        frames = self.reader(context.features).unflatten(0, context.chunk.shape[:2])
        gap = self.state_gap(context.state_gap.clamp(-2, 2))[:, :, None]
        chunk = F.pad(context.chunk, (0, 0, 0, -context.chunk.shape[2] % self.stride))
        actions = self.actions(chunk.unflatten(2, (-1, self.stride)).flatten(3)) + self.steps
        tokens = torch.cat([frames, gap, actions], 2)
        return F.layer_norm(tokens, tokens.shape[-1:])

    def remember(self, segments: Tensor) -> list[Tensor]:
        """Each layer's keys and values of its one segment."""
        layers, ranks = cast(list[Attention], self.layers), layer_ranks(segments.shape[1], len(self.layers))
        segments = segments.to(layers[0].out.weight.dtype)
        return [layer.remember(segments[:, rank]) for layer, rank in zip(layers, ranks, strict=True)]

    def recall(self, layer: int, tokens: Tensor, remembered: Tensor) -> Tensor:
        return self.layers[layer](F.layer_norm(tokens, tokens.shape[-1:]) + self.places.to(tokens.dtype), remembered)


class Pi0Network(nn.Module):
    def __init__(self, stock: Any, design: Design) -> None:
        """The expert of transformers' `stock` model, whose modules it shares."""
        super().__init__()
        self.design, self.architecture = design, stock.config
        self.dit, self.embed, self.out = stock.model.dit, stock.embed_action_time, stock.action_out_proj
        self.memory: Memory | None = None
        self.vlm: Any = None  # its own PaliGemma, where that is trained too

    @classmethod
    def blank(cls, design: Design, config: Config, shape: Shape, spec: RobotSpec) -> "Pi0Network":
        """In float32, with a new memory. π0's own weights are not initialised, and must be loaded."""
        from transformers import PI0Config, PI0ForConditionalGeneration
        from transformers.initialization import no_init_weights

        with no_init_weights():
            stock = PI0ForConditionalGeneration(PI0Config.from_dict(design.architecture, attn_implementation="sdpa"))
        stock.model.dit.embed_tokens = stock.model.vlm.language_model.embed_tokens = None  # words are the backbone's
        expert = cls(stock, design)
        expert.vlm = stock.model.vlm if config.pi0.train_vlm else None
        expert.memory = Memory(config, stock.config, shape, spec) if config.expert.context == "aimed" else None
        return expert.float()

    def copy_weights(self, stock: Any) -> None:
        pairs = [(self.dit, stock.model.dit), (self.embed, stock.embed_action_time), (self.out, stock.action_out_proj)]
        for own, other in [*pairs, (self.vlm, stock.model.vlm)] if self.vlm is not None else pairs:
            weights = other.state_dict()
            own.load_state_dict({name: weights[name] for name in own.state_dict()})

    def compute_in(self, dtype: torch.dtype) -> None:
        """Cast the large layers for use. `to` would also round the frequencies of the positions and times."""
        for part in (self.dit, self.vlm, self.memory and self.memory.layers):
            for weight in part.parameters() if part is not None else ():
                weight.data = weight.data.to(dtype)

    def field(
        self, prefix: Prefix, state: Tensor, segments: Tensor | None = None, recalls: Tensor | None = None
    ) -> Field:
        """The velocity field for this observation. In training, `recalls` (B,) says which samples get `segments`.

        π0's time runs from noise at 1 to actions at 0, so its time and its velocity are both turned round here.
        """
        from transformers import DynamicCache

        suffix = torch.arange(1 + self.architecture.chunk_size, device=state.device)
        own = (suffix[:, None] > 0) | (suffix == 0)  # the state does not see the actions
        visible = [prefix.present[:, None].expand(-1, len(suffix), -1), own.expand(len(state), -1, -1)]
        mask, dtype = torch.cat(visible, 2)[:, None], self.dit.dtype
        rotation = self.dit.rotary_emb(state.to(dtype), prefix.present.sum(1, keepdim=True) + suffix)
        cached = prefix.keys_values.permute(2, 3, 0, 4, 1, 5)
        memory = self.memory if segments is not None else None
        remembered = memory.remember(segments) if memory and segments is not None else []

        def velocity(chunk: Tensor, times: Tensor) -> Tensor:
            edge, cache = self.out.weight.dtype, DynamicCache()
            tokens = self.embed(state.to(edge), chunk.to(edge), (1 - times).float()).to(dtype)
            for number, layer in enumerate(self.dit.layers):
                cache.update(*cached[number], number)
                tokens = layer(tokens, attention_mask=mask, position_embeddings=rotation, cache=cache)
                if memory:
                    recalled = memory.recall(number, tokens, remembered[number])
                    tokens = tokens + (recalled if recalls is None else recalled * recalls[:, None, None])
            return -self.out(self.dit.norm(tokens)[:, 1:].to(edge)).float()

        return velocity
