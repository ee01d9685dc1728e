"""The first block of π0's sequence, images and words, and its keys and values in every layer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


class Prefix(NamedTuple):
    keys_values: Tensor  # (B, tokens, layers, 2, heads, head size), padded on the right
    present: Tensor  # bool (B, tokens): False for the padding

    @classmethod
    def of(cls, rows: Sequence[Tensor]) -> "Prefix":
        return cls(*_pad(rows))

    def rows(self) -> list[Tensor]:
        """Each sample's keys and values, without padding."""
        return [row[present] for row, present in zip(self.keys_values, self.present, strict=True)]


def embed_images(vlm: Any, pixels: Tensor) -> Tensor:
    """Pixels (B, cameras, 3, R, R) from 0 to 1 as the language layers' input: (B, cameras, patches, D)."""
    return vlm.get_image_features(2 * pixels.flatten(0, 1) - 1).pooler_output.unflatten(0, pixels.shape[:2])


def run_language_layers(vlm: Any, images: Tensor, words: Sequence[Tensor], use_cache: bool) -> tuple[Any, Tensor]:
    """PaliGemma's output for `images` followed by each sample's `words`, all seeing each other; and `present`."""
    tokens, present = _pad([torch.cat([seen.flatten(0, 1), said]) for seen, said in zip(images, words, strict=True)])
    options = {"position_ids": present.cumsum(1) - 1, "token_type_ids": torch.zeros_like(present, dtype=torch.long)}
    return vlm(inputs_embeds=tokens, attention_mask=present, use_cache=use_cache, **options), present


def read_prefix(vlm: Any, images: Tensor, words: Sequence[Tensor]) -> Prefix:
    output, present = run_language_layers(vlm, images, words, use_cache=True)
    stacked = torch.stack([torch.stack([layer.keys, layer.values]) for layer in output.cache.layers])
    return Prefix(stacked.permute(2, 4, 0, 1, 3, 5), present)


def _pad(rows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    padded = pad_sequence(list(rows), batch_first=True)
    lengths = torch.tensor([len(row) for row in rows], device=padded.device)
    return padded, torch.arange(padded.shape[1], device=padded.device) < lengths[:, None]
