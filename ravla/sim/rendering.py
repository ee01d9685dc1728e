"""MuJoCo's pictures without a screen. Without a GPU their cost is in triangles, so none is drawn that cannot show."""

import atexit
import os
import sys
from contextlib import suppress
from ctypes.util import find_library
from itertools import product
from typing import Any

import numpy as np

from ravla.core.errors import SimulatorError

Pose = dict[str, np.ndarray]  # all that differs between two pictures of one model
_MOVING = ("geom_xpos", "geom_xmat", "site_xpos", "site_xmat", "cam_xpos", "cam_xmat", "light_xpos", "light_xdir")
_CUBE = np.array(list(product((-1, 1), repeat=3)))
_HIDDEN = 0  # the group of robosuite's collision shapes, which are not drawn


def load_triton() -> None:
    """Call this before drawing. torch imports Triton if it is there, which crashes once Mesa's LLVM is loaded."""
    with suppress(ImportError):
        import triton  # noqa: F401


def choose_backend() -> None:
    """Call this before importing MuJoCo, which reads the choice once."""
    load_triton()
    if sys.platform == "linux" and "MUJOCO_GL" not in os.environ:
        if not (find_library("EGL") or find_library("OSMesa")):
            raise SimulatorError("Rendering needs EGL or OSMesa. On Debian: apt-get install libegl1 libgl1-mesa-dri")
        os.environ["MUJOCO_GL"] = "egl" if find_library("EGL") else "osmesa"
    os.environ.setdefault("LP_NUM_THREADS", "0")  # software rendering is fastest with one process on each core


def close_renderer(renderer: Any) -> None:
    """MuJoCo frees its GL objects in whichever context is current, which could be another simulator's."""
    renderer._gl_context.make_current()
    renderer._mjr_context.free()
    renderer.close()


def corners(model: Any, data: Any, geoms: np.ndarray) -> np.ndarray:
    """(geoms, 8, 3): the corners of each geom's bounding box, in the world."""
    boxes = model.geom_aabb[geoms, None]
    turned = (boxes[..., :3] + _CUBE * boxes[..., 3:]) @ data.geom_xmat[geoms].reshape(-1, 3, 3).transpose(0, 2, 1)
    return turned + data.geom_xpos[geoms, None]


def project(model: Any, data: Any, camera: str, points: np.ndarray) -> np.ndarray:
    """World `points` (..., 3) as (right, down, 1) x depth, where a square picture spans 0 to 1."""
    seen = (points - data.camera(camera).xpos) @ data.camera(camera).xmat.reshape(3, 3)
    zoom = 0.5 / np.tan(np.radians(model.camera(camera).fovy[0]) / 2)
    return seen @ np.array([[zoom, 0, 0], [0, -zoom, 0], [-0.5, -0.5, -1]])


def cast_rays(
    model: Any, data: Any, eye: np.ndarray, rays: np.ndarray, cutoff: float, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `rays` (n, 3): the first geom that it meets, or -1; and how many times its length away that is."""
    import mujoco

    geoms, distances = np.empty(len(rays), np.int32), np.empty(len(rays))
    # MuJoCo 3.5 added an output for normals. Before Python 3.14, Meta-World holds it at 3.3.
    outputs = [geoms, distances, None] if mujoco.mj_version() >= 350 else [geoms, distances]
    mujoco.mj_multiRay(model, data, eye, rays.ravel(), groups, 1, -1, *outputs, len(rays), cutoff)
    return geoms, distances


class Cameras:
    """What robosuite would render of `model` with no shadows, reflections or multisampling, top row first."""

    def __init__(self, model: Any, size: int) -> None:
        import mujoco

        self._mujoco, self._model, self._size = mujoco, model, size
        self._data, self._option = mujoco.MjData(model), mujoco.MjvOption()
        self._option.geomgroup[_HIDDEN] = 0
        self._renderer: Any = None
        drawn = self._option.geomgroup[model.geom_group] > 0
        self._meshes = np.flatnonzero(drawn & (model.geom_type == mujoco.mjtGeom.mjGEOM_MESH))
        model.vis.quality.offsamples, model.light_castshadow[:], model.mat_reflectance[:] = 0, False, 0
        model.vis.global_.offwidth = model.vis.global_.offheight = size

    def pose(self, data: Any) -> Pose:
        """The scene as it is now, to be rendered at any later time."""
        return {name: getattr(data, name).copy() for name in _MOVING} | {"site_rgba": self._model.site_rgba.copy()}

    def render(self, camera: str, pose: Pose) -> np.ndarray:
        model = self._model
        if self._renderer is None:
            self._renderer = self._mujoco.Renderer(model, self._size, self._size)
            atexit.register(self.close)  # before EGL's own clean-up, after which freeing prints tracebacks
        for name in _MOVING:
            getattr(self._data, name)[:] = pose[name]
        groups, colours = model.geom_group.copy(), model.site_rgba.copy()
        model.geom_group[self._unseen(camera)], model.site_rgba[:] = _HIDDEN, pose["site_rgba"]
        self._renderer.update_scene(self._data, camera, self._option)
        model.geom_group[:], model.site_rgba[:] = groups, colours
        return self._renderer.render()

    def _unseen(self, camera: str) -> np.ndarray:
        """The meshes whose boxes lie wholly outside the picture."""
        boxes, pixel = corners(self._model, self._data, self._meshes), 1 / self._size
        place, depth = np.split(project(self._model, self._data, camera, boxes), [2], axis=-1)
        return self._meshes[((place < -pixel * depth).all(1) | (place > (1 + pixel) * depth).all(1)).any(1)]

    def close(self) -> None:
        if self._renderer is not None:
            atexit.unregister(self.close)
            close_renderer(self._renderer)
            self._renderer = None
