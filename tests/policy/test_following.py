from types import SimpleNamespace

import numpy as np
import pytest

from ravla import RobotSpec
from ravla.policy.playback import Playback
from ravla.robots.aiming import Match, aimed_chunk
from ravla.robots.grasps import Grasps
from ravla.robots.limits import Limits
from ravla.robots.stalls import Stalls
from ravla.robots.statistics import Statistics

SPEC = RobotSpec("r", ("c",), 20, 4, 4, orientations=(2,), grippers=(3,), gripper_actions=(3,), window=4, stride=2)


def reach(x, turn=0.0):
    """To (x, 1) while turning, and then the gripper closes."""
    progress = np.minimum(np.arange(30) / 20, 1)
    states = np.stack([x * progress, progress, turn * progress**3, np.arange(30) < 22], 1).astype(np.float32)
    return SimpleNamespace(states=states, actions=10 * np.diff(states, axis=0, append=states[-1:]))


STATS = Statistics.fit([reach(x, turn) for x in (-1, 1) for turn in (-1, 1)], SPEC)


class Demo:
    spec, segments = SPEC, 15

    def __init__(self, grip):
        self.states, self.actions = reach(0.5).states, reach(0.5).actions
        self.actions[:, 3] = grip

    def __len__(self):
        return 30


def task_of(demos):
    known = demos, STATS, SPEC
    return SimpleNamespace(spec=SPEC, stalls=Stalls(*known), grasps=Grasps(*known, None), limits=Limits(*known, None))


def playback_after_slips(demos, step):
    playback = Playback(task_of(demos), demos[0].states[0], [(one, step) for one in demos], retries=2)
    for _ in range(4):
        playback.follow([Match(demos[0], step, 0, np.zeros(2), slipped=1.0)])
    playback.judge(STATS, compares=True)
    return playback


def test_the_next_try_follows_another_demonstration():
    demos = [Demo(1), Demo(1), Demo(1)]
    assert playback_after_slips(demos, 10).places == [(demos[1], 0)]


def test_nothing_slips_after_the_demonstrations_end():
    assert playback_after_slips([Demo(1)], 15).returning and not playback_after_slips([Demo(1)], 31).returning


@pytest.mark.parametrize(("step", "at", "done"), [(31, 29, True), (31, 5, False), (15, 15, False)])
def test_an_arm_that_stops_at_the_end_is_done_and_elsewhere_tries_again(step, at, done):
    demos = [Demo(1)]
    playback = Playback(task_of(demos), demos[0].states[at], [(demos[0], step)], retries=2)
    playback._farthest, playback._waited = step, 1000
    playback.judge(STATS, compares=True)
    assert (playback.done, bool(playback.returning)) == (done, not done)


def test_a_turned_hand_is_steered_back_but_not_shifted():
    demos = reach(0.5)
    change = aimed_chunk(Match(demos, 4, 2, np.float32([0.05, 0])), demos.states[4] + [0, 0, 0.02, 0], STATS, SPEC)[0]
    assert SPEC.positions == (0, 1)
    assert change - demos.actions[4] == pytest.approx([0.15, 0, -0.06, 0], abs=0.01)
