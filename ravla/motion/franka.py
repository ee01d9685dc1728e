"""The Franka Panda, as its URDF describes it: the chain, points on its surface, and spheres that cover it.

The base is the origin, with z up. A hand pose is a 4 x 4 matrix at the point between the fingertips, whose z axis
points out of the hand. The fingers are taken to be open.
"""

import re
from contextlib import suppress
from functools import cache
from importlib.metadata import distribution
from itertools import count, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist

from ravla.core.errors import SimulatorError
from ravla.sim.rendering import choose_backend

with suppress(SimulatorError):  # only videos need to draw, but MuJoCo chooses how when it is imported
    choose_backend()
import mujoco

HOME = np.array([0, -0.785, 0, -2.356, 0, 1.571, 0.785])
OPEN = 0.04  # each finger's travel
TIP = "panda_hand_tcp"
LINKS = [f"panda_link{number}" for number in range(8)]
BODIES = [*LINKS, "panda_hand", "panda_leftfinger", "panda_rightfinger"]  # the last three ride on link 7
HAND = len(LINKS)  # the first of them
MOVING = 2  # the first body that can meet an obstacle: the base is fixed, and link 1 only turns on the spot
# The pairs of BODIES that can touch.
TOUCHING = [*product(range(3), range(5, len(BODIES))), *product([5], range(HAND, len(BODIES)))]
BULGES = [0.02] * 3 + [0.015] * 5 + [0.01] + [0.007] * 2  # the most that a body's spheres stand out of it
DENSITY = 8000  # surface points on a square metre


class Arm(NamedTuple):
    """Plain arrays, for compiled code. Frame n is that of link n; places are in their own frame."""

    origins: np.ndarray  # (8, 4, 4): each joint in the frame before it, and then the tip in frame 7
    limits: np.ndarray  # (2, 7)
    spheres: np.ndarray  # (spheres, 5): x, y, z, radius and frame, by body
    firsts: np.ndarray  # (bodies + 1,): each body's first sphere
    bounds: np.ndarray  # (bodies, 5): one sphere around each body's
    touching: np.ndarray  # (pairs, 2)
    surface: np.ndarray  # (points, 5): x, y, z, body and frame, in random order


def urdf() -> str:
    """Without friction and visual meshes, and with whole paths to the other meshes."""
    share = Path(str(distribution("example-robot-data").locate_file("cmeel.prefix/share")))
    text = (share / "example-robot-data/robots/panda_description/urdf/panda.urdf").read_text()
    return re.sub("<visual>.*?</visual>|<dynamics.*?/>", "", text, flags=re.S).replace("package:/", share.as_posix())


def new_spec() -> Any:
    """The arm alone, as a `mujoco.MjSpec` to add to."""
    options = '<mujoco><compiler strippath="false" fusestatic="false" discardvisual="false"/></mujoco></robot>'
    names = count()
    text = re.sub("<collision>", lambda _: f'<collision name="hull{next(names)}">', urdf())  # or MuJoCo warns
    return mujoco.MjSpec.from_string(text.replace("</robot>", options))


@cache
def arm() -> Arm:
    model = new_spec().compile()
    data = mujoco.MjData(model)
    data.qpos[7:] = OPEN
    mujoco.mj_kinematics(model, data)
    poses = [pose(data.body(name).xmat, data.body(name).xpos) for name in [*LINKS, TIP]]
    rng, spheres, bounds, surface = np.random.default_rng(0), [], [], []
    for body, name in enumerate(BODIES):
        frame = min(body, 7)
        corners = np.concatenate(
            [_corners(model, data, geom) for geom in np.flatnonzero(model.geom_bodyid == model.body(name).id)]
        )
        hull = ConvexHull(moved(np.linalg.inv(poses[frame]), corners))
        points = _on(hull, int(hull.area * DENSITY), rng)
        cover = _cover(hull, BULGES[body], rng)
        centre = (hull.min_bound + hull.max_bound) / 2
        bounds.append([*centre, (np.linalg.norm(cover[:, :3] - centre, axis=1) + cover[:, 3]).max(), frame])
        spheres.append(np.c_[cover, np.full(len(cover), frame)])
        surface.append(np.c_[points, np.tile([body, frame], (len(points), 1))])
    return Arm(
        np.linalg.inv(poses[:-1]) @ poses[1:],
        model.jnt_range[:7].T.copy(),
        np.concatenate(spheres),
        np.cumsum([0, *map(len, spheres)]),
        np.array(bounds),
        np.array(TOUCHING),
        rng.permutation(np.concatenate(surface)),
    )


def pose(rotation: np.ndarray, position: np.ndarray) -> np.ndarray:
    return np.r_[np.c_[np.reshape(rotation, (3, 3)), position], [[0, 0, 0, 1]]]


def moved(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`points` (n, 3) under each of `poses` (..., 4, 4), as (..., n, 3)."""
    return points @ poses[..., :3, :3].swapaxes(-1, -2) + poses[..., None, :3, 3]


def _corners(model: Any, data: Any, geom: np.integer) -> np.ndarray:
    if (mesh := model.geom_dataid[geom]) < 0:
        own = np.array(list(product((-1, 1), repeat=3))) * model.geom_size[geom]
    else:
        own = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    return moved(pose(data.geom_xmat[geom], data.geom_xpos[geom]), own)


def _on(hull: ConvexHull, count: int, rng: np.random.Generator) -> np.ndarray:
    triangles = hull.points[hull.simplices]
    areas = np.linalg.norm(np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]), axis=1)
    chosen = triangles[rng.choice(len(areas), count, p=areas / areas.sum())]
    return np.einsum("nc,ncx->nx", rng.dirichlet(np.ones(3), count), chosen)


def _cover(hull: ConvexHull, bulge: float, rng: np.random.Generator) -> np.ndarray:
    """(spheres, 4): few spheres that hold the hull's surface, chosen greedily."""
    points = np.r_[hull.points[hull.vertices], _on(hull, 800, rng)]
    centres = rng.uniform(hull.min_bound, hull.max_bound, (1000, 3))
    centres = np.r_[centres, points[::4] + 0.25 * (points.mean(0) - points[::4]), hull.points[hull.vertices]]
    depths = -(centres @ hull.equations[:, :3].T + hull.equations[:, 3]).max(1)
    spheres = np.c_[centres, depths + bulge][depths > -1e-9]
    holds, chosen = cdist(spheres[:, :3], points) <= spheres[:, 3:], []
    while holds.any():
        chosen.append(holds.sum(1).argmax())
        holds = holds[:, ~holds[chosen[-1]]]
    return spheres[chosen]
