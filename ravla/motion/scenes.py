"""Procedural furniture in front of the arm: a tabletop, a cubby or a dresser, with the regions to reach into.

A solid or a region is a row of 8 numbers: its centre, its half sizes, its turn about z, and 1 for an upright cylinder.
"""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from ravla.motion.franka import moved, pose

KINDS = ("tabletop", "cubby", "dresser")
DOWN, FORWARD = np.diag([1.0, -1, -1]), np.array([[0, 0, 1.0], [0, -1, 0], [1, 0, 0]])  # orientations of the hand
Span = tuple[float, float]


@dataclass(frozen=True)
class Scene:
    solids: np.ndarray  # (n, 8)
    camera: np.ndarray  # (2, 3): where the depth camera is, and what it looks at
    regions: np.ndarray = field(default_factory=lambda: np.empty((0, 8)))  # where targets lie
    approach: np.ndarray = field(default_factory=DOWN.copy)  # about how the hand is turned there


def block(x: Span, y: Span, z: Span) -> np.ndarray:
    spans = np.array([x, y, z], float)
    return np.r_[spans.mean(1), np.ptp(spans, axis=1) / 2, 0, 0]


def frame_of(row: np.ndarray) -> np.ndarray:
    cos, sin = np.cos(row[6]), np.sin(row[6])
    return pose(np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]), row[:3])


def holds(region: np.ndarray, point: np.ndarray) -> bool:
    return bool((np.abs((point - region[:3]) @ frame_of(region)[:3, :3]) <= region[3:6]).all())


def new_scene(kind: str, rng: np.random.Generator) -> Scene:
    return {"tabletop": _tabletop, "cubby": _cubby, "dresser": _dresser}[kind](rng)


