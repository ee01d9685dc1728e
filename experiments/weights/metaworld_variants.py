"""Training episodes for the bundled checkpoint, from Meta-World's 40 training tasks.

A *variant* is one task in one random look: recoloured, with random shapes on the object, at the goal and on the table.
Each variant has clean demonstrations, and disturbed rollouts whose chunks are relabelled by the scripted expert.
Some rollouts go *astray*, to a wrong goal. Without them the hand's position gives the goal away, and a policy that
has learned this believes the goal to be wherever it happens to go.
"""

import io
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from ravla import Episode, RobotSpec
from ravla.sim.metaworld import MetaWorld
from ravla.sim.metaworld_tasks import TRAIN

SPEC = RobotSpec.load("metaworld")
DEMONSTRATIONS, ROLLOUTS, ASTRAY = 2, 2, 2
FIRST_SEED = 100_000  # far from the seeds of the benchmark's demonstrations and trials
# Tasks that move a loose object to a goal teach the most, and get twice the variants.
LOOSE = [
    *("assembly", "basketball", "coffee-pull", "coffee-push", "hammer", "pick-place-wall", "pick-out-of-hole"),
    *("pick-place", "peg-insert-side", "push", "push-wall", "push-back", "sweep", "stick-pull", "pick-place"),
]
# These tasks' experts steer by the goal's coordinates, and so can be sent to a wrong place.
STEERED = {
    f"{task}-v3"
    for task in (
        *("assembly", "basketball", "coffee-pull", "coffee-push", "peg-insert-side", "pick-out-of-hole", "pick-place"),
        *("pick-place-wall", "push", "push-back", "push-wall", "reach", "reach-wall", "soccer", "stick-pull"),
    )
}
MATERIALS = ("table_wood", "wall_metal", "basic_floor")
ROUND = [*TRAIN, *(f"{task}-v3" for task in LOOSE)]


@dataclass
class Shape:
    """A primitive that is drawn but has no physics."""

    kind: int
    size: np.ndarray
    position: np.ndarray
    rotation: np.ndarray
    colour: np.ndarray
    material: int = -1  # an index into MATERIALS, or none


def random_colour(rng: np.random.Generator) -> np.ndarray:
    """Vivid, grey, or close to the table's own brown."""
    choices = [rng.random(3), np.full(3, rng.random()), np.array([0.6, 0.42, 0.3]) * rng.uniform(0.6, 1.4)]
    return choices[rng.choice(3, p=[0.65, 0.2, 0.15])] + rng.normal(0, 0.03, 3)


def random_shapes(rng: np.random.Generator, largest: float, spread: float, tallest: float) -> list[Shape]:
    shapes, colour = [], random_colour(rng)
    for _ in range(rng.integers(1, 5)):
        size = np.exp(rng.uniform(np.log(largest / 6), np.log(largest), 3))
        size[2] = min(size[2], tallest * rng.uniform(0.3, 1))
        kind = int(rng.choice([4, 5, 6, 6]))  # MuJoCo's ellipsoid, cylinder and box
        if kind == 5:
            size[1] = size[0]
        angle = rng.uniform(0, np.pi) * (rng.random() < 0.5)
        rotation = np.array([np.cos(angle), -np.sin(angle), 0, np.sin(angle), np.cos(angle), 0, 0, 0, 1])
        colour = colour if rng.random() < 0.5 else random_colour(rng)
        position = np.append(rng.normal(0, spread, 2), 0)
        shapes.append(Shape(kind, size, position, rotation, np.append(colour.clip(0, 1), 1).astype(np.float32)))
    return shapes


def draw_shapes(simulator: MetaWorld, scene: Any, shapes: list[Shape]) -> None:
    for shape in shapes:
        geom = scene.geoms[scene.ngeom]
        simulator._mujoco.mjv_initGeom(geom, shape.kind, shape.size, shape.position, shape.rotation, shape.colour)
        geom.size[:] = shape.size
        if shape.material >= 0:
            geom.matid = simulator.env.model.material(MATERIALS[shape.material]).id
        scene.ngeom += 1


