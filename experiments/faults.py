"""The tables of docs/safety.md.

Each trial is run in closed loop. Its observations are then given to a new guard again: under each disturbance, which
must pass, and with each fault, which must raise within half a second of motion.
"""

import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from experiments.common.runner import RUNS, Option, run
from experiments.common.trials import buffer_of, teach
from experiments.libero import OWN_TASKS, Row
from ravla import Policy
from ravla.buffer.observation import live_frames
from ravla.buffer.task import Task
from ravla.core.errors import ObservationError
from ravla.core.files import write_atomically
from ravla.core.processes import worker_pool
from ravla.data import ReadOptions, open_dataset
from ravla.evaluation.rollout import run_trial
from ravla.evaluation.scores import tally
from ravla.evaluation.trials import FIRST_SEED
from ravla.policy.guard import Guard
from ravla.sim import demonstrations, make_simulator
from ravla.sim.metaworld import MetaWorld
from ravla.sim.metaworld_tasks import VALIDATION

Look = tuple[np.ndarray, np.ndarray]  # frames (cameras, size, size, 3) and the state
Change = Callable[[list[Look], int, float], Look]  # the looks from its onset, which one, and the seconds since
ARM, WITHIN_S = "examples.planar_arm:make", 0.5
ALTERED = 4  # trials of each task that are also replayed with faults and disturbances
ONSETS = (0.0, 0.3, 0.6)  # as shares of a trial
RECORDINGS = {
    "lerobot_v20_gr1_sim": {},
    "lerobot_v21_g1": {},
    "lerobot_v30_droid": {
        "instruction": "move",
        "state": "observation.state.joint_positions",
        "action": "action.joint_position",
    },
    "pusht.zarr": {"instruction": "push the T", "fps": 10},
    "rlds_bridge": {"instruction": "move", "fps": 5},
}
NOISE = np.random.default_rng(0)


def frames_by(alter: Callable[[np.ndarray], np.ndarray]) -> Change:
    return lambda looks, i, _: (alter(looks[i][0]), looks[i][1])


def lit(gains: Any) -> Change:
    return frames_by(lambda frames: (frames * np.float32(gains)).clip(0, 255).astype(np.uint8))


