"""Training episodes for the Panda: `python experiments/libero_data.py VARIANTS`. After a kill, run it again.

A *variant* is one job in one layout and look, with one way to grasp. It has clean demonstrations, and disturbed
rollouts whose chunks are relabelled by the script. One rollout goes *astray*, to a wrong goal, so that the hand's
position does not give the goal away. With --validation, the variants are of the held-out jobs instead.
"""

import argparse
import json
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np
from libero_script import Operator, Script, Style
from libero_tasks import BOWL, BY_THE_RIM, NEAR, VALIDATION, Job, PickAndPlace, kind, training_jobs, validation_task
from training_data import as_video

from ravla import Episode, RobotSpec
from ravla.buffer.store import Store
from ravla.cli.console import reporting
from ravla.errors import SimulatorError
from ravla.files import write_atomically
from ravla.processes import worker_pool
from ravla.progress import track
from ravla.sim.libero import Take

SPEC = RobotSpec.load("libero")
FIRST_SEED = 100_000  # far from the seeds of the validation tasks' demonstrations and trials
WIDE = (0.03, 0.13)  # how far the object and the destination move in the episodes that are not NEAR their layout
ROLLOUTS = [(NEAR, False), (WIDE, False), (WIDE, True)]  # and whether each goes astray
SWITCH = 0.15  # the share of demonstrations that take a rim from its other side, as people do
LONGEST, STUCK = 180, 36  # steps of a demonstration, and steps in one spot
LAYOUTS, TRIES = 40, 4  # tried for a variant, and for each of its episodes
# Goal's ten tasks share one scene. It has the most kinds of places, and comes round most often.
_OTHERS = [f"libero_10/{number}" for number in (3, 4, 6, 0, 3, 4, 6, 5, 3, 4, 6, 7, 3, 9, 2)]
_OTHERS += [f"libero_object/{number}" for number in range(10)]
ROUND = [scene for i in range(25) for scene in (_OTHERS[7 * i % 25], "libero_goal/1")[: 1 + (i % 5 < 4)]]


def demonstration(task: PickAndPlace, style: Style, seed: int) -> Episode | None:
    """The episode from `seed`, if the job is done and nothing else is upset."""
    rng = np.random.default_rng([seed, 1])
    task.reset(seed)
    others = {name: task.scene.position(name) for name in task.scene.loose if name != task.job.thing}
    episode = _run(task, Operator(Script(task, style.again(rng, SWITCH)), rng), LONGEST, relabel=False)
    upset = any(np.linalg.norm(task.scene.position(name) - before) > 0.02 for name, before in others.items())
    return replace(episode, source=f"seed {seed}") if episode and task.succeeded() and not upset else None


def rollout(task: PickAndPlace, style: Style, seed: int, steps: int, astray: bool) -> Episode | None:
    rng = np.random.default_rng([seed, 2])
    task.reset(seed)
    episode = _run(task, Operator(Script(task, style.again(rng)), rng, True, astray), steps, relabel=True)
    return replace(episode, source=f"seed {seed}", retrievable=False) if episode else None


def _run(task: PickAndPlace, operator: Operator, steps: int, relabel: bool) -> Episode | None:
    """It ends a moment after the operator has finished, or once the object has tipped or fallen, or the arm is stuck.

    None if it is too short to learn from, or if the black bowl touched the plate.
    """
    take, lingering, lowest = Take(task), int(operator.rng.integers(3, 8)), min(task.object[2], task.goal[2])
    labels: dict[str, list[np.ndarray]] = {"object": [], "goal": [], **({"chunk": []} if relabel else {})}
    plates = [name for name in task.scene.loose if kind(name) == "plate" and kind(task.job.thing) == BOWL]
    path: deque[np.ndarray] = deque(maxlen=STUCK)
    for step in range(steps):
        if step % SPEC.stride == 0:
            labels["object"].append(task.object)
            labels["goal"].append(task.goal)
            if relabel:
                labels["chunk"].append(operator.script.chunk(SPEC.window))
        take.step(operator.action())
        lingering -= operator.finished and (relabel or task.succeeded())
        if any(task.rests_on(task.job.thing, plate) for plate in plates):
            return None
        path.append(task.state[:3])
        stuck = len(path) == STUCK and np.ptp(path, axis=0).max() < 0.02
        if not lingering or stuck or (task.tipped and not task.succeeded()) or task.object[2] < lowest - 0.25:
            break
    if len(take.actions) < SPEC.window:
        return None
    return replace(take.episode(""), labels={name: np.stack(rows) for name, rows in labels.items()})


