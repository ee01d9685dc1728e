"""Backbones for CPUs: the first layers of an image encoder, beside a sentence encoder."""

from abc import abstractmethod

import torch
from torch import Tensor

from ravla.backbones.base import Backbone, Pretrained
from ravla.backbones.text import embed_text
from ravla.config import BackboneConfig
from ravla.errors import ConfigError


class ImageAndText(Backbone):
    source: Pretrained
    patch: int
    layers: int

    def __init__(self, config: BackboneConfig, device: torch.device) -> None:
        super().__init__(config.resolution, device)
        if config.resolution % self.patch or not 1 <= config.layer <= self.layers:
            raise ConfigError(
                f"Got backbone.resolution={config.resolution} and backbone.layer={config.layer}; {config.name} needs "
                f"a multiple of {self.patch} and a layer from 1 to {self.layers}."
            )
        source = self.source.at(config.revision)
        self.model, self.revision = source.model(device, self.dtype), source.commit()
        self.mean = torch.tensor([0.485, 0.456, 0.406], device=device).view(3, 1, 1)  # ImageNet's
        self.std = torch.tensor([0.229, 0.224, 0.225], device=device).view(3, 1, 1)

    @abstractmethod
    def patches(self, pixels: Tensor) -> Tensor: ...

    def forward(self, pixels: Tensor, instruction: str) -> tuple[Tensor, Tensor]:
        patches = self.patches(((pixels.flatten(0, 1) - self.mean) / self.std).to(self.dtype))
        return patches.unflatten(0, pixels.shape[:2]), embed_text(instruction).to(self.device).expand(len(pixels), -1)


class Dinov2(ImageAndText):
    source = Pretrained("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056")
    patch, layers = 14, 12

    def __init__(self, config: BackboneConfig, device: torch.device) -> None:
        super().__init__(config, device)
        del self.model.encoder.layer[config.layer :]
        # transformers would resize the position table again for every image.
        embeddings, side = self.model.embeddings, config.resolution
        tokens = torch.empty(1, 1 + (side // self.patch) ** 2, self.model.config.hidden_size)
        self.places = embeddings.interpolate_pos_encoding(tokens, side, side)

    def patches(self, pixels: Tensor) -> Tensor:
        embeddings = self.model.embeddings
        tokens = torch.cat([embeddings.cls_token.expand(len(pixels), -1, -1), embeddings.patch_embeddings(pixels)], 1)
        return self.model.encoder(tokens + self.places).last_hidden_state[:, 1:]


class ResNet(ImageAndText):
    source = Pretrained("microsoft/resnet-18", "65a5785d9156231087c481e0c7dd33a5ff6f7e3e")
    patch, layers = 32, 4

    def __init__(self, config: BackboneConfig, device: torch.device) -> None:
        super().__init__(config, device)
        del self.model.encoder.stages[config.layer :]
        self.model.to(memory_format=torch.channels_last)

    def patches(self, pixels: Tensor) -> Tensor:
        return self.model(pixels).last_hidden_state.flatten(2).mT
