"""The planner's own geometry, against MuJoCo, brute force and answers worked out by hand."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from ravla.motion.franka import BODIES, HOME, MOVING, TIP, arm, moved, pose
from ravla.motion.kinematics import arrived, hand_pose, places
from ravla.motion.losses import MotionObjective, signed_distance
from ravla.motion.network import MotionNetwork
from ravla.motion.obstacles import MARGIN, Obstacles, without_arm
from ravla.motion.occupancy import OccupancyMap
from ravla.motion.paths import STRIDE, dense, split
from ravla.motion.refinement import reach
from ravla.motion.scenes import DOWN, KINDS, Scene, block, new_scene, surface
from ravla.motion.settings import MotionConfig
from ravla.motion.world import World

CAMERA = np.array([[1.5, 0, 0.4], [0, 0, 0.4]])
POSTURES = np.random.default_rng(0).uniform(*arm().limits, (400, 7))


def exact_gaps(joints, points):
    spheres = arm().spheres[arm().firsts[MOVING] :]
    return np.array([(cdist(centres, points).min(1) - spheres[:, 3]).min() for centres in places(joints, spheres)])


def test_three_kinematics_agree():
    world, objective = World(Scene(np.empty((0, 8)), CAMERA)), MotionObjective(MotionNetwork(MotionConfig()))
    for joints in POSTURES[:5]:
        world.place(joints)
        tip = world.data.body(TIP)
        assert np.allclose(hand_pose(joints), pose(tip.xmat, tip.xpos), atol=1e-6)
    points = objective.surface(torch.tensor(POSTURES[:5], dtype=torch.float32))
    assert np.allclose(points, places(POSTURES[:5], objective._surface), atol=1e-5)


def test_the_spheres_hold_the_arm():
    for body in range(len(BODIES)):
        spheres, points = arm().spheres[slice(*arm().firsts[body : body + 2])], arm().surface
        outside = (cdist(points[points[:, 3] == body, :3], spheres[:, :3]) - spheres[:, 3]).min(1)
        assert outside.max() < 0.005 and (outside > 0).mean() < 0.03


@pytest.mark.parametrize("kind", KINDS)
def test_what_the_planner_calls_clear_mujoco_does_too(kind):
    scene = new_scene(kind, np.random.default_rng(1))
    world, obstacles = World(scene), Obstacles(surface(scene.solids))
    clear = np.array([obstacles.clear(joints[None]) for joints in POSTURES])
    hit = np.array([world.collides(joints[None]) for joints in POSTURES])
    assert hit.sum() > 40 and clear.sum() > 0.8 * (~hit).sum()
    assert not (clear & hit).any()


def test_the_exact_check_and_the_estimate_against_brute_force():
    points = surface(block((0.3, 0.4), (-0.2, 0.2), (0.2, 0.7))[None], 0.02)
    obstacles, path = (
        Obstacles(points, -0.5),
        dense(np.array([HOME + np.eye(7)[0] * turn for turn in (1.5, 0.3)]), 0.02),
    )
    gaps = exact_gaps(path, points)
    assert gaps[0] > MARGIN and gaps.min() < 0
    for end in range(1, len(path), 3):
        assert obstacles.keeps(path[:end], 0.01) == (gaps[:end].min() >= 0.01)
    error = (obstacles.proximity(path).gap - gaps.clip(max=MARGIN))[gaps > 0]
    assert error.min() > -1e-9 and error.max() < 0.008


def test_the_push_is_the_way_down_the_cost():
    obstacles = Obstacles(hand_pose(HOME)[None, :3, 3] + [0.03, 0.02, 0])
    slopes = [np.subtract(*obstacles.proximity(np.array([HOME - h, HOME + h])).cost) / 2e-6 for h in 1e-6 * np.eye(7)]
    assert np.abs(slopes).max() > 0.05
    assert np.allclose(obstacles.proximity(HOME).push, slopes, atol=1e-4)


def test_no_part_moves_further_than_the_stride_between_checks():
    path = dense(POSTURES[:3])
    assert np.linalg.norm(np.diff(places(path, arm().spheres), axis=0), axis=-1).max() <= STRIDE
    first, rest = split(POSTURES[:3], 0.3)
    assert np.array_equal(first[0], POSTURES[0]) and np.array_equal(rest, POSTURES[1:3])


def test_inverse_kinematics_arrives():
    target = pose(DOWN, np.array([0.4, 0.3, 0.2]))
    assert arrived(reach(HOME, target, Obstacles(np.empty((0, 3)))), target, 1e-4, 0.1)


def test_signed_distances_to_a_turned_box_and_a_cylinder():
    box, cylinder = [0, 0, 0, 1, 2, 3, np.pi / 2, 0], [10, 0, 0, 1, 1, 2, 0, 1]
    points = [[0, 0, 0], [3, 0, 0], [5, 5, 0], [10, 0, 1.5], [13, 4, 0], [10, 4, 6]]
    distances = signed_distance(torch.tensor([points]), torch.tensor([[box, cylinder]]))
    assert np.allclose(distances, [[-1, 1, 5, -0.5, 4, 5]], atol=1e-4)


def test_the_camera_sees_only_what_faces_it_and_the_rest_is_a_risk():
    box = block((0.6, 0.7), (-0.6, -0.3), (0.01, 0.7))
    cloud = World(Scene(box[None], CAMERA)).cloud(HOME, np.random.default_rng(0))
    seen = without_arm(cloud, HOME, 0)
    assert ((cloud[:, 0] < 0.5) & (cloud[:, 2] > 0.1)).sum() > 200  # the arm
    assert len(seen) > 500 and (np.abs(seen - box[:3]) < box[3:6] + 0.01).all()
    assert not ((seen[:, 0] < 0.68) & (seen[:, 1] < -0.32)).any()

    occupancy, obstacles = OccupancyMap(0), Obstacles(np.empty((0, 3)))
    occupancy.add(HOME, cloud, CAMERA[0])
    hidden, shown = (reach(HOME, pose(DOWN, np.array([0.45, y, 0.3])), obstacles) for y in (-0.5, -0.1))
    obstacles.risk = occupancy.risk()
    assert obstacles.proximity(hidden).cost > 5 * obstacles.proximity(shown).cost
    behind = moved(pose(np.diag([-1, 1, 1]), [0, -0.8, 0]), CAMERA[:1])[0]
    occupancy.add(
        HOME, World(Scene(box[None], np.array([behind, box[:3]]))).cloud(HOME, np.random.default_rng(0)), behind
    )
    before, obstacles.risk = obstacles.proximity(hidden).cost, occupancy.risk()
    assert obstacles.proximity(hidden).cost < before / 2
