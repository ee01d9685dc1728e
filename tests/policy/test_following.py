from types import SimpleNamespace

import numpy as np
import pytest

from ravla import RobotSpec
from ravla.policy.playback import Playback
from ravla.robots.aiming import Match, aimed_chunk
from ravla.robots.grasps import Grasps
from ravla.robots.stalls import Stalls
from ravla.robots.statistics import Statistics

SPEC = RobotSpec("r", ("c",), 20, 4, 4, orientations=(2,), grippers=(3,), gripper_actions=(3,), window=4, stride=2)


def reach(x, turn=0.0):
    """To (x, 1) while turning, and then the gripper closes."""
    progress = np.minimum(np.arange(30) / 20, 1)
    states = np.stack([x * progress, progress, turn * progress**3, np.arange(30) < 22], 1).astype(np.float32)
    return SimpleNamespace(states=states, actions=10 * np.diff(states, axis=0, append=states[-1:]))


MOTION = Statistics.fit([reach(x, turn) for x in (-1, 1) for turn in (-1, 1)], SPEC)


class Shown:
    spec, segments = SPEC, 15

    def __init__(self, grip):
        self.states, self.actions = reach(0.5).states, reach(0.5).actions
        self.actions[:, 3] = grip

    def __len__(self):
        return 30


def course_after_slips(shown, step):
    task = SimpleNamespace(spec=SPEC, stalls=Stalls(shown, MOTION, SPEC), grasps=Grasps(shown, MOTION, SPEC, None))
    playback = Playback(task, shown[0].states[0], [(one, step) for one in shown], retries=2)
    for _ in range(4):
        playback.follow([(shown[0], step)], [Match(shown[0], step, 0, np.zeros(2), slipped=1.0)])
    playback.judge(MOTION, compares=True)
    return playback


def test_the_next_try_follows_another_demonstration():
    shown = [Shown(1), Shown(1), Shown(1)]
    assert course_after_slips(shown, 10).places == [(shown[1], 0)]


def test_leaving_what_was_put_down_is_no_slip():
    holds, releases = Shown(np.repeat([-1, 1, 1], 10)), Shown(np.repeat([-1, 1, -1], 10))
    assert course_after_slips([holds], 31).returning and course_after_slips([releases], 15).returning
    assert not course_after_slips([releases], 31).returning


def test_a_turned_hand_is_steered_back_but_not_shifted():
    shown = reach(0.5)
    change = aimed_chunk(Match(shown, 4, 2, np.float32([0.05, 0])), shown.states[4] + [0, 0, 0.02, 0], MOTION, SPEC)[0]
    assert SPEC.positions == (0, 1)
    assert change - shown.actions[4] == pytest.approx([0.15, 0, -0.06, 0], abs=0.01)