def new_targets(scene: Scene, regions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A hand pose in each of `regions`, tilted by up to about 15° and rolled by up to 90°."""
    poses, rows = np.array([frame_of(row) for row in scene.regions])[regions], scene.regions[regions]
    shares = rng.uniform(-1, 1, (2, len(regions), 3))
    poses[:, :3, 3] = moved(poses, (shares[0] * (rows[:, 3:6] - 0.015))[:, None])[:, 0]
    poses[:, :3, :3] = scene.approach @ Rotation.from_euler("ZYX", shares[1] * [90, 11, 11], degrees=True).as_matrix()
    return poses


def surface(solids: np.ndarray, spacing: float = 0.012) -> np.ndarray:
    """Points on every face, seen or not: what the experts plan against."""
    points = []
    for row in solids:
        x, y, z = (np.linspace(-half, half, int(2 * half / spacing) + 2) for half in row[3:6])
        faces = ((x[[0, -1]], y, z), (x, y[[0, -1]], z), (x, y, z[[0, -1]]))
        own = np.concatenate([np.stack(np.meshgrid(*face), -1).reshape(-1, 3) for face in faces])
        if row[7]:  # pull the square's corners in
            own[:, :2] *= row[3] / np.linalg.norm(own[:, :2], axis=1, keepdims=True).clip(min=row[3])
        points.append(moved(frame_of(row), own))
    return np.concatenate(points)


def _tabletop(rng: np.random.Generator) -> Scene:
    """A table, half of the time with a side table, and 6 to 15 boxes and cylinders."""
    top, side = float(rng.choice([0.01, rng.uniform(0.02, 0.3)])), rng.choice([-1, 1])
    tables = [block((rng.uniform(0.28, 0.36), 1.1), (-0.75, 0.75), (0, top))]
    if rng.random() < 0.5:
        tables.append(block((-0.3, 0.28), (side * rng.uniform(0.32, 0.4), side * 0.85), (0, top)))
    objects: list[np.ndarray] = []
    for _ in range(rng.integers(6, 16)):
        for _ in range(20):
            table, cylinder = tables[rng.integers(3) % len(tables)], rng.random() < 0.3
            half = np.r_[rng.uniform(0.025, 0.08, 2)[[0, int(not cylinder)]], rng.uniform(0.025, 0.2)]
            place = table[:2] + rng.uniform(-1, 1, 2) * (table[3:5] - 0.08)
            apart = all(np.linalg.norm(place - o[:2]) > np.hypot(*half[:2]) + np.hypot(*o[3:5]) for o in objects)
            if apart and np.linalg.norm(place) < 0.9:
                objects.append(np.r_[place, top + half[2], half, rng.uniform(0, np.pi), cylinder])
                break
    regions = [np.r_[table[:2], top + 0.1, table[3:5], 0.09, 0, 0] for table in tables]
    eye = np.array([rng.uniform(0.9, 1.3), rng.uniform(-0.6, 0.6), rng.uniform(1.2, 1.5)])
    return Scene(np.array(tables + objects), np.array([eye, [0.4, 0, top]]), np.array(regions))


def _cubby(rng: np.random.Generator) -> Scene:
    """Two shelves of two holes. Either divider may be missing."""
    front, half, wall = rng.uniform(0.45, 0.62), rng.uniform(0.45, 0.7), rng.uniform(0.005, 0.01)
    depth, bottom = (front, front + rng.uniform(0.2, 0.35)), rng.uniform(0.05, 0.25)
    top = bottom + rng.uniform(0.55, 0.75)
    ys, zs = [-half, rng.uniform(-0.1, 0.1), half], [bottom, (bottom + top) / 2 + rng.uniform(-0.04, 0.04), top]
    if rng.random() < 0.3:
        (ys, zs)[rng.integers(2)].pop(1)
    solids = [block((depth[1], depth[1] + 2 * wall), (-half, half), (bottom, top))]
    solids += [block(depth, (y - wall, y + wall), (0 if abs(y) == half else bottom, top)) for y in ys]
    solids += [block(depth, (-half, half), (z - wall, z + wall)) for z in zs]
    regions = [block((front + 0.03, depth[1]), y, z) for y in pairwise(ys) for z in pairwise(zs)]
    eye = np.array([rng.uniform(-0.8, -0.5), rng.choice([-1, 1]) * rng.uniform(0.45, 0.7), rng.uniform(0.8, 1.1)])
    return _turned(solids, regions, FORWARD, np.array([eye, [front, 0, 0.45]]), rng.uniform(-0.35, 0.35))


def _dresser(rng: np.random.Generator) -> Scene:
    """A chest of 2 or 3 columns and as many rows, with two drawers pulled out that are not above each other."""
    front, half, top, wall = rng.uniform(0.6, 0.8), rng.uniform(0.4, 0.6), rng.uniform(0.55, 0.85), 0.012
    depth, columns = rng.uniform(0.35, 0.45), rng.integers(2, 4)
    ys = np.linspace(-half, half, columns + 1) + np.r_[0, rng.uniform(-0.03, 0.03, columns - 1), 0]
    solids, regions = [block((front, front + depth), (-half, half), (0, top))], []
    for column in rng.permutation(columns)[:2]:
        zs = np.linspace(0.03, top - 0.02, rng.integers(3, 5))
        row, x = rng.integers(len(zs) - 1), (front - depth * rng.uniform(0.7, 0.9), front)
        y, z = (ys[column] + 0.01, ys[column + 1] - 0.01), (zs[row], zs[row + 1] - 0.01)
        solids += [block((x[0] - wall, x[0]), y, z), block(x, y, (z[0], z[0] + wall))]
        solids += [block(x, (edge, edge + wall), (z[0], z[1] - 0.02)) for edge in (y[0], y[1] - wall)]
        regions.append(block(x, y, (z[0] + wall, z[1] - 0.03)))
    eye = np.array([rng.uniform(-0.3, 0.0), rng.choice([-1, 1]) * rng.uniform(0.4, 0.7), rng.uniform(1.4, 1.6)])
    return _turned(solids, regions, DOWN, np.array([eye, [front - 0.1, 0, 0.4]]), rng.uniform(-0.8, 0.8))


def _turned(solids: list, regions: list, approach: np.ndarray, camera: np.ndarray, angle: float) -> Scene:
    """The scene, swung around the arm."""
    swing = frame_of(np.r_[np.zeros(6), angle])
    rows = [
        np.c_[moved(swing, a[:, :3]), a[:, 3:6], a[:, 6] + angle, a[:, 7]] for a in map(np.array, (solids, regions))
    ]
    return Scene(rows[0], moved(swing, camera), rows[1], swing[:3, :3] @ approach)