class Variant(MetaWorld):
    def __init__(self, task: str, rng: np.random.Generator, plain: bool) -> None:
        super().__init__(task)
        self.task, self.rng = task, rng
        super().reset(FIRST_SEED)

        def sometimes(chance: float, *sizes: float) -> list[Shape]:
            return random_shapes(rng, *sizes) if not plain and rng.random() < chance else []

        self.on_object = sometimes(0.55, rng.choice([0.025, 0.05, 0.09]), 0.012, 0.02)
        self.at_goal = sometimes(0.6, 0.1, 0.03, 0.035)
        self.goal_height = self.goal[2]
        near = [self.object, self.goal, rng.uniform([-0.3, 0.45, 0], [0.3, 0.9, 0])]
        self.fixed = [(at * [1, 1, 0], sometimes(0.35, 0.12, 0.06, 0.012)) for at in near]
        self.clutter = sometimes(0.3, 0.04, 0.01, 0.04)
        if plain:
            return
        model = self.env.model
        scenery = {model.body(name).id for name in ("world", "tablelink", "RetainingWall", "base", "mocap")}
        colours: dict[int, np.ndarray] = {}
        if rng.random() < 0.7:
            for geom in range(model.ngeom):
                if model.body_rootid[model.geom_bodyid[geom]] not in scenery:
                    material = model.geom_matid[geom]
                    alpha = model.mat_rgba[material, 3] if material >= 0 else model.geom_rgba[geom, 3]
                    if model.geom_rgba[geom, 3] > 0:
                        model.geom_rgba[geom] = [*colours.setdefault(material, random_colour(rng)).clip(0, 1), alpha]
        if self.at_goal and rng.random() < 0.6:  # the shapes alone mark the goal
            for site in range(model.nsite):
                if "goal" in model.site(site).name:
                    model.site_rgba[site, 3] = 0
        if rng.random() < 0.3:
            model.camera("corner4").pos += rng.normal(0, 0.01, 3)

    @property
    def object(self) -> np.ndarray:
        return self.full_state[4:7].copy()

    @property
    def goal(self) -> np.ndarray:
        return np.array(self.env._target_pos)

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self.clutter_at = self.object
        while min(np.linalg.norm((self.clutter_at - at)[:2]) for at in (self.object, self.goal)) < 0.1:
            self.clutter_at = self.rng.uniform([-0.35, 0.45, 0], [0.35, 0.95, 0])

    def draw(self, scene: Any) -> None:
        super().draw(scene)
        below_goal = np.append(self.goal[:2], max(0.0, self.goal[2] - max(self.goal_height, 0.0)))
        groups = [(self.object - [0, 0, 0.008], self.on_object), (below_goal, self.at_goal)]
        for origin, shapes in [*groups, (self.clutter_at, self.clutter), *self.fixed]:
            draw_shapes(self, scene, [replace(shape, position=origin + shape.position) for shape in shapes])

    def expert_chunk(self) -> np.ndarray:
        """What the scripted expert would do from here. The simulation is put back afterwards."""
        mujoco, env = self._mujoco, self.env
        kind = mujoco.mjtState.mjSTATE_INTEGRATION
        physics = np.empty(mujoco.mj_stateSize(env.model, kind))
        mujoco.mj_getState(env.model, env.data, physics, kind)
        saved = self.full_state, env._prev_obs, env.curr_path_length
        chunk, success = [], False
        while len(chunk) < SPEC.window:
            chunk.append(chunk[-1] if success else self.expert_action())  # as a demonstration's last chunk is padded
            success = success or self.step(chunk[-1])[0]
        mujoco.mj_setState(env.model, env.data, physics, kind)
        mujoco.mj_forward(env.model, env.data)
        self.full_state, env._prev_obs, env.curr_path_length = saved
        return np.stack(chunk)

    def misled_action(self, error: np.ndarray, goal_error: np.ndarray) -> np.ndarray:
        """The action of an expert that misjudges where everything is by `error`, and the goal by `goal_error` more."""
        true_state = self.full_state
        self.full_state = true_state.copy()
        self.full_state[:3] -= error
        self.full_state[-3:] += goal_error
        action = self.expert_action()
        self.full_state = true_state
        return action

    def solvable(self, first: int) -> Iterator[tuple[int, int]]:
        """Seeds from which the scripted expert succeeds, each with a limit of steps somewhat above its own."""
        for seed in range(first, first + 99):
            self.reset(seed)
            if steps := next((step + 1 for step in range(200) if self.step(self.expert_action())[0]), None):
                yield seed, int(1.25 * steps) + 4

    def episode(self, seed: int, steps: int, variant: str, disturbed: bool, astray: bool) -> Episode:
        rng = self.rng
        self.reset(seed)
        frames: list[dict[str, np.ndarray]] = []
        labels: dict[str, list[np.ndarray]] = {"object": [], "goal": [], **({"chunk": []} if disturbed else {})}
        states, actions = [], []
        error, shake = np.zeros(3), np.zeros(3)
        error_size, shake_size = rng.choice([0.015, 0.03, 0.06]), rng.choice([0.05, 0.15, 0.3])
        goal_error = rng.normal(0, [0.09, 0.06, 0.07]) if astray else np.zeros(3)
        error_size, goal_error[2] = (0.01, max(goal_error[2], 0.02 - self.goal[2])) if astray else (error_size, 0)
        quality = 0 if disturbed or rng.random() < 0.5 else int(rng.integers(75, 96))
        for step in range(steps):
            if step % SPEC.stride == 0:
                frames.append({name: as_video(frame, quality) for name, frame in self.observe().images.items()})
                labels["object"].append(self.full_state[:3] if self.task.startswith("reach") else self.object)
                labels["goal"].append(self.goal)
                if disturbed:
                    labels["chunk"].append(self.expert_chunk())
            states.append(self.full_state[:4])
            if disturbed:
                if step == 0 or rng.random() < 0.04:
                    error = rng.normal(0, error_size, 3) * [1, 1, 0.4] * (rng.random() < 0.65)
                shake = 0.9 * shake + rng.normal(0, 0.44 * shake_size, 3)
            actions.append((self.misled_action(error, goal_error) + np.append(shake, 0)).clip(-1, 1))
            if self.step(actions[-1])[0] and step > 0:
                break
        # A buffer reads only the frames that start a segment, so no others were rendered.
        images = {name: [frames[t // SPEC.stride][name] for t in range(len(states))] for name in SPEC.cameras}
        return Episode(
            *(images, np.stack(states), np.stack(actions), self.instruction, SPEC.fps, SPEC.name),
            source=f"{self.task} seed {seed}",
            labels={name: np.stack(rows) for name, rows in labels.items()},
            retrievable=not disturbed,
            variant=variant,
        )


def as_video(frame: np.ndarray, quality: int) -> np.ndarray:
    """Demonstrations usually reach a buffer through a video file, which blurs their colour."""
    if not quality:
        return frame
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "JPEG", quality=quality, subsampling=2)
    return np.asarray(Image.open(file))


def variant_episodes(number: int) -> Iterator[Episode]:
    task, plain = ROUND[number % len(ROUND)], number // len(ROUND) % 6 == 0
    with closing(Variant(task, np.random.default_rng(number), plain)) as scene:
        first = FIRST_SEED + 100 * number
        for index, (seed, steps) in enumerate(islice(scene.solvable(first), DEMONSTRATIONS + ROLLOUTS)):
            yield scene.episode(seed, steps, str(number), disturbed=index >= DEMONSTRATIONS, astray=False)
        scene.rng = np.random.default_rng([number, 1])
        for seed, steps in islice(scene.solvable(first + 50), ASTRAY if task in STEERED else 0):
            yield scene.episode(seed, steps, str(number), disturbed=True, astray=True)
