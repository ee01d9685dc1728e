"""SmolVLM2-256M: a true VLM, whose language layers read the instruction and the images together."""

import torch
from torch import Tensor

from ravla.backbones import Backbone
from ravla.config import BackboneConfig
from ravla.core.errors import ConfigError
from ravla.models.backbones.pretrained import Pretrained

PIXELS_A_TOKEN = 64  # patches of 16 pixels, merged 4 x 4
LAYERS = 30
SOURCE = Pretrained("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "9cda5c165b28c68a52e9bb542d2b89f0f6963709")


class SmolVLM(Backbone):
    """`layer` counts language layers; 0 gives the embeddings that go into them."""

    def __init__(self, config: BackboneConfig, device: torch.device) -> None:
        from transformers import AutoTokenizer

        super().__init__(config.resolution, device)
        if config.resolution % PIXELS_A_TOKEN or config.layer > LAYERS:
            raise ConfigError(
                f"Got backbone.resolution={config.resolution} and backbone.layer={config.layer}; smolvlm2 needs "
                f"a multiple of {PIXELS_A_TOKEN} and a layer from 0 to {LAYERS}."
            )
        source = SOURCE.at(config.revision)
        self.model, self.revision = source.model(device, self.dtype), source.commit()
        self.tokenizer = source.load(AutoTokenizer)
        del self.model.text_model.layers[config.layer :]

    def forward(self, pixels: Tensor, instruction: str) -> tuple[Tensor, Tensor]:
        seen = self.model.vision_model(pixel_values=(2 * pixels.flatten(0, 1) - 1).to(self.dtype)).last_hidden_state
        images = self.model.connector(seen).unflatten(0, pixels.shape[:2])
        ids = self.tokenizer(instruction, return_tensors="pt").input_ids.to(self.device)
        words = self.model.get_input_embeddings()(ids).expand(len(pixels), -1, -1)
        tokens = torch.cat([words, images.flatten(1, 2)], 1)  # attention is causal: the words must come first
        if len(self.model.text_model.layers):
            tokens = self.model.text_model(inputs_embeds=tokens, use_cache=False).last_hidden_state
        return tokens[:, ids.shape[1] :].unflatten(1, images.shape[1:3]), tokens[:, : ids.shape[1]].mean(1)
