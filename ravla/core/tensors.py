"""Files of named tensors, with a header, a format version and a checksum (docs/formats.md)."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from ravla.core.errors import CheckpointError
from ravla.core.files import write_atomically

FORMAT_VERSION = 2


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps({"version": FORMAT_VERSION, **header})
    write_atomically(path, safetensors.torch.save(stored, {"ravla": text, "sha256": digest(stored, text)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, tensors = file.metadata() or {}, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        header = json.loads(metadata["ravla"])
        if header["version"] not in range(1, FORMAT_VERSION + 1):
            raise CheckpointError(
                f"{path} has checkpoint format {header['version']}; this ravla reads up to {FORMAT_VERSION}. "
                "Upgrade ravla."
            )
        if metadata["sha256"] != digest(tensors, metadata["ravla"]):
            raise ValueError("it fails its checksum")
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise CheckpointError(f"{path} is damaged or is not ravla's ({error}). Restore it, or train again.") from error
    return tensors, header | {"sha256": metadata["sha256"]}


def digest(tensors: Mapping[str, Tensor], text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
