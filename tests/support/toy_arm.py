"""A toy robot's demonstrations, and models for it that need no download and no training."""

from pathlib import Path

import numpy as np
import torch

from ravla import Episode
from ravla.buffer.store import Store
from ravla.config import BackboneConfig, Config
from ravla.models.checkpoint import Checkpoint
from ravla.models.model import Model
from ravla.policy.buffer import Buffer
from ravla.robots.statistics import Statistics

ROOT = Path(__file__).resolve().parents[2]
BACKBONE = "examples.patch_backbone:make"
TRUSTED = f"backbone.name={BACKBONE}"
TINY = ("--checkpoint", "none", TRUSTED)
TASKS = ("open the door", "close the door")


def demonstration(seed: int, steps: int = 12, **changes) -> Episode:
    """Absolute targets lead the state by a step. Each frame is a different pattern of 8 x 8 blocks."""
    rng = np.random.default_rng(seed)
    path = rng.uniform(-0.2, 0.2, 3) + np.sin(np.linspace(0, 3, steps + 1)[:, None] * (0.5, 1, 1.5))
    frames = rng.integers(256, size=(steps, 4, 4, 3), dtype=np.uint8).repeat(8, 1).repeat(8, 2)
    fields = {"images": {"top": frames}, "states": path[:-1], "actions": path[1:], "instruction": TASKS[seed % 2]}
    return Episode(**{**fields, "fps": 20, "robot": "toy", **changes})


def bare() -> Checkpoint:
    return Checkpoint(Config(backbone=BackboneConfig(BACKBONE)))


def open_buffer(path: Path | None) -> Buffer:
    return Buffer(Store(path), bare())


def save_checkpoint(folder: Path, buffer: Buffer, seed: int = 0) -> Path:
    """Random weights with the statistics of the buffer's episodes."""
    torch.manual_seed(seed)
    config, stats = Config(backbone=buffer.caches.encoder.resolved), Statistics.fit(buffer.episodes, buffer.spec)
    Checkpoint(config, [Model(config, buffer.spec, buffer.caches.shape, stats)]).save(folder)
    return folder


def look(episode: Episode, step: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    return {camera: frames[step] for camera, frames in episode.images.items()}, episode.states[step]


def contents(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip_byte(path: Path, share: float = 0.5) -> None:
    content = bytearray(path.read_bytes())
    content[int(share * len(content))] ^= 0x10
    path.write_bytes(content)
