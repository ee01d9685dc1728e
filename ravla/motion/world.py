"""A scene in MuJoCo: its depth camera, and the judge of collisions, which shares nothing with the planner's check."""

import time
from functools import cache
from typing import Any

import numpy as np

from ravla.motion.franka import BODIES, OPEN, TOUCHING, mujoco, new_spec, pose
from ravla.motion.paths import dense
from ravla.motion.scenes import Scene
from ravla.sim.rendering import cast_rays

FIELD_OF_VIEW = 70  # degrees, from top to bottom of a 4:3 picture
ROWS = 160
NOISE = 0.0015  # of a depth, in metres
JUDGED_EVERY = 0.004  # metres that any part of the arm moves, at most
SOLID = 1 << len(BODIES)  # the collision bit of the scene; each of the arm's bodies has one below it


def look_from(eye: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The pose of an upright MuJoCo camera, which looks along its -z."""
    back = (eye - seen) / np.linalg.norm(eye - seen)
    right = np.cross([0, 0, 1], back) / np.hypot(*back[:2])
    return pose(np.c_[right, np.cross(back, right), back], eye)


@cache
def _directions() -> np.ndarray:
    height = np.tan(np.radians(FIELD_OF_VIEW / 2))
    x, y = np.meshgrid(np.linspace(-1, 1, ROWS * 4 // 3) * height * 4 / 3, np.linspace(-1, 1, ROWS) * height)
    rays = np.c_[x.ravel(), y.ravel(), -np.ones(x.size)]
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


class World:
    """The arm is placed, not driven: there are no dynamics."""

    def __init__(self, scene: Scene) -> None:
        self.scene, spec = scene, new_spec()
        for body, name in enumerate(BODIES):
            for geom in spec.body(name).geoms:
                geom.contype, geom.rgba = 1 << body, [0.92, 0.92, 0.92, 1]
                geom.conaffinity = sum(1 << other for other, one in TOUCHING if one == body) | SOLID * (body > 0)
        kinds, solid = mujoco.mjtGeom, {"contype": SOLID, "conaffinity": 0}
        spec.worldbody.add_geom(type=kinds.mjGEOM_PLANE, size=[2, 2, 1], rgba=[0.4, 0.43, 0.47, 1], **solid)
        for number, row in enumerate(scene.solids):
            body = spec.worldbody.add_body(pos=row[:3], quat=[np.cos(row[6] / 2), 0, 0, np.sin(row[6] / 2)], mocap=True)
            kind, size = (kinds.mjGEOM_CYLINDER, row[[3, 5, 5]]) if row[7] else (kinds.mjGEOM_BOX, row[3:6])
            body.add_geom(type=kind, size=size, rgba=[0.8, 0.6 - 0.04 * (number % 5), 0.35, 1], **solid)
        self.model: Any = spec.compile()
        self.data: Any = mujoco.MjData(self.model)
        self.data.qpos[7:] = OPEN

    def place(self, joints: np.ndarray) -> None:
        self.data.qpos[:7] = joints
        mujoco.mj_kinematics(self.model, self.data)

    def move_solid(self, number: int, centre: np.ndarray) -> None:
        self.data.mocap_pos[number] = centre

    def collides(self, path: np.ndarray) -> bool:
        """Whether the arm's meshes touch the scene, the floor or each other anywhere along `path`."""
        for joints in dense(path, JUDGED_EVERY):
            self.place(joints)
            mujoco.mj_collision(self.model, self.data)
            if self.data.ncon:
                return True
        return False

    def cloud(self, joints: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(n, 3): what the depth camera sees, with noise. The arm is in it, and hides what lies behind."""
        self.place(joints)
        eye = self.scene.camera[0]
        rays = _directions() @ look_from(*self.scene.camera)[:3, :3].T
        geoms, depths = cast_rays(self.model, self.data, eye, rays, 10.0)
        return (eye + rays * rng.normal(depths, NOISE)[:, None])[geoms >= 0]


class SimulatedArm:
    """A `MotionRobot` in a `World`. It keeps its path for the judge, and the processor time that its camera took."""

    def __init__(self, world: World, joints: np.ndarray, seed: int = 0) -> None:
        self.world, self.path, self.camera_s, self._rng = world, joints[None], 0.0, np.random.default_rng(seed)

    def look(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        began = time.process_time()
        cloud = self.world.cloud(self.path[-1], self._rng)
        self.camera_s += time.process_time() - began
        return self.path[-1], cloud, self.world.scene.camera[0]

    def follow(self, path: np.ndarray) -> None:
        self.path = np.concatenate([self.path, path])
