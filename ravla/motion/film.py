"""Pictures and videos of an arm in a `World`."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ravla.data import write_video
from ravla.motion.evaluation import MotionTrial
from ravla.motion.franka import mujoco
from ravla.motion.paths import lengths, spaced
from ravla.motion.problems import unseen_problem
from ravla.motion.world import World
from ravla.sim.rendering import choose_backend, close_renderer

FPS, SPEED, PAUSE = 15, 0.12, 10  # frames a second, radians a frame, and frames after a trial


class Viewer:
    """A camera that looks down on the arm from behind its left side."""

    def __init__(self, world: World, size: tuple[int, int] = (360, 480)) -> None:
        choose_backend()
        world.model.vis.quality.offsamples, world.model.vis.headlight.ambient = 0, [0.45] * 3
        self._world, self._renderer, self._camera = world, mujoco.Renderer(world.model, *size), mujoco.MjvCamera()
        self._camera.lookat, self._camera.distance = [0.3, 0, 0.35], 1.9
        self._camera.azimuth, self._camera.elevation = -55, -30

    def picture(self, joints: np.ndarray, target: np.ndarray | None = None) -> np.ndarray:
        """With a green ball at the `target` pose."""
        self._world.place(joints)
        mujoco.mj_camlight(self._world.model, self._world.data)
        self._renderer.update_scene(self._world.data, self._camera)
        if target is not None:
            scene, ball = self._renderer.scene, mujoco.mjtGeom.mjGEOM_SPHERE
            green = np.array([0.1, 0.9, 0.2, 1], np.float32)
            mujoco.mjv_initGeom(
                scene.geoms[scene.ngeom], ball, [0.02] * 3, target[:3, 3].copy(), np.eye(3).ravel(), green
            )
            scene.ngeom += 1
        return self._renderer.render()

    def close(self) -> None:
        close_renderer(self._renderer)


def save_video(path: Path, pictures: Iterable[np.ndarray]) -> None:
    write_video(path, pictures, FPS)


def filmed(results: Iterable[tuple[MotionTrial, np.ndarray]]) -> Iterator[np.ndarray]:
    """The trials, one after the other."""
    for trial, path in results:
        _, known, problem = unseen_problem(trial.seed)
        with closing(Viewer(known.world)) as viewer:
            for joints in spaced(path, int(lengths(path)[-1] / SPEED) + 2):
                yield (picture := viewer.picture(joints, problem.target))
        outcome = "success" if trial.success else "collision" if trial.collision else "did not arrive"
        last = Image.fromarray(picture)
        ImageDraw.Draw(last).text((6, 4), f"seed {trial.seed}: {outcome}", "white", ImageFont.load_default(16))
        yield from [np.asarray(last)] * PAUSE
