"""The objects and fixtures of a LIBERO scene, and moving them to places where they fit."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from ravla.core.errors import SimulatorError
from ravla.sim.rendering import corners, project

SHIFT = (0.05, 0.10)  # metres that the bowl and the plate are each moved in the harder case
GAP = 0.02  # the least room that a moved object leaves to any other, which is enough for a finger
REACH = (0.35, 0.8)  # from the arm's base; the suite's own farthest bowl is at 0.79
BORDER = 0.08  # the share of the scene camera's picture, at each edge, that does not count as in view
ATTEMPTS = 2000


class LiberoScene:
    """Objects go by LIBERO's names for them, such as `plate_1`."""

    def __init__(self, env: Any, camera: str) -> None:
        import mujoco

        self._mujoco, self._camera, self.problem = mujoco, camera, env.parsed_problem
        self.model, self.data = env.sim.model._model, env.sim.data._data
        self.bodies: dict[str, int] = dict(env.obj_body_id)
        self.loose: list[str] = list(env.objects_dict)
        self._base = self.model.body(env.robots[0].robot_model.root_body).id
        solid, roots = self.model.geom_conaffinity > 0, self.model.body_rootid[self.model.geom_bodyid]
        self.geoms = {name: np.flatnonzero(solid & (roots == body)) for name, body in self.bodies.items()}

    def placement(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Position and quaternion, to read or to write. `update` makes a change take effect."""
        body = self.bodies[name]
        if name not in self.loose:
            return self.model.body_pos[body], self.model.body_quat[body]
        start = self.model.jnt_qposadr[self.model.body_jntadr[body]]
        return self.data.qpos[start : start + 3], self.data.qpos[start + 3 : start + 7]

    def position(self, name: str) -> np.ndarray:
        return self.placement(name)[0].copy()

    def update(self) -> None:
        self._mujoco.mj_kinematics(self.model, self.data)

    def bounds(self, name: str) -> np.ndarray:
        """(2, 3): the lowest and the highest coordinates."""
        points = corners(self.model, self.data, self.geoms[name])
        return np.stack([points.min((0, 1)), points.max((0, 1))])

    def stack(self, name: str) -> list[str]:
        """What `name` stands on or in at the task's start, first, and then all that stands on or in that."""
        regions = self.problem["regions"]
        pairs = (state[1:] for state in self.problem["initial_state"] if state[0] in ("on", "in"))
        below = {obj: regions[place]["target"] if place in regions else place for obj, place in pairs}
        base = below[name] if below[name] in self.bodies else name
        return [base, *(obj for obj, support in below.items() if support == base)]

    def ray(self, start: np.ndarray, direction: np.ndarray) -> float:
        """How many times `direction` it is from `start` to the first solid."""
        hit, solids = np.zeros(1, np.int32), np.array([1, 0, 0, 0, 0, 0], np.uint8)
        colours = self.model.geom_rgba.copy()
        self.model.geom_rgba[:, 3] = 1  # a ray passes through what is transparent, as some collision shapes are
        distance = self._mujoco.mj_ray(self.model, self.data, start, direction, solids, 1, -1, hit)
        self.model.geom_rgba[:] = colours
        return distance if hit[0] >= 0 else np.inf

    def usable(self, name: str) -> bool:
        """Whether the hand reaches the object, and the scene camera sees the middle of its top."""
        low, high = self.bounds(name)
        top, eye = np.append((low + high)[:2] / 2, high[2] + 0.005), self.data.camera(self._camera).xpos
        right, down, depth = project(self.model, self.data, self._camera, top)
        framed = all(BORDER < along / depth < 1 - BORDER for along in (right, down))
        reached = REACH[0] < np.linalg.norm((top - self.data.xpos[self._base])[:2]) < REACH[1]
        return bool(framed and reached and self.ray(eye, top - eye) > 1)

    def clear(self, names: Sequence[str], others: Sequence[str] | None = None) -> bool:
        """Whether `names` leave room to the `others`, by default all other objects."""
        others = [name for name in self.bodies if name not in names] if others is None else others
        centres, radii = self.data.geom_xpos, self.model.geom_rbound
        for ours, theirs in product((self.geoms[name] for name in names), (self.geoms[name] for name in others)):
            least = np.linalg.norm(centres[ours, None] - centres[theirs], axis=2) - radii[ours, None] - radii[theirs]
            for i, j in np.argwhere(least < GAP):
                if self._mujoco.mj_geomDistance(self.model, self.data, ours[i], theirs[j], GAP, None) < GAP:
                    return False
        return True

    def shift(
        self,
        stacks: Sequence[Sequence[str]],
        span: tuple[float, float],
        rng: np.random.Generator,
        accept: Callable[[], bool] = lambda: True,
        attempts: int = ATTEMPTS,
    ) -> bool:
        """Slide each of the `stacks` by a random length within `span`, so that all leave room and `accept` holds.

        If no attempt does, nothing is moved and the result is False.
        """
        homes = {name: self.position(name) for stack in stacks for name in stack}
        for _ in range(attempts):
            for stack in stacks:
                angle, distance = rng.uniform(0, 2 * np.pi), rng.uniform(*span)
                for name in stack:
                    self.placement(name)[0][:] = homes[name] + distance * np.array([np.cos(angle), np.sin(angle), 0])
            self.update()
            if accept() and all(self.clear(stack) for stack in stacks):
                return True
        for name, home in homes.items():
            self.placement(name)[0][:] = home
        self.update()
        return False


def move_bowl_and_plate(scene: LiberoScene, rng: np.random.Generator) -> None:
    """The harder case of a Spatial task. What the bowl stands on or in goes with it, as the instruction names that."""
    [(_, *objects)] = scene.problem["goal_state"]
    if not scene.shift([scene.stack(name) for name in objects], SHIFT, rng, lambda: all(map(scene.usable, objects))):
        raise SimulatorError(f"Found no room to move {' and '.join(objects)} in {ATTEMPTS} attempts. Use another seed.")
