"""Backbones for CPUs: the first layers of an image encoder, beside a sentence encoder."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from ravla.backbones import Backbone, Features, quantise
from ravla.config import BackboneConfig
from ravla.core.errors import ConfigError
from ravla.core.threads import one_thread, spread
from ravla.models.backbones.pretrained import Pretrained
from ravla.models.backbones.text import embed_text
from ravla.models.compiled import Compiled


class ImageAndText(Backbone):
    """Each image is encoded alone, so on a CPU each thread takes whole images."""

    cpu_batch = 16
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
        self._look = Compiled(lambda images: [self._codes(images)], device)

    @abstractmethod
    def patches(self, pixels: Tensor) -> Tensor: ...

    def _read(self, pixels: Tensor) -> Tensor:
        return self.patches(((pixels - self.mean) / self.std).to(self.dtype))

    def _codes(self, images: Tensor) -> Tensor:
        return quantise(self._read(self._scaled(images.to(self.device))))

    def forward(self, pixels: Tensor, instruction: str) -> tuple[Tensor, Tensor]:
        patches = self._read(pixels.flatten(0, 1)).unflatten(0, pixels.shape[:2])
        return patches, embed_text(instruction).to(self.device).expand(len(pixels), -1)

    def encode(self, frames: np.ndarray, instruction: str) -> Features:
        with one_thread():
            images = torch.from_numpy(np.require(frames, requirements=["C", "W"])).flatten(0, 1)
            if self.device.type == "cpu":
                codes = torch.cat(spread(self._codes, images.split(1)))
            else:  # a graph for each size of batch would hold much memory, and gain little
                codes = self._look(images)[0] if len(frames) == 1 else self._codes(images)
            text = quantise(embed_text(instruction)).to(self.device).repeat(len(frames), 1)
            return Features(codes.unflatten(0, frames.shape[:2]), text)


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
        for layer in [layer for layer in self.model.modules() if hasattr(layer, "normalization")]:
            folded = nn.utils.fuse_conv_bn_eval(layer.convolution.float(), layer.normalization.float())
            folded.to(self.dtype, memory_format=torch.channels_last)
            layer.convolution, layer.normalization = folded, nn.Identity()
        for layer in self.model.modules():
            if isinstance(layer, nn.ReLU):
                layer.inplace = True

    def patches(self, pixels: Tensor) -> Tensor:
        return self.model.encoder(self.model.embedder(pixels)).last_hidden_state.flatten(2).mT
