"""Training episodes of tasks that are made up at random, so that the comparer cannot learn any task by heart.

A task is a *thing*, a goal, some scenery and a few waypoints. Everything is a random heap of primitives; no real object
serves as a pattern. Only the arm has physics: from the moment of contact, the thing is drawn moving with the hand.
In a rollout, thing and goal are drawn somewhere else in every frame, so the hand's position says little about either.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from experiments.weights.metaworld_variants import SPEC, Shape, as_video, draw_shapes, random_colour
from ravla import Episode
from ravla.sim.metaworld import MetaWorld

DEMONSTRATIONS, ROLLOUTS, MAX_STEPS = 2, 2, 130
BATCH = 10  # tasks made while one simulator is loaded
LOW, HIGH = np.array([-0.4, 0.42, 0.05]), np.array([0.4, 0.92, 0.4])  # where the hand may go
SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX = 2, 3, 4, 5, 6
UP, FLAT = np.array([0.0, 0, 1]), np.array([1.0, 1, 0])


def heap(rng: np.random.Generator, count: int, largest: float, top: float) -> list[Shape]:
    """Primitives around the origin, none of whose centres is above `top`."""
    shapes, colour, material = [], random_colour(rng), int(rng.choice([-1, -1, -1, -1, 0, 1, 1, 2]))
    for _ in range(count):
        size, kind = np.exp(rng.uniform(np.log(largest / 8), np.log(largest), 3)), rng.choice([3, 4, 5, 6, 6, 6])
        size[rng.integers(2)] = largest * rng.uniform(0.5, 1)
        size[1] = size[0] if kind in (CAPSULE, CYLINDER) else size[1]
        size *= [0.4, 0.4, 1] if kind == CAPSULE else 1
        turn = Rotation.from_euler("xz", [np.pi / 2 * (rng.random() < 0.3), rng.uniform(0, 3) * (rng.random() < 0.3)])
        reach = np.abs(turn.as_matrix()) @ size
        position = np.append(
            rng.normal(0, largest / 2, 2) * (rng.random() < 0.6), top - reach[2] * rng.uniform(0.8, 1.3)
        )
        colour = colour if rng.random() < 0.5 else random_colour(rng)
        rgba = np.append(colour.clip(0, 1), 1).astype(np.float32)
        shapes.append(Shape(int(kind), size, position, turn.as_matrix().ravel(), rgba, material))
    return shapes


def moved(shapes: list[Shape], shift: np.ndarray, turn: np.ndarray | None = None) -> list[Shape]:
    turn = np.eye(3) if turn is None else turn
    return [
        replace(shape, position=turn @ shape.position + shift, rotation=(turn @ shape.rotation.reshape(3, 3)).ravel())
        for shape in shapes
    ]


@dataclass
class Waypoint:
    to_goal: bool  # whether `offset` is from the goal, or from where the thing lay
    offset: np.ndarray
    tolerance: float
    grip: float
    wait: int = 0  # steps


class Invention:
    """A task's looks, placements and script."""

    def __init__(self, rng: np.random.Generator) -> None:
        def sometimes(chance: float, count: int, largest: float, top: float) -> list[Shape]:
            return heap(rng, rng.integers(1, count + 1), largest, top) if rng.random() < chance else []

        def direction() -> np.ndarray:
            angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.5 else rng.integers(4) * np.pi / 2
            return np.array([np.cos(angle), np.sin(angle), 0])

        self.mounted = rng.random() < 0.35  # the thing is a part of a fixture, and the goal goes with it
        self.grasped = rng.random() < (0.3 if self.mounted else 0.75)
        height = rng.uniform(0.06, 0.2) if self.mounted else rng.choice([0.02, rng.uniform(0.02, 0.1)])
        self.thing_at = rng.uniform([-0.15, 0.55, height], [0.15, 0.8, height])
        self.thing_range = rng.uniform([0.03, 0.01, 0], [0.13, 0.07, 0.02 * (height > 0.06 and rng.random() < 0.3)])
        way = direction()
        if self.mounted:
            travel = rng.uniform(0.05, 0.18) * (way if rng.random() < 0.6 else UP * rng.choice([-0.7, 0.7]) + 0.3 * way)
        else:
            travel = rng.uniform(0.15, 0.3) * way + UP * self.grasped * rng.choice([0, rng.uniform(0, 0.2)])
        self.goal_at = (self.thing_at + travel).clip([-0.3, 0.48, 0.02], [0.3, 0.86, 0.3])
        self.goal_range = rng.uniform([0.03, 0.01, 0], [0.13, 0.07, 0.06]) * (rng.random() < 0.85)
        self.goal_range[2] *= self.goal_at[2] > 0.12 and rng.random() < 0.5
        self.start = np.array([0, rng.choice([0.4, 0.6, 0.6]), 0.2]) + rng.normal(0, 0.04, 3) * (rng.random() < 0.3)

        self.thing = heap(rng, rng.integers(1, 3), rng.uniform(0.015, 0.04), 0.02)
        below = rng.uniform(max(-0.05, 0.01 - height), 0.01)
        self.thing += sometimes(0.6, 3, rng.uniform(0.03, 0.07 if self.mounted else 0.13), below)
        self.turn = Rotation.random(random_state=rng).as_rotvec() * 4 * (self.mounted and rng.random() < 0.5)
        # The base stays where the thing lay.
        beside = direction()
        if self.mounted:
            size = rng.uniform(0.06, 0.18)
            fixture = heap(rng, rng.integers(2, 6), size, rng.uniform(-0.03, 0.1))
            self.base = moved(fixture, beside * (size + rng.uniform(-0.01, 0.06)))
        else:
            self.base = sometimes(0.25, 3, 0.1, -0.02)
        below = rng.uniform(max(-0.06, 0.005 - self.goal_at[2]), 0.02)
        self.marks = sometimes(0.8 * (not self.mounted), 5, rng.uniform(0.04, 0.13), below)
        if rng.random() < 0.5 or not (self.marks or self.mounted):
            rgba = np.append(random_colour(rng).clip(0, 1), 1).astype(np.float32)
            self.marks.append(Shape(SPHERE, np.full(3, rng.uniform(0.012, 0.025)), 0 * UP, np.eye(3).ravel(), rgba))
        self.fixed = moved(sometimes(0.35, 4, 0.12, rng.uniform(0, 0.02)), self.thing_at * FLAT)
        self.fixed += moved(sometimes(0.3, 3, 0.12, 0.08), rng.uniform([-0.4, 0.45, 0], [0.4, 0.95, 0]))
        self.clutter = [sometimes(0.2, 2, rng.choice([0.025, 0.06]), 0.04) for _ in range(3)]

        way = (self.goal_at - self.thing_at) / (np.linalg.norm(self.goal_at - self.thing_at) + 1e-9)
        self.contact = UP * rng.uniform(0.02, 0.05) + rng.normal(0, 0.007, 3) * FLAT
        self.contact -= way * rng.uniform(0, 0.05) * (not self.grasped)
        approach = UP * rng.uniform(0.05, 0.15)
        approach = -beside * rng.uniform(0.05, 0.12) if self.mounted and rng.random() < 0.4 else approach
        holding = rng.uniform(0.5, 1) if self.grasped or rng.random() < 0.6 else -1.0
        free = rng.choice([-1.0, 0.0]) if self.grasped else holding
        self.width = rng.uniform(0.45, 1) if self.grasped else 1.0  # the share of their way that the fingers can close
        self.gain = np.exp(rng.uniform(np.log(7), np.log(25)))
        self.waypoints = [
            Waypoint(False, self.contact + approach, rng.uniform(0.015, 0.05), free),
            Waypoint(False, self.contact, rng.uniform(0.012, 0.025), free),
            Waypoint(False, self.contact, 1, holding, rng.integers(4, 12) * self.grasped),
        ]
        self.touching = len(self.waypoints)
        if self.grasped and not self.mounted:
            lift = UP * rng.uniform(0.04, 0.15)
            if rng.random() < 0.5:
                self.waypoints.append(Waypoint(False, self.contact + lift, 0.04, holding))
            if rng.random() < 0.5:
                self.waypoints.append(Waypoint(True, self.contact + lift * rng.uniform(0.5, 1), 0.03, holding))
        short = rng.uniform(0.015, 0.03 if self.mounted else 0.07)  # success comes before the goal is reached
        self.waypoints.append(Waypoint(True, self.contact, short, holding))