def hand(colour: tuple[int, int, int], looks: list[Look], i: int, seconds: float) -> Look:
    """A block, a third of the frame wide, crosses every view in 0.8 s of each 1.5 s."""
    frames, size = looks[i][0].copy(), looks[i][0].shape[1]
    left = round((seconds % 1.5 / 0.8 * 4 - 1) * size / 3)
    frames[:, size // 4 :, max(left, 0) : max(left + size // 3, 0)] = colour
    return frames, looks[i][1]


def slow(looks: list[Look], i: int, seconds: float) -> Look:
    """A new frame every quarter of a second."""
    return looks[int(seconds // 0.25 * 0.25 / seconds * i + 1e-6) if i else 0][0], looks[i][1]


DISTURBANCES: dict[str, Change] = {
    "dim light": lit(0.5),
    "bright light": lit(1.25),
    "warm light": lit([1.1, 1, 0.8]),
    "cool light": lit([0.8, 1, 1.1]),
    "a hand": partial(hand, (205, 150, 125)),
    "a blue glove": partial(hand, (70, 110, 200)),
    "a slow camera": slow,
    "a wait": lambda looks, i, _: looks[0 if i < 20 else i - 20],
}


def faults(cameras: int) -> Iterator[tuple[str, Change]]:
    def one(
        camera: int, alter: Callable[[np.ndarray, np.ndarray], np.ndarray], looks: list[Look], i: int, _: float
    ) -> Look:
        frames = looks[i][0].copy()
        frames[camera] = alter(looks[i][0][camera], looks[0][0][camera])
        return frames, looks[i][1]

    alterations = {
        "mirrored": lambda frame, _: frame[:, ::-1],
        "BGR": lambda frame, _: frame[..., ::-1],
        "black": lambda frame, _: 0 * frame,
        "noise": lambda frame, _: NOISE.integers(256, size=frame.shape),
        "frozen": lambda _, first: first,
    }
    for name, alter in alterations.items():
        for camera in range(cameras):
            yield f"{name}, {'wrist' if camera else 'fixed'} camera", partial(one, camera, alter)
    yield "exchanged cameras", frames_by(lambda frames: frames[::-1])
    for name, factor in (("state of zeros", 0), ("state x 57.3", 57.3), ("state / 57.3", 1 / 57.3)):
        yield name, lambda looks, i, _, factor=factor: (looks[i][0], looks[i][1] * factor)


def raises(task: Task, looks: list[Look], change: Change | None, onset: int = 0, within_s: float = 0) -> bool | None:
    """Whether a guard raises from look `onset` on, or `within_s` of motion. None if the looks end before that."""
    guard, spec, moved_s = Guard(), task.spec, 0.0
    period = spec.stride / spec.fps
    moves = np.diff([state for _, state in looks], axis=0) / task.stats.state_scale
    paces = np.linalg.norm(moves[:, spec.arm], axis=1)
    for i in range(max(onset - 3, 0), len(looks)):
        moved_s += period * (i > onset and paces[i - 1] > 0.2 * paces.mean())
        if within_s and moved_s > within_s + 1e-6:
            return False
        frames, state = change(looks[onset:], i - onset, (i - onset) * period) if change and i >= onset else looks[i]
        try:
            guard.check(dict(zip(spec.cameras, frames, strict=True)), state, task, spec.stride)
        except ObservationError:
            return True
    return None if within_s else False


def replayed(task: Task, looks: list[Look]) -> dict[str, Any]:
    onsets = [round(share * len(looks)) for share in ONSETS]
    return {
        "false alarms": {name: [raises(task, looks, change)] for name, change in DISTURBANCES.items()},
        "caught": {
            name: [raises(task, looks, change, onset, WITHIN_S) for onset in onsets]
            for name, change in faults(len(task.spec.cameras))
        },
    }


@cache
def loaded(buffer: str, method: str | None = None) -> Policy:
    logging.getLogger("ravla").setLevel(logging.ERROR)
    return Policy.load(buffer=buffer, method=method)


def trial(env: str, buffer: str, seed: int) -> dict[str, Any]:
    if not (file := RUNS / "faults" / f"{Path(buffer).name}-{seed}.json").is_file():
        policy, looks = loaded(buffer), []
        spec = policy.buffer.spec
        with closing(make_simulator(env)) as simulator:
            result = run_trial(
                policy, simulator, seed, lambda seen, _: looks.append((live_frames(seen.images, spec), seen.state))
            )
        altered = replayed(policy.buffer.task(None), looks[:-1]) if seed < FIRST_SEED + ALTERED else {}
        write_atomically(file, json.dumps({"success": result.success, "failure": result.failure, **altered}).encode())
    return json.loads(file.read_bytes())


def closed_loop(buffers: list[tuple[str, str]], trials: int) -> dict[str, Any]:
    with worker_pool() as pool:
        seeds = range(FIRST_SEED, FIRST_SEED + trials)
        jobs = [pool.submit(trial, env, buffer, seed) for env, buffer in buffers for seed in seeds]
        results = [job.result() for job in jobs]
    summary: dict[str, Any] = {"success": tally([result["success"] for result in results])}
    for outcome in (True, False):
        stops = Counter(result["failure"] for result in results if result["failure"] and result["success"] == outcome)
        summary[f"stops in {'successful' if outcome else 'failed'} trials"] = stops
    for kind in ("false alarms", "caught"):
        rows = [result[kind] for result in results if kind in result]
        summary[kind] = {
            name: tally([found for row in rows for found in row[name] if found is not None]) for name in rows[0]
        }
    return summary


def planar_arm() -> dict[str, Any]:
    """Six sets of three demonstrations, since what the guard expects depends on them."""
    record = lambda seed: islice(demonstrations(make_simulator(ARM), seed), 3)  # noqa: E731
    buffers = [teach(f"planar-arm-{seed}", partial(record, seed)) for seed in range(0, 60, 10)]
    return closed_loop([(ARM, buffer) for buffer in buffers], 30)


def hindered(env: str, buffer: str, method: str, hindrance: str, seed: int) -> str:
    """How an episode ends if the object is taken away at its start, or the arm stops obeying after half a second."""
    policy = loaded(buffer, method)
    session, spec, success = policy.session(), policy.buffer.spec, False
    with closing(make_simulator(env)) as simulator:
        world: Any = simulator
        simulator.reset(seed)
        if isinstance(simulator, MetaWorld):
            world.env.max_path_length = np.inf
        if hindrance == "absent" and isinstance(simulator, MetaWorld):
            world.env._set_obj_xyz(np.array([0.6, 0.9, -2]))
        elif hindrance == "absent":
            world.scene.placement(world.job.thing)[0][:] = 5, 5, 0.1
        simulator.step(np.zeros(spec.action_dim))
        for step in range(0, 4 * simulator.max_steps, spec.stride):
            if not (stopped := hindrance == "blocked" and step > simulator.fps / 2):
                seen = simulator.observe()
            try:
                out = session.act(seen.images, seen.state, seen.instruction)
            except ObservationError:
                return "error"
            if out.done or out.failure:
                return ("done" if out.done else out.failure.partition(":")[0]) + " after success" * success
            for action in () if stopped else out.actions:
                success |= simulator.step(action)[0]
    return "out of time"


def outcomes() -> dict[str, Any]:
    libero = Row(validation=True).buffers()
    tasks = {"metaworld/shelf-place-v3": buffer_of(["shelf-place-v3"])}
    tasks |= {env: libero[env] for env in (f"{OWN_TASKS}:bowl_on_stove", f"{OWN_TASKS}:milk_in_basket")}
    with worker_pool() as pool:
        jobs = {
            f"{hindrance}, {method}, {env.rpartition(':')[2]}": pool.map(
                partial(hindered, env, buffer, method, hindrance), range(1000, 1003)
            )
            for hindrance in ("nothing", "absent", "blocked")
            for method in ("ravla", "track")
            for env, buffer in tasks.items()
        }
        return {name: Counter(endings) for name, endings in jobs.items()}


def recordings(folder: Path) -> dict[str, Any]:
    """The first three episodes are taught, or all but the last, and then every episode is replayed."""
    found = {}
    for name, options in RECORDINGS.items():
        dataset, policy = open_dataset(folder / name, ReadOptions.from_dict(options)), Policy.load(method="track")
        policy.teach([dataset.load(number) for number in range(max(1, min(3, len(dataset) - 1)))])
        task, alarms = policy.buffer.task(None), []
        for episode in dataset:
            steps = range(0, len(episode), task.spec.stride)
            frames = [live_frames({c: episode.images[c][t] for c in task.spec.cameras}, task.spec) for t in steps]
            alarms.append(raises(task, list(zip(frames, episode.states[steps], strict=True)), None))
        found[name] = tally(alarms)
    return found


def cost() -> dict[str, Any]:
    """Milliseconds in the guard for a look with two cameras. Run it alone."""
    policy = loaded(buffer_of(["sweep-into-v3"]))
    task, guard, times = policy.buffer.task(None), Guard(), []
    for episode in task.episodes * 10:
        for frames, state in zip(episode.frames(), episode.states[:: task.spec.stride], strict=True):
            policy.networks.encoder.encode(frames[None], task.instruction)  # leaves the caches as in use
            began = time.perf_counter()
            guard.check(dict(zip(task.spec.cameras, frames, strict=True)), state, task, task.spec.stride)
            times.append(1000 * (time.perf_counter() - began))
    return {
        "ms": np.median(times).round(2),
        "quartiles": np.percentile(times, [25, 75]).round(2).tolist(),
        "looks": len(times),
    }


ROWS = {
    "metaworld": lambda _: closed_loop([(f"metaworld/{task}", buffer_of([task])) for task in VALIDATION], 20),
    "libero": lambda _: closed_loop(list(Row(validation=True).buffers().items()), 4),
    "planar-arm": lambda _: planar_arm(),
    "outcomes": lambda _: outcomes(),
    "cost": lambda _: cost(),
    "recordings": lambda asked: recordings(asked.folder),
}

if __name__ == "__main__":
    run(ROWS, ["recordings"], folder=Option(f"with {', '.join(RECORDINGS)}", Path, Path(), protocol=False))
