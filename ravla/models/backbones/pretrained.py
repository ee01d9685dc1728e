"""Pretrained models from the Hugging Face hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ravla.core.errors import CheckpointError


@contextmanager
def quietly() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


class Pretrained(NamedTuple):
    """A model on the Hugging Face hub."""

    name: str
    revision: str

    def at(self, revision: str) -> "Pretrained":
        return Pretrained(self.name, revision or self.revision)

    def load(self, kind: Any, **options: Any) -> Any:
        """`kind.from_pretrained`, from the local cache if it is there, so that no network is needed twice."""
        try:
            return kind.from_pretrained(self.name, revision=self.revision, local_files_only=True, **options)
        except (OSError, ValueError):
            pass
        try:
            return kind.from_pretrained(self.name, revision=self.revision, **options)
        except (OSError, ValueError) as error:
            raise CheckpointError(
                f"Cannot load {self.name} at {self.revision}: {error} It is downloaded once from huggingface.co."
            ) from error

    def model(self, device: torch.device, dtype: torch.dtype) -> Any:
        from transformers import AutoModel

        with quietly():  # the report would list the unused classifier; what matters is checked here
            model, report = self.load(AutoModel, dtype=dtype, output_loading_info=True)
        if report["missing_keys"]:
            raise CheckpointError(f"{self.name} lacks the weights {sorted(report['missing_keys'])}; download it again.")
        return model.to(device).eval().requires_grad_(False)

    def commit(self) -> str:
        """The commit that the revision of a downloaded model stands for."""
        from huggingface_hub import try_to_load_from_cache

        return Path(str(try_to_load_from_cache(self.name, "config.json", revision=self.revision))).parent.name
