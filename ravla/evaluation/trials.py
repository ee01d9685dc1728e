"""Many trials on all cores. Each worker has one thread, so a seed's result does not depend on the core count."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path

from ravla.buffer.store import Store
from ravla.core.errors import ConfigError
from ravla.core.files import write_atomically
from ravla.core.processes import cores
from ravla.core.progress import track
from ravla.evaluation.film import Film
from ravla.evaluation.fingerprints import digest, own_environment, software
from ravla.evaluation.rollout import Trial, run_trial
from ravla.policy.policy import Policy
from ravla.sim import Simulator, make_simulator, suite_tasks

FIRST_SEED = 1000
_kept: dict[str, Simulator] = {}  # a worker's latest simulator, if that is reusable


@dataclass(frozen=True)
class Setup:
    """What is evaluated, by name, so that a worker can load it."""

    env: str
    buffer: str
    checkpoint: str | None = None
    method: str | None = None
    overrides: tuple[str, ...] = ()
    device: str | None = None

    def policy(self) -> Policy:
        Store(self.buffer, create=False)  # a mistyped path is not a new buffer
        return Policy.load(self.checkpoint, self.buffer, self.device, self.method, overrides=self.overrides)

    def fingerprint(self, policy: Policy) -> str:
        """Changes with the code, the environment, the weights, the demonstrations and the settings; not with paths."""
        store, device = policy.buffer.store, policy.checkpoint.device.type
        parts = [policy.fingerprint, policy.method, self.overrides, device, store.spec.to_dict(), store.ids()]
        return digest([*parts, store.aliases(), software(), self.env, own_environment(self.env)])


def default_workers(policy: Policy) -> int:
    """One for each core. But each loads its own models, so one for a GPU, or for a backbone of 7 to 14 GB."""
    return cores() if policy.checkpoint.device.type == "cpu" and not policy.checkpoint.config.backbone.source else 1


def run_suite(
    setup: Setup, seeds: Sequence[int], pool: Executor, folder: Path | None = None, videos: bool = False
) -> dict[str, list[Trial]]:
    """`run_trials` by environment: each task of the suite that `setup` names, or its one environment."""
    if tasks := suite_tasks(setup.env):
        buffer = setup.policy().buffer
        for instruction in tasks.values():
            buffer.task(instruction)  # a task that was not taught fails now, and not hours into the run
    return {env: run_trials(replace(setup, env=env), seeds, pool, folder, videos) for env in tasks or [setup.env]}


def run_trials(
    setup: Setup, seeds: Sequence[int], pool: Executor, folder: Path | None = None, videos: bool = False
) -> list[Trial]:
    """With a `folder`, each result is saved there and reused; with `videos`, so is a video of each failure."""
    policy = setup.policy()
    for episode in track(episodes := policy.buffer.episodes, "Building caches", len(episodes) * (len(episodes) > 20)):
        policy.buffer.caches.keys(episode)  # once, and not in every worker
    identity = setup.fingerprint(policy) if folder else digest([policy.fingerprint, policy.buffer.store.ids()])
    place = folder / f"{policy.method}-{identity}" if folder else None
    futures = [pool.submit(_trial, setup, identity, seed, place, videos) for seed in seeds]
    return [
        future.result() for future in track(futures, f"Running trials of {policy.method} on {setup.env}", len(futures))
    ]


@lru_cache(maxsize=1)
def _policy(setup: Setup, identity: str) -> Policy:
    return setup.policy()


@contextmanager
def _simulator(env: str) -> Iterator[Simulator]:
    if env not in _kept:
        while _kept:
            _kept.popitem()[1].close()
        if not (simulator := make_simulator(env)).reusable:
            with closing(simulator):
                yield simulator
            return
        _kept[env] = simulator
    yield _kept[env]


def _trial(setup: Setup, identity: str, seed: int, folder: Path | None, videos: bool) -> Trial:
    if folder and (folder / f"{seed}.json").is_file():
        try:
            trial = Trial(**json.loads((folder / f"{seed}.json").read_bytes()))
        except (ValueError, TypeError) as error:
            raise ConfigError(f"{folder}/{seed}.json is not a trial's result ({error}). Delete it.") from error
        if trial.success or not videos or (folder / f"{seed}.mp4").is_file():
            return trial
    policy = _policy(setup, identity)
    film = Film(policy.buffer) if videos else None
    with _simulator(setup.env) as simulator:
        trial = run_trial(policy, simulator, seed, film.watch if film else None)
    if folder:
        write_atomically(folder / f"{seed}.json", json.dumps(asdict(trial)).encode())
        if film and not trial.success:
            film.end_trial(False)
            film.save(folder / f"{seed}.mp4")
    return trial
