"""What the timings share: inputs, a stopwatch for contestants that take turns, and a server."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from experiments.common.runner import RAVLA, Result
from experiments.common.trials import BUFFERS, recorded
from ravla import Episode, Policy
from ravla.backbones import Shape
from ravla.buffer.store import Store
from ravla.config import Config
from ravla.core.progress import shown
from ravla.data import ReadOptions, open_dataset
from ravla.models.checkpoint import Checkpoint
from ravla.models.model import Model

TASK, SHOWN = "sweep-into-v3", 9  # the last demonstration is never taught: it is what the robot sees
CPU = torch.device("cpu")
Seen = tuple[dict[str, np.ndarray], np.ndarray]


def recording() -> Path:
    return recorded(TASK, count=SHOWN)


def episodes() -> list[Episode]:
    return list(open_dataset(recording(), ReadOptions()))


def first(count: int) -> str:
    """A buffer of the recording's first episodes."""
    if len((store := Store(BUFFERS / f"speed-{count}")).ids()) < count:
        for episode in episodes()[:count]:
            store.add(episode)
    return str(store.path)


def varied(policy: Policy, method: str | None = None, **settings: Any) -> Policy:
    """The same networks and demonstrations, with other `policy.*` settings."""
    return Policy(policy.buffer.store, policy.checkpoint, method, replace(policy.settings, **settings))


def untrained(config: Config, shape: Shape, device: torch.device = CPU) -> Checkpoint:
    """For Meta-World's robot. Random weights take the same time as trained ones."""
    bundled = Checkpoint.load().models["metaworld"]
    model = Model(config, bundled.spec, shape, bundled.stats).eval().requires_grad_(False)
    return Checkpoint(config, [model]).to(device)


def live() -> tuple[list[Seen], str]:
    """What the robot sees at each look of the last episode, and its instruction."""
    episode = episodes()[-1]
    steps, images = range(0, len(episode), 4), episode.images.items()
    return [({name: frames[t] for name, frames in images}, episode.states[t]) for t in steps], episode.instruction


def acting(policy: Any, seen: list[Seen], instruction: str) -> Callable[[], Any]:
    """Each call is the next look of one episode, which is repeated for ever."""
    stream, actor = cycle(seen), policy.session() if isinstance(policy, Policy) else policy
    return lambda: actor.act(*next(stream), instruction)


def encoding(backbone: Any, seen: list[Seen], instruction: str) -> Callable[[], Any]:
    stream = cycle([np.stack(list(images.values()))[None] for images, _ in seen])
    return lambda: backbone.encode(next(stream), instruction)


@contextmanager
def threads(number: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(number)
    yield
    torch.set_num_threads(before)


def seconds(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - began


@torch.no_grad()
@shown(lambda items, *_: items)  # drawing progress would be timed too
def race(contestants: Mapping[str, Callable[[], Any]], rounds: int, turn_s: float = 0.3) -> Result:
    """After one call to warm up, each runs for `turn_s` in turn, so that a drift of the machine affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for call in contestants.values():
        call()
    for _ in range(rounds):
        for name, call in contestants.items():
            time.sleep(0.02)  # the last one's OpenMP threads stop spinning
            end = time.perf_counter() + turn_s
            while time.perf_counter() < end:
                times[name].append(1000 * seconds(call))
    return {name: summary(values) for name, values in times.items()}


def summary(times_ms: list[float]) -> Result:
    low, median, high, worst = np.percentile(times_ms, [25, 50, 75, 99]).round(2).tolist()
    return {"ms": median, "quartiles": [low, high], "p99": worst, "calls": len(times_ms)}


@contextmanager
def server_process(buffer: str | Path, *options: Any) -> Iterator[tuple[str, int]]:
    """The address and process id of `ravla serve`."""
    command = [*RAVLA, "serve", "--port", "0", "--buffer", buffer, *options]
    environment = {name: value for name, value in os.environ.items() if name != "RAVLA_API_KEY"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process.stdout.readline().split()[-1], process.pid
        finally:
            process.terminate()
