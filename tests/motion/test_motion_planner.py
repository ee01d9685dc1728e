import shutil

import numpy as np
import pytest

from ravla.core.errors import CheckpointError, ConfigError, ObservationError
from ravla.motion import HOME, NoPathError, Planner, hand_pose
from ravla.motion.evaluation import MotionSetup, run_seed
from ravla.motion.franka import pose
from ravla.motion.kinematics import arrived
from ravla.motion.library import LIBRARY, Library
from ravla.motion.obstacles import Obstacles
from ravla.motion.planner import BUNDLED, SOURCES
from ravla.motion.refinement import reach
from ravla.motion.scenes import DOWN, Scene, block, surface
from ravla.motion.world import SimulatedArm, World

WALL = block((0.35, 0.8), (-0.02, 0.02), (0, 0.35))
CAMERA = np.array([[1.4, 0.5, 1.2], [0.4, 0, 0.2]])
TARGET = pose(DOWN, np.array([0.5, 0.3, 0.15]))
START, END = (reach(HOME, pose(DOWN, np.array([0.5, y, 0.15])), Obstacles(np.empty((0, 3)))) for y in (-0.3, 0.3))
CLOUD = surface(WALL[None])


@pytest.mark.parametrize("source", SOURCES)
def test_each_source_finds_a_way_over_a_wall(planner, source):
    world = World(Scene(WALL[None], CAMERA))
    path = Planner(planner.network, planner.library, sources=[source]).plan(START, CLOUD, TARGET)
    assert world.collides(np.array([START, END])) and not world.collides(path)
    assert np.array_equal(path[0], START) and arrived(path[-1], TARGET)


def test_a_posture_as_the_target_is_met_joint_by_joint(planner):
    assert np.allclose(planner.plan(START, CLOUD, END)[-1], END)


def test_a_target_where_the_hand_already_is(planner):
    path = planner.plan(START, CLOUD, hand_pose(START))
    assert arrived(path[-1], hand_pose(START)) and np.abs(path - START).max() < 0.1


def test_there_is_no_plan_into_a_closed_box_nor_out_of_reach(planner):
    with pytest.raises(NoPathError, match="is clear of the cloud"):
        planner.plan(START, surface(block((0.3, 0.7), (0.1, 0.5), (0, 0.45))[None]), TARGET)
    with pytest.raises(NoPathError, match="No posture"):
        planner.plan(START, CLOUD, pose(DOWN, np.array([1.5, 0, 0.2])))


def test_the_floor_holds_though_no_camera_sees_it(planner):
    low = pose(DOWN, np.array([0.5, -0.3, -0.1]))
    with pytest.raises(NoPathError):
        planner.plan(START, CLOUD, low)
    assert arrived(Planner(planner.network, planner.library, floor=-0.2).plan(START, CLOUD, low)[-1], low)


def test_a_move_goes_around_what_appears_on_the_way(planner):
    world = World(Scene(WALL[None], CAMERA))

    class Surprised(SimulatedArm):
        def look(self):
            world.move_solid(0, WALL[:3] + np.array([0, 0, 5]) * (len(self.path) == 1))
            return super().look()

    robot = Surprised(world, START)
    first = planner.plan(*robot.look()[:2], TARGET)
    planner.move(robot, TARGET)
    assert world.collides(first) and not world.collides(robot.path) and arrived(robot.path[-1], TARGET)


def test_a_step_into_the_cloud_is_not_taken(planner, monkeypatch):
    monkeypatch.setattr(planner.network, "step", lambda joints, *_: joints + 0.15 * np.eye(7)[0])
    world, joints = World(Scene(WALL[None], CAMERA)), START
    for _ in range(8):
        before, joints = joints, planner.step(joints, CLOUD, TARGET)
        assert not world.collides(np.array([before, joints]))
    assert joints[0] > START[0] + 0.1


def test_the_library_finds_a_path_by_its_scene_and_in_reverse():
    middles = [HOME, HOME + 0.3]
    paths, clouds = np.array([[START, middle, END] for middle in middles]), np.array([CLOUD, CLOUD + 0.3])
    library = Library.of(paths, np.arange(2), clouds)
    for cloud, middle in zip(clouds, middles, strict=True):
        found = library.search(cloud, END, hand_pose(START), 10)
        assert len(found) == 4 and np.allclose(found[0, [0, -1]], [END, START], atol=0.02)
        assert np.linalg.norm(found[0] - middle, axis=1).min() < 0.2


def test_unseen_problems_are_solved_where_a_straight_line_collides():
    for seed in (700_001, 700_002, 700_003):
        (ours, _), (line, _) = run_seed([MotionSetup(), MotionSetup("straight")], seed)
        assert ours.success and not ours.collision
        assert line.collision and not line.success


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"joints": np.zeros(9)}, "without the fingers"),
        ({"joints": np.degrees(START)}, "radians"),
        ({"joints": START * np.nan}, "Joint 1 is at nan"),
        ({"joints": "home"}, "not numbers"),
        ({"cloud": CLOUD.T}, "shape"),
        ({"cloud": CLOUD[:0]}, "no reading"),
        ({"cloud": CLOUD * np.nan}, "no reading"),
        ({"cloud": CLOUD * 1000}, "millimetres"),
        ({"cloud": np.broadcast_to(1.0, (10**9, 3))}, "more than 5,000,000"),
        ({"target": np.zeros(3)}, "4 x 4"),
        ({"target": TARGET.T}, "not a rotation and a position"),
        ({"target": np.zeros(7)}, "target's joint 4"),
        ({"camera": np.eye(4)}, "position"),
    ],
)
def test_wrong_input_is_named(planner, change, message):
    with pytest.raises(ObservationError, match=message):
        planner.plan(**{"joints": START, "cloud": CLOUD, "target": TARGET} | change)


def test_pixels_with_no_reading_are_left_out(planner):
    picture = np.stack([CLOUD, CLOUD * np.nan])
    assert np.array_equal(planner.plan(START, picture, TARGET), planner.plan(START, CLOUD, TARGET))


def test_a_missing_or_damaged_checkpoint_and_wrong_settings(tmp_path):
    with pytest.raises(CheckpointError, match="no motion checkpoint"):
        Planner.load(tmp_path)
    shutil.copytree(BUNDLED, tmp_path, dirs_exist_ok=True)
    (tmp_path / LIBRARY).write_bytes((BUNDLED / LIBRARY).read_bytes()[:-1] + b"?")
    with pytest.raises(CheckpointError, match="damaged"):
        Planner.load(tmp_path)
    with pytest.raises(ConfigError, match="floor"):
        Planner.load(floor=0.5)
    assert sum(file.stat().st_size for file in BUNDLED.iterdir()) < 10**7