def choose_job(jobs: list[Job], rng: np.random.Generator) -> Job:
    """An object, more often one with a rim; then a kind of destination; and mostly from the table."""
    things = sorted({job.thing for job in jobs})
    thing = rng.choice([*things, *(name for name in things if kind(name) in BY_THE_RIM)])
    jobs = [job for job in jobs if job.thing == thing]
    for narrow, chance in ((lambda job: not job.destination.side, 0.75), (lambda job: not job.source, 0.6)):
        wanted = rng.random() < chance
        jobs = [job for job in jobs if narrow(job) == wanted] or jobs
    return jobs[rng.integers(len(jobs))]


def variant_episodes(number: int, validation: bool, tally: Counter) -> Iterator[Episode]:
    """`tally` counts the layouts tried, and the later demonstrations tried and kept."""
    rng, seeds = np.random.default_rng([number, validation]), count(FIRST_SEED + 1000 * number)
    scene, held_out = list(VALIDATION.values())[number % len(VALIDATION)]
    with closing(PickAndPlace(scene if validation else ROUND[number % len(ROUND)])) as task:
        fixtures = [name for name in task.scene.bodies if name not in task.scene.loose]
        jobs = [held_out] if validation else training_jobs(task.scene.loose, fixtures)
        if rng.random() < 0.6:
            task.recolour(rng)
        shown: list[Episode | None] = []
        for layout in range(LAYOUTS):  # the first demonstration shows whether the layout suits the grasp
            job = choose_job(jobs, rng) if layout % 5 == 0 else task.job
            task.arrange(job, rng)
            task.span, style = NEAR, Style.draw(rng)
            with suppress(SimulatorError):  # no room
                shown = [demonstration(task, style, next(seeds))]
                tally["first tried"] += 1
            if any(shown):
                break
        else:
            return
        tally["first kept"] += 1
        task.span = WIDE
        for seed in islice(seeds, TRIES):
            with suppress(SimulatorError):
                shown.append(demonstration(task, style, seed))
                tally["later tried"] += 1
                if shown[-1]:
                    tally["later kept"] += 1
                    break
        episodes = [_compressed(episode, rng) for episode in shown if episode]
        steps = int(1.4 * max(map(len, episodes)))
        for task.span, astray in ROLLOUTS:
            for seed in islice(seeds, TRIES):
                with suppress(SimulatorError):
                    if episode := rollout(task, style, seed, steps, astray):
                        episodes.append(episode)
                        break
        variant = f"libero {'validation ' * validation}{number}"
        for episode in episodes:
            yield replace(episode, source=f"{task.task.name} {episode.source}", variant=variant)


def _compressed(episode: Episode, rng: np.random.Generator) -> Episode:
    """Half of the demonstrations look as if they came through a video file. A buffer reads one frame a segment."""
    quality, starts = 0 if rng.random() < 0.5 else int(rng.integers(75, 96)), range(0, len(episode), SPEC.stride)
    frames = {camera: [as_video(episode.images[camera][t], quality) for t in starts] for camera in SPEC.cameras}
    images = {camera: [shown[t // SPEC.stride] for t in range(len(episode))] for camera, shown in frames.items()}
    return replace(episode, images=images)


def add_variant(buffer: Path, number: int, validation: bool = False) -> Counter:
    """Variant `number` is always the same, so adding it again changes nothing. Returns its counts and its cost."""
    finished = buffer.with_name(f"{buffer.name}-done") / f"{'validation-' * validation}{number}.json"
    if not (finished.exists() and buffer.exists()):
        store, tally, started = Store(buffer), Counter(), time.process_time()
        for episode in variant_episodes(number, validation, tally):
            store.add(episode)
            tally.update(episodes=1, segments=len(episode.labels["goal"]))
        write_atomically(finished, json.dumps({**tally, "cpu_s": round(time.process_time() - started, 1)}).encode())
    return Counter(json.loads(finished.read_bytes()))


def generate(buffer: Path, variants: int, validation: bool = False) -> Counter:
    with worker_pool(variants) as pool:
        futures = [pool.submit(add_variant, buffer, number, validation) for number in range(variants)]
        return sum((future.result() for future in track(futures, "Generating variants", variants)), Counter())


def validation_demonstrations(name: str, wanted: int = 3) -> Iterator[Episode]:
    """What a validation task is taught with: the first successes from seed 0 on, with no labels."""
    with closing(validation_task(name)) as task:
        for attempt in range(LAYOUTS):  # until a grasp is found that suits the scene
            style = Style.draw(np.random.default_rng(attempt))
            found = (demonstration(task, style, seed) for seed in range(wanted + TRIES))
            if len(episodes := list(islice(filter(None, found), wanted))) == wanted:
                yield from (replace(episode, labels={}) for episode in episodes)
                return
    raise SimulatorError(f"The script found no way to do {name}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", type=int)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument(
        "-o", "--output", type=Path, help="by default buffers/libero-train or buffers/libero-validation"
    )
    asked = parser.parse_args()
    output = asked.output or Path("buffers/libero-validation" if asked.validation else "buffers/libero-train")
    with reporting():
        print(json.dumps(generate(output, asked.variants, asked.validation)))
