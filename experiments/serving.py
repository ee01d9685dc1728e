"""The figures in docs/serving.md. Run it on an idle Linux machine. Only validation tasks are used."""

import argparse
import math
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from hashlib import sha256
from itertools import count, cycle, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from experiments.common import timing
from experiments.common.runner import Option, Result, positive, run
from ravla import Policy
from ravla.buffer.store import Store
from ravla.buffer.tasks import RECHECK_S
from ravla.core.processes import worker_pool
from ravla.evaluation.rollout import run_trial
from ravla.evaluation.scores import tally
from ravla.evaluation.trials import FIRST_SEED
from ravla.models.checkpoint import BUNDLED, WEIGHTS
from ravla.robots.spec import RobotSpec
from ravla.serving import Executor, HaltError, LocalPolicy, Recorder, RemotePolicy, Server
from ravla.serving.control import Clock
from ravla.serving.reply import Actor, Images
from ravla.sim import Simulator, make_simulator

TASKS = ["shelf-place-v3", "sweep-into-v3", "lever-pull-v3", "door-close-v3", "drawer-open-v3"]
SPEC = RobotSpec.load("metaworld")
RATE, DELAY_S, CLIENTS, BLOCK = 50, 0.1, 8, 25
Settings = argparse.Namespace
Seen = tuple[Images, np.ndarray]
work_folder = cache(tempfile.TemporaryDirectory)  # `correction` changes buffers, so none is kept for another run


def observe(simulator: Simulator) -> Seen:
    seen = simulator.observe()
    return seen.images, seen.state


def demonstrate(simulator: Any, seed: int, buffer: Path) -> str | None:
    """Record the scripted expert from one start, and return the episode's id if it succeeds."""
    simulator.reset(seed)
    recorder = Recorder(buffer, simulator.instruction, SPEC)
    for step in range(simulator.max_steps):
        if step % SPEC.stride == 0:  # the recorder keeps no other frame, and rendering is slow
            images = simulator.observe().images
        recorder.add(images, simulator.full_state[:4], action := simulator.expert_action())
        if simulator.step(action)[0]:
            return recorder.save()
    return None


@cache
def buffer_of(task: str, work: Path) -> Path:
    """The task's first three successful demonstrations."""
    if not Store(work / task).exists:
        with closing(make_simulator(f"metaworld/{task}")) as simulator:
            list(islice(filter(None, (demonstrate(simulator, seed, work / task) for seed in count())), 3))
    return work / task


def recorded(buffer: Path) -> list[Seen]:
    """The demonstrations' own observations in order, as a robot that costs no rendering."""
    return [
        (dict(zip(SPEC.cameras, frames, strict=True)), state)
        for episode in Store(buffer).episodes
        for frames, state in zip(episode.frames(), episode.states[:: SPEC.stride], strict=True)
    ]


def server_process(settings: Settings) -> AbstractContextManager[tuple[str, int]]:
    return timing.server_process(buffer_of(settings.tasks[0], settings.work), "--checkpoint", settings.checkpoint)


def timed(act: Callable[..., Any], seen: Iterator[Seen], calls: int) -> list[float]:
    times = []
    for images, state in islice(seen, calls):
        began = time.perf_counter()
        act(images, state)
        times.append(1000 * (time.perf_counter() - began))
    return times


def spread(times: list[float]) -> dict[str, float]:
    median, p99 = np.percentile(times, [50, 99]).round(2).tolist()
    return {"requests": len(times), "median_ms": median, "p99_ms": p99}


