"""RRT-Connect and farthest-point sampling, on cases whose answers are known."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from ravla.motion.kernels import farthest_points
from ravla.motion.rrt import connect

START, SAMPLES = np.array([0.1, 0.1]), np.random.default_rng(0).random((1000, 2))


def wall(height):
    """In the unit square, at x = 0.5, from the floor up to `height`."""

    def free(one, other):
        x, y = np.linspace(one, other, 100).T
        return not ((np.abs(x - 0.5) < 0.02) & (y <= height)).any()

    return free


@pytest.mark.parametrize("first", range(4))
def test_a_path_goes_over_a_wall_in_free_strides(first):
    goal, free = np.array([0.9, 0.1]), wall(0.8)
    path = connect(START, goal[None], SAMPLES[first:], free, 0.1)
    assert np.array_equal(path[[0, -1]], [START, goal]) and path[:, 1].max() > 0.8
    strides = np.linalg.norm(np.diff(path, axis=0), axis=1)
    assert strides.min() > 0 and strides.max() < 0.1 + 1e-9 and all(map(free, path, path[1:]))


def test_only_a_goal_on_this_side_of_a_closed_wall_is_reached():
    goals = np.array([[0.6, 0.1], [0.1, 0.9]])
    assert connect(START, goals[:1], SAMPLES, wall(1), 0.1) is None
    assert np.array_equal(connect(START, goals, SAMPLES, wall(1), 0.1)[-1], goals[1])


def test_each_pick_is_the_farthest_from_the_earlier_ones():
    clouds = np.random.default_rng(0).random((3, 3, 200), np.float32)
    for cloud, picks in zip(clouds.mT, farthest_points(clouds, 20), strict=True):
        assert picks.tolist() == [0, *(cdist(cloud, cloud[picks[:n]]).min(1).argmax() for n in range(1, 20))]


def test_a_tie_goes_to_the_last_point_as_when_the_bundled_weights_were_trained():
    line = np.zeros((1, 3, 5), np.float32)
    line[0, 0] = [0, 1, -1, 1, 0]
    assert farthest_points(line, 4).tolist() == [[0, 3, 2, 4]]
