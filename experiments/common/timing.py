"""What the speed benchmarks share: inputs, a stopwatch for contestants that take turns, and the results file."""

import json
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from importlib.metadata import version
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ravla import Episode, Policy
from ravla.buffer.store import Store
from ravla.core.devices import fast_dtype
from ravla.core.processes import cores, keep_freed_memory, quiet_libraries
from ravla.data import ReadOptions, open_dataset, write_lerobot
from ravla.sim import demonstrations, make_simulator

WORK, RESULTS = Path("runs/speed").absolute(), Path(__file__).parent / "results/speed.json"
TASK, SHOWN = "metaworld/sweep-into-v3", 9  # the last demonstration is never taught: it is what the robot sees
RAVLA = [sys.executable, "-m", "ravla"]
Seen = tuple[dict[str, np.ndarray], np.ndarray]


def recording() -> Path:
    if not (folder := WORK / "recording").exists():
        with closing(make_simulator(TASK)) as simulator:
            write_lerobot(islice(demonstrations(simulator), SHOWN), folder)
    return folder


def episodes() -> list[Episode]:
    return list(open_dataset(recording(), ReadOptions()))


def buffer_of(count: int) -> Path:
    if not (store := Store(WORK / f"buffer-{count}")).exists:
        for episode in episodes()[:count]:
            store.add(episode)
    return WORK / f"buffer-{count}"


def observations(episode: Episode, stride: int = 4) -> list[Seen]:
    steps = range(0, len(episode), stride)
    return [({name: frames[step] for name, frames in episode.images.items()}, episode.states[step]) for step in steps]


def acting(policy: Any, seen: list[Seen], instruction: str) -> Callable[[], Any]:
    """Each call is the next look of one episode, which is repeated for ever."""
    stream, actor = cycle(seen), policy.session() if isinstance(policy, Policy) else policy
    return lambda: actor.act(*next(stream), instruction)


def encoding(backbone: Any, seen: list[Seen], instruction: str) -> Callable[[], Any]:
    stream = cycle([np.stack(list(images.values()))[None] for images, _ in seen])
    return lambda: backbone.encode(next(stream), instruction)


def seconds(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - began


@torch.no_grad()
def race(contestants: Mapping[str, Callable[[], Any]], rounds: int, turn_s: float = 0.3) -> dict[str, Any]:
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


def summary(times_ms: list[float]) -> dict[str, Any]:
    low, median, high, worst = np.percentile(times_ms, [25, 50, 75, 99]).round(2).tolist()
    return {"ms": median, "quartiles": [low, high], "p99": worst, "calls": len(times_ms)}


@contextmanager
def server_process(buffer: Path, *options: Any) -> Iterator[tuple[str, int]]:
    """The address and process id of `ravla serve`."""
    command = [*RAVLA, "serve", "--port", "0", "--buffer", buffer, *options]
    environment = {name: value for name, value in os.environ.items() if name != "RAVLA_API_KEY"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process.stdout.readline().split()[-1], process.pid
        finally:
            process.terminate()


def command(*arguments: Any, **options: Any) -> None:
    subprocess.run([*RAVLA, *map(str, arguments)], check=True, capture_output=True, **options)


def run_parts(*parts: Callable[[], dict[str, Any]], results: Path = RESULTS) -> None:
    """Run the parts that the command line names, by default all. Each replaces its own entry in `results`."""
    named = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - set(named):
        sys.exit(f"There is no part {unknown.pop()!r}; expected any of {', '.join(named)}.")
    quiet_libraries()
    keep_freed_memory()
    info = Path("/proc/cpuinfo")
    cpu = re.findall(r"model name\s*: (.*)", info.read_text() if info.exists() else "") or [platform.machine()]
    machine = {"cpu": cpu[0], "cores": cores(), "threads": torch.get_num_threads()}
    machine["bfloat16"] = fast_dtype(torch.device("cpu")) == torch.bfloat16
    machine |= {name: version(name) for name in ("torch", "onnxruntime", "transformers")}
    for name in sys.argv[1:] or named:
        result = named[name]()
        print(name, json.dumps(result), flush=True)
        saved = json.loads(results.read_bytes()) if results.exists() else {}
        results.write_text(json.dumps(saved | {name: result | {"machine": machine}}, indent=1) + "\n")