def latency(settings: Settings) -> Result:
    """In process and served take turns in blocks, on the same observations, so that drift affects both."""
    buffer = buffer_of(settings.tasks[0], settings.work)
    policy, seen = Policy.load(settings.checkpoint, buffer), recorded(buffer)
    instruction = policy.buffer.episodes[0].instruction
    with server_process(settings) as (url, _), ExitStack() as stack:
        clients = [stack.enter_context(RemotePolicy(url)) for _ in range(CLIENTS)]
        acts = [lambda images, state, p=p: p.act(images, state, instruction) for p in (policy, *clients)]
        streams = [cycle(seen) for _ in acts]
        for act, stream in zip(acts, streams, strict=True):
            timed(act, stream, 3)
        local, served = [], []
        for _ in range(math.ceil(settings.calls / BLOCK)):
            local += timed(acts[0], streams[0], BLOCK)
            served += timed(acts[1], streams[1], BLOCK)
        with futures.ThreadPoolExecutor(CLIENTS) as pool:
            crowd = list(pool.map(timed, acts[1:], streams[1:], [math.ceil(settings.calls / CLIENTS)] * CLIENTS))
    return {
        "in_process": spread(local),
        "one_client": spread(served),
        "eight_clients": spread(np.concatenate(crowd).tolist()),
        "overhead": round(float(np.median(served) / np.median(local)) - 1, 3),
    }


