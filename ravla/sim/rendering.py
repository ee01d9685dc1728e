"""MuJoCo's pictures without a screen. Without a GPU their cost is in triangles, so none is drawn that cannot show."""

import atexit
import os
import sys
from ctypes.util import find_library
from itertools import product
from typing import Any

import numpy as np

from ravla.errors import SimulatorError

Pose = dict[str, np.ndarray]  # all that differs between two pictures of one model
_MOVING = ("geom_xpos", "geom_xmat", "site_xpos", "site_xmat", "cam_xpos", "cam_xmat", "light_xpos", "light_xdir")
_CUBE = np.array(list(product((-1, 1), repeat=3)))
_WHOLE = np.array([[0, 0], [1, 1]])
_HIDDEN = 0  # the group of robosuite's collision shapes, which are not drawn


def choose_backend() -> None:
    """Call this before importing MuJoCo, which reads the choice once."""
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


class Cameras:
    """The very pixels that robosuite would render of `model`, top row first."""

    def __init__(self, model: Any, size: int) -> None:
        import mujoco

        self._mujoco, self._model, self._size = mujoco, model, size
        self._data, self._option = mujoco.MjData(model), mujoco.MjvOption()
        self._option.geomgroup[_HIDDEN] = 0
        self._renderer: Any = None
        drawn = self._option.geomgroup[model.geom_group] > 0
        kinds = mujoco.mjtGeom
        self._meshes = np.flatnonzero(drawn & (model.geom_type == kinds.mjGEOM_MESH))
        flat = np.isin(model.geom_type, [int(kinds.mjGEOM_PLANE), int(kinds.mjGEOM_BOX)])
        shiny = (model.geom_matid >= 0) & (model.mat_reflectance[model.geom_matid] > 0)
        self._mirrors = np.flatnonzero(drawn & flat & shiny)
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
        unseen, reflections = self._cull(camera)
        groups, colours = model.geom_group.copy(), model.site_rgba.copy()
        model.geom_group[unseen], model.site_rgba[:] = _HIDDEN, pose["site_rgba"]
        self._renderer.update_scene(self._data, camera, self._option)
        model.geom_group[:], model.site_rgba[:] = groups, colours
        self._renderer.scene.flags[self._mujoco.mjtRndFlag.mjRND_REFLECTION] = reflections
        return self._renderer.render()

    def _cull(self, camera: str) -> tuple[np.ndarray, bool]:
        """The meshes that show neither directly nor in a mirror, and whether a mirror shows: that doubles the work."""
        model, data = self._model, self._data
        if model.light_castshadow.any():  # what is out of sight may still cast a shadow
            return self._meshes[:0], True
        boxes = corners(model, data, self._meshes)
        shown, reflections = self._within(camera, boxes, _WHOLE), False
        for mirror, box in zip(self._mirrors, corners(model, data, self._mirrors), strict=True):
            if self._within(camera, box[None], _WHOLE)[0]:
                normal = data.geom_xmat[mirror, 2::3]
                mirrored = boxes - 2 * (boxes @ normal - (box @ normal).max())[..., None] * normal
                shown, reflections = shown | self._within(camera, mirrored, self._window(camera, box)), True
        return self._meshes[~shown], reflections

    def _within(self, camera: str, boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
        """Which `boxes` may reach into a `window` of the picture, [[left, top], [right, bottom]]."""
        place, depth = np.split(project(self._model, self._data, camera, boxes), [2], axis=-1)
        low, high = window[0] - 1 / self._size, window[1] + 1 / self._size
        return ~((place < low * depth).all(1) | (place > high * depth).all(1)).any(1)

    def _window(self, camera: str, box: np.ndarray) -> np.ndarray:
        place, depth = np.split(project(self._model, self._data, camera, box), [2], axis=-1)
        return np.percentile(place / depth, [0, 100], axis=0).clip(0, 1) if depth.min() > 0 else _WHOLE

    def close(self) -> None:
        if self._renderer is not None:
            atexit.unregister(self.close)
            close_renderer(self._renderer)
            self._renderer = None