@dataclass
class Progress:
    thing: np.ndarray  # where it lay
    goal: np.ndarray
    stage: int = 0
    waited: int = 0


class Stage(MetaWorld):
    """The arm at an empty table."""

    def __init__(self) -> None:
        super().__init__("reach-v3")
        self.reset(0)
        self.model, self.data = self.env.model, self.env.data
        self.model.site_rgba[self.model.site("goal").id, 3] = 0
        self.data.qpos[9:12] = [0, -3, 0]  # the puck is out of sight
        self.model.body_gravcomp[self.model.body("obj").id] = 1
        self._home, self._fingers = self._physics(), self.model.jnt_range[7:9].copy()
        self.shapes: list[Shape] = []

    def draw(self, scene: Any) -> None:
        super().draw(scene)
        draw_shapes(self, scene, self.shapes)

    @property
    def hand(self) -> np.ndarray:
        return self.data.body("hand").xpos.copy()

    def _physics(self) -> np.ndarray:
        kind = self._mujoco.mjtState.mjSTATE_INTEGRATION
        physics = np.empty(self._mujoco.mj_stateSize(self.model, kind))
        self._mujoco.mj_getState(self.model, self.data, physics, kind)
        return physics

    def _restore(self, physics: np.ndarray) -> None:
        self._mujoco.mj_setState(self.model, self.data, physics, self._mujoco.mjtState.mjSTATE_INTEGRATION)
        self._mujoco.mj_forward(self.model, self.data)

    def _move(self, action: np.ndarray) -> None:
        self.env.set_xyz_action(action[:3])
        self.env.do_simulation([action[3], -action[3]], self.env.frame_skip)

    def _script(self, task: Invention, progress: Progress) -> np.ndarray:
        """The next action; `progress` moves on when a waypoint is reached."""
        point = task.waypoints[min(progress.stage, len(task.waypoints) - 1)]
        error = ((progress.goal if point.to_goal else progress.thing) + point.offset).clip(LOW, HIGH) - self.hand
        if np.linalg.norm(error) < point.tolerance:
            progress.waited += 1
            if progress.waited > point.wait:
                progress.stage, progress.waited = progress.stage + 1, 0
        return np.append((task.gain * error).clip(-1, 1), point.grip)

    def _chunk(self, task: Invention, progress: Progress) -> np.ndarray:
        """What the script would do from here. The simulation is put back afterwards."""
        physics, chunk = self._physics(), []
        while len(chunk) < SPEC.window:
            chunk.append(self._script(task, progress))
            self._move(chunk[-1])
        self._restore(physics)
        return np.stack(chunk)

    def episode(self, task: Invention, rng: np.random.Generator, number: int, disturbed: bool) -> Episode:
        shift = rng.uniform(-1, 1, 3) * task.thing_range
        goal_shift = shift if task.mounted else rng.uniform(-1, 1, 3) * task.goal_range
        progress = Progress(task.thing_at + shift, task.goal_at + goal_shift)
        scenery = list(task.fixed)
        for shapes in task.clutter:
            at = rng.uniform([-0.35, 0.45, 0], [0.35, 0.95, 0])
            if min(np.linalg.norm((at - other)[:2]) for other in (progress.thing, progress.goal)) > 0.08:
                scenery += moved(shapes, at)
        self.model.jnt_range[7:9] = self._fingers * task.width
        self._restore(self._home)
        self.data.mocap_pos[0] = task.start
        self.env.do_simulation([-1, 1], 150)

        frames, states, actions = [], [], []
        labels: dict[str, list[np.ndarray]] = {"object": [], "goal": [], **({"chunk": []} if disturbed else {})}
        quality = 0 if disturbed or rng.random() < 0.5 else int(rng.integers(75, 96))
        lost = (
            rng.choice([0, rng.integers(30)]) if disturbed and not task.mounted and rng.random() < 0.15 else MAX_STEPS
        )
        thing, grip, carried, shake = progress.thing, None, 0, np.zeros(3)
        while progress.stage < len(task.waypoints) and len(states) < MAX_STEPS:
            if progress.stage >= task.touching:
                grip = self.hand - thing if grip is None else grip
                carried += 1
                if carried <= lost:
                    thing = np.maximum(self.hand - grip, [-1, -1, 0.02])
                elif lost:
                    thing = thing * FLAT + 0.02 * UP
            if len(states) % SPEC.stride == 0:
                seen, held = self._jittered(task, progress, rng, disturbed), disturbed and 0 < carried <= lost
                drawn = thing + (rng.normal(0, 0.006, 3) if held and not task.mounted else seen.thing - progress.thing)
                turn = Rotation.from_rotvec(task.turn * np.linalg.norm(thing - progress.thing)).as_matrix()
                self.shapes = scenery + moved(task.thing, drawn, turn) + moved(task.base, seen.thing)
                self.shapes += moved(task.marks, seen.goal)
                frames.append({name: as_video(frame, quality) for name, frame in self.observe().images.items()})
                labels["object"].append(drawn)
                labels["goal"].append(seen.goal)
                if disturbed:
                    labels["chunk"].append(self._chunk(task, seen))
            fingers = np.linalg.norm(self.data.body("rightclaw").xpos - self.data.body("leftclaw").xpos)
            states.append(np.append(self.hand, min(fingers / 0.1, 1)))
            shake = 0.9 * shake + rng.normal(0, 0.06, 3) * disturbed
            actions.append((self._script(task, progress) + np.append(shake, 0)).clip(-1, 1))
            self._move(actions[-1])
        images = {name: [frames[t // SPEC.stride][name] for t in range(len(states))] for name in SPEC.cameras}
        return Episode(
            *(images, np.stack(states), np.stack(actions), f"invented task {number}", SPEC.fps, SPEC.name),
            source=f"invented task {number}",
            labels={name: np.stack(rows) for name, rows in labels.items()},
            retrievable=not disturbed,
        )

    @staticmethod
    def _jittered(task: Invention, progress: Progress, rng: np.random.Generator, disturbed: bool) -> Progress:
        """Where thing and goal are drawn in this frame. Only what lies still can be drawn far from its place."""
        size = rng.choice([0.008, 0.02, 0.04]) if progress.stage < task.touching else 0.012 * task.mounted
        thing = rng.normal(0, size, 3) * [1, 1, 0.4 * (task.thing_at[2] > 0.04)] * disturbed
        goal = rng.normal(0, rng.choice([0.02, 0.05]), 3) * (task.goal_range > 0) * [1, 1, 0.5] * disturbed
        return replace(progress, thing=progress.thing + thing, goal=progress.goal + (thing if task.mounted else goal))


def invented_episodes(batch: int) -> Iterator[Episode]:
    with closing(Stage()) as stage:
        for number in range(BATCH * batch, BATCH * (batch + 1)):
            rng = np.random.default_rng([number, 2])
            task = Invention(rng)
            for index in range(DEMONSTRATIONS + ROLLOUTS):
                yield stage.episode(task, rng, number, disturbed=index >= DEMONSTRATIONS)