def memory(settings: Settings) -> Result:
    """The server's resident memory after the first hundredth of the requests and after each tenth, each on a new
    connection."""
    seen, resident, sent = cycle(recorded(buffer_of(settings.tasks[0], settings.work))), {}, 0
    with server_process(settings) as (url, pid):
        for total in (settings.requests // 100, *(settings.requests * tenth // 10 for tenth in range(1, 11))):
            with RemotePolicy(url) as client:
                sent += len(timed(client.act, seen, total - sent))
            resident[sent] = round(
                int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024
            )
    return {"resident_mib_after_requests": resident}


def ticks(settings: Settings) -> Result:
    buffer = buffer_of(settings.tasks[0], settings.work)
    seen, local = recorded(buffer), LocalPolicy(Policy.load(settings.checkpoint, buffer))
    local.warm_up()

    def loop(policy: Actor) -> dict[str, int]:
        clocks, stream, sent, halts = [], cycle(seen), 0, 0
        while sent < settings.ticks and halts < 10:
            clocks.append(Clock(RATE))
            with Executor(policy, lambda: next(stream), min_confidence=0) as executor:
                try:
                    while sent < settings.ticks and executor.next_action() is not None:
                        sent += 1
                        clocks[-1].wait()
                except HaltError:
                    halts += 1
        return {"ticks": sent, "missed": sum(clock.missed for clock in clocks), "halts": halts}

    with server_process(settings) as (url, _), RemotePolicy(url) as client:
        return {"rate": RATE, "in_process": loop(local), "served": loop(client)}


def served_trial(client: RemotePolicy, simulator: Simulator, seed: int) -> bool:
    """As openpi's clients run one: nothing tells the server that an episode has begun."""
    simulator.reset(seed)
    actions = (action for _ in count() for action in client.act(*observe(simulator)).actions)
    return any(simulator.step(action)[0] for action in islice(actions, simulator.max_steps))


class SimulatedTime(futures.Executor):
    """A reply is ready after as many ticks as its real duration and `delay_s` fill, however slow rendering is."""

    def __init__(self, delay_s: float) -> None:
        self.delay_s = delay_s

    def submit(self, call: Any, /, *arguments: Any, **_: Any) -> Any:
        began, reply, waited = time.perf_counter(), call(*arguments), count(1)
        needed = (time.perf_counter() - began + self.delay_s) * RATE
        return SimpleNamespace(done=lambda: next(waited) >= needed, result=lambda: reply)


def executor_trial(client: RemotePolicy, simulator: Simulator, seed: int, delay_s: float) -> str:
    simulator.reset(seed)
    executor = Executor(client, lambda: observe(simulator), min_confidence=0, worker=SimulatedTime(delay_s))
    with suppress(HaltError):
        while executor.steps < simulator.max_steps and (action := executor.next_action()) is not None:
            if simulator.step(action)[0]:
                return "success"
        return "failure"
    return "halt"


@contextmanager
def stage(task: str, settings: Settings) -> Iterator[tuple[Policy, RemotePolicy, Simulator]]:
    policy = Policy.load(settings.checkpoint, buffer_of(task, settings.work))
    with (
        Server(policy, port=0, silence_s=math.inf) as server,
        RemotePolicy(server.url) as client,
        closing(make_simulator(f"metaworld/{task}")) as simulator,
    ):
        yield policy, client, simulator


def compare_success(task: str, settings: Settings) -> dict[str, list[Any]]:
    with stage(task, settings) as (policy, client, simulator):
        return {
            "in_process": [run_trial(policy, simulator, seed).success for seed in settings.seeds],
            "served": [served_trial(client, simulator, seed) for seed in settings.seeds],
        }


def compare_delays(task: str, settings: Settings) -> dict[str, list[Any]]:
    with stage(task, settings) as (_, client, simulator):
        return {
            f"{1000 * delay_s:.0f}_ms": [executor_trial(client, simulator, seed, delay_s) for seed in settings.seeds]
            for delay_s in (0, DELAY_S)
        }


def joined(parts: list[dict[str, list[Any]]]) -> dict[str, list[Any]]:
    return {name: [outcome for part in parts for outcome in part[name]] for name in parts[0]}


def success(settings: Settings) -> Result:
    with worker_pool(len(settings.tasks)) as pool:
        outcomes = joined(list(pool.map(compare_success, settings.tasks, [settings] * len(settings.tasks))))
    differing = sum(a != b for a, b in zip(*outcomes.values(), strict=True))
    return {name: tally(trials) for name, trials in outcomes.items()} | {"trials_that_differ": differing}


def delay(settings: Settings) -> Result:
    """One task at a time, so that a reply takes as long as it would in use."""
    return {
        name: tally([trial == "success" for trial in trials]) | {"halts": trials.count("halt")}
        for name, trials in joined([compare_delays(task, settings) for task in settings.tasks]).items()
    }


def correction(settings: Settings) -> Result:
    """The first failing starts, each tried again on the same connection after one demonstration from that start."""
    cases = []
    for task in settings.tasks:
        with stage(task, settings) as (_, client, simulator):
            buffer = buffer_of(task, settings.work)
            for seed in settings.seeds:
                if not served_trial(client, simulator, seed) and (added := demonstrate(simulator, seed, buffer)):
                    time.sleep(RECHECK_S)
                    cases.append({"task": task, "seed": seed, "corrected": served_trial(client, simulator, seed)})
                    Store(buffer).remove([added])
                    time.sleep(RECHECK_S)
                if len(cases) == settings.corrections:
                    return {"cases": cases}
    return {"cases": cases}


def measure(part: Callable[[Settings], Result], settings: Settings) -> Result:
    settings.work, settings.seeds = Path(work_folder().name), list(range(FIRST_SEED, FIRST_SEED + settings.trials))
    began = time.monotonic()
    result = part(settings) | {"took_s": round(time.monotonic() - began)}
    checksum = sha256((settings.checkpoint / WEIGHTS).read_bytes()).hexdigest()[:12]
    return result | {"weights": checksum, "tasks": settings.tasks, "seeds": settings.seeds}


ROWS = {part.__name__: partial(measure, part) for part in (latency, ticks, success, delay, correction, memory)}

if __name__ == "__main__":
    run(
        ROWS,
        checkpoint=Option("in place of the bundled one", Path, BUNDLED),
        tasks=Option("of Meta-World; the first is the one that is timed", default=TASKS, nargs="+"),
        calls=Option("of each kind, in latency", positive, 200),
        requests=Option("in memory", positive, 10_000),
        ticks=Option("of each kind, in ticks", positive, 500),
        trials=Option("for each task", positive, 4),
        corrections=Option("the most that are tried", positive, 3),
    )
