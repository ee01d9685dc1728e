"""Sentence embeddings, for the light backbones and for matching a reworded instruction to a task."""

from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor

from ravla.core.threads import one_thread
from ravla.models.backbones.pretrained import Pretrained

MINILM = Pretrained("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41")


@cache
def load_text_model() -> tuple[Any, Any]:
    from transformers import AutoTokenizer

    return MINILM.load(AutoTokenizer), MINILM.model(torch.device("cpu"), torch.float32)


@lru_cache(maxsize=4096)
def embed_text(text: str) -> Tensor:
    """A unit vector of 384 values."""
    tokenizer, model = load_text_model()
    with one_thread(), torch.autocast("cpu", enabled=False):
        tokens = model(**tokenizer(text, return_tensors="pt", truncation=True)).last_hidden_state[0]
    return torch.nn.functional.normalize(tokens.mean(0), dim=0)
