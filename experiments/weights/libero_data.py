"""Training episodes for the Panda, from scripted pick-and-place in LIBERO's Object, Goal and Long scenes.

A *variant* is one job in one layout and look, with one way to grasp. It has a clean demonstration, and two disturbed
rollouts that the script relabels. One goes *astray*, to a wrong goal. In a rollout, things are drawn somewhere else
in every frame, so that each frame has its own offsets to teach, and the hand's position says little about them.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count, islice

import numpy as np
from PIL import Image

from experiments.weights.libero_script import Operator, Script, Style
from experiments.weights.libero_tasks import (
    BOWL,
    BY_THE_RIM,
    NEAR,
    Job,
    PickAndPlace,
    kind,
    training_jobs,
    validation_task,
)
from experiments.weights.metaworld_variants import as_video
from ravla import Episode, RobotSpec
from ravla.core.errors import SimulatorError
from ravla.robots.statistics import chunk_at
from ravla.sim.libero import LiberoRollout

SPEC = RobotSpec.load("libero")
FIRST_SEED = 100_000  # far from the seeds of the validation tasks' demonstrations and trials
WIDE = (0.03, 0.13)  # how far the object and the destination move in the episodes that are not NEAR their layout
VARIANTS = 4  # made from one scene while it is loaded
ROLLOUTS = [(NEAR, False), (WIDE, True)]  # and whether each goes astray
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
    take, lingering, lowest = LiberoRollout(task), int(operator.rng.integers(3, 8)), min(task.object[2], task.goal[2])
    things, goals, wanted, shifts = [], [], [], {}
    plates = [name for name in task.scene.loose if kind(name) == "plate" and kind(task.job.thing) == BOWL]
    path: deque[np.ndarray] = deque(maxlen=STUCK)
    for step in range(steps):
        if step % SPEC.stride == 0:
            shifts = _shifts(task, operator.rng, size=float(relabel))
            errors = shifts[task.job.thing], shifts[task.job.destination.owner]
            things.append(task.object + errors[0])
            goals.append(task.goal + errors[1])
        if relabel:
            wanted.append(operator.script.action(*errors))
        take.step(operator.action())
        for name, shift in shifts.items():
            task.redraw(take.poses[-1], name, shift)
        lingering -= operator.finished and (relabel or task.succeeded())
        if any(task.rests_on(task.job.thing, plate) for plate in plates):
            return None
        path.append(task.state[:3])
        stuck = len(path) == STUCK and np.ptp(path, axis=0).max() < 0.02
        if not lingering or stuck or (task.tipped and not task.succeeded()) or task.object[2] < lowest - 0.25:
            break
    if len(take.actions) < SPEC.window:
        return None
    labels = {"object": np.stack(things), "goal": np.stack(goals)}
    if relabel:  # what the script would do at each of the states that came
        starts = range(0, len(wanted), SPEC.stride)
        labels["chunk"] = np.stack([chunk_at(np.array(wanted), start, SPEC.window) for start in starts])
    return replace(take.episode(""), labels=labels)


def _shifts(task: PickAndPlace, rng: np.random.Generator, size: float) -> dict[str, np.ndarray]:
    """How far from its place each thing is drawn. What the hand holds or is close to stays close."""
    job, near = task.job, np.linalg.norm(task.object - task.state[:3]) < 0.1
    spreads = dict.fromkeys(task.scene.bodies, 0.008)
    spreads[job.destination.owner] = rng.choice([0.01, 0.025, 0.04])
    spreads[job.thing] = 0.003 if task.closing else rng.choice([0.006, 0.015] if near else [0.01, 0.03])
    shifts = {name: np.append(rng.normal(0, size * spread, 2), 0) for name, spread in spreads.items()}
    if job.source and not task.closing:
        shifts[job.source.owner] = shifts[job.thing]
    return shifts


def choose_job(jobs: list[Job], rng: np.random.Generator) -> Job:
    """An object, more often one with a rim; then a kind of destination; and mostly from the table."""
    things = sorted({job.thing for job in jobs})
    thing = rng.choice([*things, *(name for name in things if kind(name) in BY_THE_RIM)])
    jobs = [job for job in jobs if job.thing == thing]
    for narrow, chance in ((lambda job: not job.destination.side, 0.75), (lambda job: not job.source, 0.6)):
        wanted = rng.random() < chance
        jobs = [job for job in jobs if narrow(job) == wanted] or jobs
    return jobs[rng.integers(len(jobs))]


def scene_episodes(number: int) -> Iterator[Episode]:
    """The variants of the `number`th scene, which are always the same."""
    with closing(PickAndPlace(ROUND[number % len(ROUND)])) as task:
        for variant in range(VARIANTS * number, VARIANTS * (number + 1)):
            for episode in _variant_episodes(task, variant):
                yield replace(episode, source=f"{task.task.name} {episode.source}", variant=f"libero {variant}")


def _variant_episodes(task: PickAndPlace, number: int) -> Iterator[Episode]:
    rng, seeds = np.random.default_rng(number), count(FIRST_SEED + 1000 * number)
    jobs = training_jobs(task.scene.loose, [name for name in task.scene.bodies if name not in task.scene.loose])
    task.recolour(rng, rng.choice([0, 0.6], p=[0.4, 0.6]))
    shown = None
    for layout in range(LAYOUTS):  # the demonstration shows whether the layout suits the grasp
        task.arrange(choose_job(jobs, rng) if layout % 5 == 0 else task.job, rng)
        task.span, style = NEAR, Style.draw(rng)
        with suppress(SimulatorError):  # no room
            if shown := demonstration(task, style, next(seeds)):
                break
    if not shown:
        return
    yield _as_recorded(shown, rng)
    for task.span, astray in ROLLOUTS:
        for seed in islice(seeds, TRIES):
            with suppress(SimulatorError):
                if episode := rollout(task, style, seed, int(1.15 * len(shown)), astray):
                    yield episode
                    break


def _as_recorded(episode: Episode, rng: np.random.Generator) -> Episode:
    """Most demonstrations come through a video file, and LIBERO's own are small. A buffer reads one frame a segment."""
    quality, side = 0 if rng.random() < 0.3 else int(rng.integers(75, 96)), 128 if rng.random() < 0.2 else 224
    images = {}
    for camera, frames in episode.images.items():
        small = [Image.fromarray(frames[t]).resize((side, side)) for t in range(0, len(episode), SPEC.stride)]
        kept = [as_video(np.asarray(frame), quality) for frame in small]
        images[camera] = [kept[t // SPEC.stride] for t in range(len(episode))]
    return replace(episode, images=images)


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
