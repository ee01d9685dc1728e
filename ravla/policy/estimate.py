"""The disk space and time that a large job will take, measured on a few of its frames before it starts."""

import logging
import shutil
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from ravla.buffer.frames import compress
from ravla.buffer.shelf import show_bytes
from ravla.core.processes import rank_and_count
from ravla.models.encoder import Encoder

LARGE, SAMPLE = 2000, 4  # segments
log = logging.getLogger(__name__)


def announce(
    segments: int, frames: Iterator[np.ndarray], encoder: Encoder, folder: Path | None, *, stores_frames: bool
) -> None:
    """Log the estimate for `segments` like those in `frames`, each uint8 (cameras, size, size, 3), if they are many."""
    rank, processes = rank_and_count()
    if segments < LARGE or rank:
        return
    encoder.encode(next(frames)[None], "warm up")
    started = time.perf_counter()
    if not (sample := list(islice(frames, SAMPLE))):
        return
    size = sum(len(compress(frame)) for cameras in sample for frame in cameras) if stores_frames else 0
    features = encoder.encode(np.stack(sample), "warm up")
    size += features.patches.nbytes + features.text.nbytes + encoder.keys(features).nbytes
    seconds, size = (time.perf_counter() - started) * segments / len(sample) / processes, size * segments // len(sample)
    log.info("%d segments will take about %s of disk and %s.", segments, show_bytes(size), _duration(seconds))
    if folder and (free := shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free) < size:
        log.warning("Only %s is free. If the disk fills, make room and run the same command again.", show_bytes(free))


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} hours" if seconds > 7200 else f"{max(1, round(seconds / 60))} minute(s)"
