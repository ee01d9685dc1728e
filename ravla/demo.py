"""The whole path in one call: record three demonstrations, teach them, run trials and film them."""

import time
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ravla.core.errors import ConfigError
from ravla.core.files import write_atomically
from ravla.core.processes import worker_pool
from ravla.core.progress import track
from ravla.data import write_lerobot
from ravla.evaluation.film import Film
from ravla.evaluation.rollout import Trial, run_trial
from ravla.evaluation.scores import tally
from ravla.evaluation.trials import FIRST_SEED, Setup, default_workers, run_trials
from ravla.models.backbones.table import load_backbone
from ravla.models.checkpoint import Checkpoint
from ravla.policy.methods import allowed_methods
from ravla.policy.policy import Policy
from ravla.sim import demonstrations, make_simulator

DEMONSTRATIONS = 3
TRIALS, BASELINE_TRIALS = 10, 4  # a baseline that fails runs to the step limit, and takes three times as long
FILMED = 3  # the first trials, whether they succeed or not
BASELINES = ("replay", "vanilla")
MARK = "demo.txt"  # names the environment, so that a second run knows the folder for its own


@dataclass(frozen=True)
class Demo:
    tallies: dict[str, dict[str, Any]]  # by method
    teaching_s: float
    video: Path


def run_demo(env: str, folder: Path, trials: int | None, device: str | None = None, workers: int | None = None) -> Demo:
    """Everything goes into `folder`, which must be new, empty, or from the same demo."""
    recording, buffer, video = folder / "demonstrations", folder / "buffer", folder / "demo.mp4"
    seeds = range(FIRST_SEED, FIRST_SEED + (trials or TRIALS))
    policy, setup = Policy.load(buffer=buffer, device=device), Setup(env, str(buffer), device=device)
    workers = min(workers or default_workers(policy), len(seeds))
    with closing(make_simulator(env)) as simulator, worker_pool(workers) as pool:
        _claim(folder, env)
        pool.submit(_warm_up, device)  # fetches the encoders while this process records
        if not recording.exists():
            episodes = islice(demonstrations(simulator), DEMONSTRATIONS)
            write_lerobot(track(episodes, "Recording", DEMONSTRATIONS), recording)
        started = time.perf_counter()
        policy.teach(recording)
        teaching_s = time.perf_counter() - started

        filming = pool.submit(_film, setup, seeds[:FILMED], video)
        results = {policy.method: run_trials(setup, seeds[FILMED:], pool) + filming.result()}
        for method in BASELINES:
            if method in allowed_methods(policy.networks.trainings):
                results[method] = run_trials(replace(setup, method=method), seeds[: trials or BASELINE_TRIALS], pool)
    return Demo({method: tally([t.success for t in done]) for method, done in results.items()}, teaching_s, video)


def _warm_up(device: str | None) -> None:
    checkpoint = Checkpoint.open(None, device)
    load_backbone(checkpoint.config.backbone, checkpoint.device).encode(np.zeros((1, 1, 8, 8, 3), np.uint8), "warm up")


def _film(setup: Setup, seeds: range, video: Path) -> list[Trial]:
    policy = setup.policy()
    film, trials = Film(policy.buffer), []
    with closing(make_simulator(setup.env)) as simulator:
        for seed in seeds:
            trials.append(run_trial(policy, simulator, seed, film.watch))
            film.end_trial(trials[-1].success)
    film.save(video)
    return trials


def _claim(folder: Path, env: str) -> None:
    ours = (folder / MARK).is_file() and (folder / MARK).read_bytes() == env.encode()
    if not ours and (folder.is_file() or any(folder.glob("*"))):
        raise ConfigError(f"{folder} holds something other than a demo of {env}. Give a new folder with -o.")
    write_atomically(folder / MARK, env.encode())
