"""The whole path in one call: record three demonstrations, teach them, run trials and film them."""

import time
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ravla.core.errors import ConfigError
from ravla.core.files import write_atomically
from ravla.core.processes import worker_pool
from ravla.core.progress import track
from ravla.data import write_lerobot
from ravla.evaluation.film import Film
from ravla.evaluation.rollout import run_trial
from ravla.evaluation.scores import tally
from ravla.evaluation.trials import FIRST_SEED, Setup, default_workers, run_trials
from ravla.policy.policy import Policy
from ravla.sim import demonstrations, make_simulator

DEMONSTRATIONS = 3
FILMED = 3  # the first trials, whether they succeed or not
METHODS = ("ravla", "replay", "vanilla")
MARK = "demo.txt"  # names the environment, so that a second run knows the folder for its own


@dataclass(frozen=True)
class Demo:
    tallies: dict[str, dict[str, Any]]  # by method
    teaching_s: float
    video: Path


def run_demo(env: str, folder: Path, trials: int, device: str | None = None, workers: int | None = None) -> Demo:
    """Everything goes into `folder`, which must be new, empty, or from the same demo."""
    recording, buffer, video = folder / "demonstrations", folder / "buffer", folder / "demo.mp4"
    seeds = range(FIRST_SEED, FIRST_SEED + trials)
    with closing(make_simulator(env)) as simulator:
        _claim(folder, env)
        if not recording.exists():
            write_lerobot(
                track(islice(demonstrations(simulator), DEMONSTRATIONS), "Recording", DEMONSTRATIONS), recording
            )
        policy, started = Policy.load(buffer=buffer, device=device), time.perf_counter()
        policy.teach(recording)
        teaching_s = time.perf_counter() - started

        film = Film(policy.buffer)
        for seed in track(seeds[:FILMED], "Filming", len(seeds[:FILMED])):
            film.end_trial(run_trial(policy, simulator, seed, film.watch).success)
        film.save(video)
    methods = METHODS if policy.method == "ravla" else (policy.method, "replay")
    with worker_pool(min(workers or default_workers(policy), trials)) as pool:
        results = {m: run_trials(Setup(env, str(buffer), method=m, device=device), seeds, pool) for m in methods}
    return Demo({method: tally([t.success for t in done]) for method, done in results.items()}, teaching_s, video)


def _claim(folder: Path, env: str) -> None:
    ours = (folder / MARK).is_file() and (folder / MARK).read_bytes() == env.encode()
    if not ours and (folder.is_file() or any(folder.glob("*"))):
        raise ConfigError(f"{folder} holds something other than a demo of {env}. Give a new folder with -o.")
    write_atomically(folder / MARK, env.encode())
