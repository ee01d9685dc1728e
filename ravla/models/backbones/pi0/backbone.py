"""PaliGemma, by itself or as the first half of a π0."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ravla.backbones import Backbone
from ravla.config import BackboneConfig
from ravla.core.errors import CheckpointError, ConfigError
from ravla.models.backbones.pi0.prefix import embed_images, run_language_layers
from ravla.models.backbones.pi0.release import PALIGEMMA, PI0, Release
from ravla.models.backbones.pretrained import quietly


class PaliGemma(Backbone):
    """`layer` counts language layers; 0 gives the embeddings that go into them."""

    def __init__(self, config: BackboneConfig, device: torch.device) -> None:
        super().__init__(config.resolution, device)
        self.layer = config.layer
        self.release = Release.find(config.source or PALIGEMMA, (PI0,) if config.name == PI0 else ("paligemma", PI0))
        architecture = self.release.architecture()
        sizes = architecture.vlm_config if self.release.kind == PI0 else architecture
        side, layers = sizes.vision_config.image_size, sizes.text_config.num_hidden_layers * (config.name != PI0)
        if config.resolution != side or config.layer > layers:
            raise ConfigError(
                f"Got backbone.resolution={config.resolution} and backbone.layer={config.layer}; as {config.name}, "
                f"{self.release.source} needs a resolution of {side} and a layer of at most {layers}."
            )
        self.revision = self.release.revision()
        if config.revision not in ("", self.revision):
            raise CheckpointError(
                f"The weights in {self.release.source} have the hash {self.revision}; expected {config.revision}, as "
                "in training. Add backbone.source=FOLDER_OR_HUB_ID with the original ones."
            )
        with quietly():
            self.tokenizer, self.vlm = self.release.tokenizer(), self._load()
        self._latest: tuple[Tensor, Tensor] | None = None

    @staticmethod
    def pinned(config: BackboneConfig) -> BackboneConfig:
        return replace(config, source=Release.find(config.source or PALIGEMMA, ("paligemma", PI0)).source)

    def _load(self) -> Any:
        model = self.release.model(self.dtype)
        vlm = model.model.vlm if self.release.kind == PI0 else model
        del vlm.language_model.layers[self.layer :]
        return vlm.to(self.device)

    def words(self, instruction: str) -> Tensor:
        """The prompt's embeddings, (tokens, D). LeRobot cuts a long prompt short; transformers does not."""
        text = instruction.removesuffix("\n") + "\n"
        ids = [self.tokenizer.bos_token_id, *self.tokenizer.encode(text, add_special_tokens=False)]
        limit = self.release.settings.get("tokenizer_max_length")
        return self.vlm.get_input_embeddings()(torch.tensor(ids[:limit], device=self.device))

    def images(self, pixels: Tensor) -> Tensor:
        """`embed_images`. A look needs them twice, for its features and for π0's prefix, so the latest are kept."""
        latest = self._latest
        if latest is None or not torch.equal(latest[0], pixels):
            latest = self._latest = pixels, embed_images(self.vlm, pixels)
        return latest[1]

    def forward(self, pixels: Tensor, instruction: str) -> tuple[Tensor, Tensor]:
        images, words = self.images(pixels), self.words(instruction).expand(len(pixels), -1, -1)
        if self.layer:
            tokens = run_language_layers(self.vlm, images, list(words), use_cache=False)[0].last_hidden_state
            images, words = tokens[:, : -words.shape[1]].unflatten(1, images.shape[1:3]), tokens[:, -words.shape[1] :]
        return images, words.mean(1)


class Pi0Backbone(PaliGemma):
    """Keeps the whole stock model, in the precision that its checkpoint names; or in float32 where bfloat16 is
    emulated, and 20 times slower."""

    @staticmethod
    def pinned(config: BackboneConfig) -> BackboneConfig:
        if not config.source:
            raise CheckpointError("Got no π0 to start from; add backbone.source=FOLDER_OR_HUB_ID.")
        return replace(Release.find(config.source).backbone(), revision=config.revision)

    def _load(self) -> Any:
        self.stock = self.release.model(torch.float32 if self.dtype == torch.float32 else None)
        self.stock.model.dit.embed_tokens = None
        self.dtype = self.stock.to(self.device).dtype
        return self.stock.model.vlm
