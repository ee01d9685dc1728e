"""What is nobody's mistake ends in `failure`, with the robot holding still; and nothing moves faster than was shown."""

from concurrent.futures import Executor as Worker
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest
from picker import BLOCK, GOAL, OPEN, SHUT, TASK, Picker, bare, demonstration, play, taught, untaught, untrained

from ravla import Episode, RavlaError
from ravla.serving import Executor, HaltError, LocalPolicy, drive

KINDS = ["absolute", "delta"]


class AtOnce(Worker):
    def submit(self, work, *arguments):
        (future := Future()).set_result(work(*arguments))
        return future


def assert_holds(out, robot):
    assert (out.done, out.confidence) == (False, 0)
    assert np.allclose(out.chunk[:, :2], robot.state[:2] * (robot.actions == "absolute"), atol=1e-4)


@pytest.mark.parametrize("actions", KINDS)
def test_a_sound_run_is_done(actions):
    out = play(taught(actions), robot := Picker(actions))
    assert (out.done, out.failure, robot.closings) == (True, None, 1) and np.abs(robot.block - GOAL).max() < 5


@pytest.mark.parametrize("actions", KINDS)
def test_a_grasp_of_air_is_tried_again_and_then_fails(actions):
    policy, robot = taught(actions), Picker(actions, block=None)
    out = play(policy, robot)
    assert "Nothing was grasped" in out.failure and robot.closings == 3
    assert_holds(out, robot)
    assert np.allclose(out.chunk[:, 2], SHUT) and policy.act(*robot.observe(), TASK).failure
    assert play(policy, Picker(actions)).done


GRIPPERS = {  # how the opening is read; how it is commanded, if otherwise
    "1 is shut": (lambda opening: 1 - opening / OPEN, None),
    "encoder ticks": (lambda opening: 2000 + 20 * opening, None),
    "metres, and -1 opens": (lambda opening: opening / 1000, lambda opening: np.where(opening == OPEN, -1, 1)),
    "255 is shut, and 1 closes": (lambda opening: 255 - 6 * opening, lambda opening: opening != OPEN),
}


@pytest.mark.parametrize(
    ("gripper", "width"), [*((gripper, 20) for gripper in GRIPPERS), ("1 is shut", 5), ("metres, and -1 opens", 5)]
)
def test_a_grasp_of_air_shows_in_any_grippers_units(gripper, width, monkeypatch):
    monkeypatch.setattr("picker.HELD", width)
    read, write = GRIPPERS[gripper][0], GRIPPERS[gripper][1] or GRIPPERS[gripper][0]
    policy, demo, (shut, wide) = untaught(), demonstration(), write(np.array([SHUT, OPEN])).astype(float)
    states, actions = np.c_[demo.states[:, :2], read(demo.states[:, 2])], demo.actions.copy()
    actions[:, 2] = write(actions[:, 2])
    policy.teach([replace(demo, states=states, actions=actions, robot="arm")])

    class Driver(Picker):
        def send(self, action):
            super().send(np.r_[action[:2], SHUT + (action[2] - shut) / (wide - shut) * (OPEN - SHUT)])

    def alter(images, state, _):
        return images, np.r_[state[:2], read(state[2])]

    assert play(policy, Driver(block=BLOCK), alter).done
    assert "Nothing was grasped" in play(policy, Driver(block=None), alter).failure


def test_a_moments_squeeze_in_a_demonstration_does_not_hide_a_grasp_of_air():
    policy, demo = untaught(), demonstration()
    demo.states[30, 2], demo.actions[:, 2] = SHUT, demo.actions[:, 2] == OPEN
    policy.teach([demo])
    robot = Picker(block=None)
    robot.send = lambda action: Picker.send(robot, action * [1, 1, OPEN])
    assert "Nothing was grasped" in play(policy, robot).failure


def test_a_second_try_can_succeed():
    robot = Picker(block=None)

    def put_back(images, state, seconds):
        robot.block = Picker().block if robot.closings and robot.block is None and state[0] < 30 else robot.block
        return images, state

    assert play(taught(), robot, put_back).done and robot.closings == 2


@pytest.mark.parametrize("wall", [25, 38, 72])
@pytest.mark.parametrize("actions", KINDS)
def test_a_blocked_arm_fails_and_holds_where_it_is(actions, wall):
    out = play(taught(actions), robot := Picker(actions, wall=wall))
    assert "blocked" in out.failure
    assert_holds(out, robot)
    assert np.allclose(out.chunk[:, 2], robot.sent[-1][2])


@pytest.mark.parametrize(("method", "context"), [("ravla", "aimed"), ("replay", "aimed"), ("paper", "retrieved")])
def test_an_arm_that_cannot_move_fails_under_any_method(method, context):
    robot = Picker("delta")
    robot.send = robot.sent.append
    assert "blocked" in play(taught("delta", method, untrained("delta", context)), robot, looks=30).failure


def test_the_executor_holds_a_blocked_arm_and_then_halts():
    robot = Picker(wall=38)
    with Executor(LocalPolicy(taught()), robot.observe, worker=AtOnce(), min_confidence=0) as executor:
        with pytest.raises(HaltError, match="blocked"):
            for _ in range(300):
                robot.send(executor.next_action())
        assert robot.sent[-2][0] > 38 == robot.sent[-1][0]


def test_a_dry_run_is_not_taken_for_a_blocked_arm():
    report = drive(robot := Picker(), LocalPolicy(taught()), speed=1, dry_run=True, max_seconds=2, min_confidence=0)
    assert report.ending == "out of time" and not robot.sent


@pytest.mark.parametrize("actions", KINDS)
def test_the_limits_are_the_tasks_and_not_the_checkpoints(actions):
    policy = taught(actions, "vanilla", untrained(actions), pace=2)
    chunks = np.stack([policy.session(seed).act(*Picker().observe(), TASK).chunk[:, :2] for seed in range(5)])
    moves = np.diff(chunks, axis=1) if actions == "absolute" else chunks
    fastest = np.max([np.abs(np.diff(episode.states[:, :2], axis=0)).max(0) for episode in policy.buffer.episodes], 0)
    assert np.abs(moves).max((0, 1)) == pytest.approx(fastest, rel=1e-3)


def from_tables(paths, actions, **names):
    policy, frames = untaught(), np.full((len(actions[0]), 8, 8, 3), 90, np.uint8)
    rows = zip(paths, actions, strict=True)
    policy.teach([Episode({"top": frames}, states, sent, TASK, 20, "arm", **names) for states, sent in rows])
    return policy, {"top": frames[0]}


@pytest.mark.parametrize("names", [(), ("pan", "lift", "base.vel")])
def test_a_base_stands_still_at_the_end(names):
    u = np.linspace(0, 1, 61)
    reach, speed = np.sin(np.pi * np.clip(2 * u - 1, 0, 1)) ** 2, np.sin(np.pi * np.clip(2 * u, 0, 1)) ** 2
    paths = [np.c_[0.3 * reach + shift, 0.7 * reach - 0.9] for shift in (0, 0.01)]
    commands = [np.c_[path[1:], 0.4 * speed[:-1]] for path in paths]
    (policy, images), state, driven = from_tables([p[:-1] for p in paths], commands, action_names=names), paths[0][0], 0
    assert policy.buffer.spec.actions == ("absolute", "absolute", "velocity")
    while not (out := policy.act(images, state, TASK)).done:
        assert not out.failure
        state, driven = out.actions[-1, :2], driven + out.actions[:, 2].sum()
    assert not out.chunk[:, 2].any() and driven == pytest.approx(commands[0][:, 2].sum(), rel=0.02)


def written(form, angles):
    """Turns about one tilted axis, as a driver would write them."""
    axis, short = np.array([0.8, 0.6, 0]), ((np.atleast_1d(angles) + np.pi) % (2 * np.pi) - np.pi)[:, None]
    return {
        "radians": short,
        "degrees": np.degrees(short),
        "degrees from 0": np.degrees(short + np.pi),
        "quaternion": np.c_[np.sin(short / 2) * axis, np.cos(short / 2)],
        "axis-angle": short * axis,
    }[form]


def angle_of(form, values):
    tried = np.linspace(0, 2 * np.pi, 6284)
    gaps = np.linalg.norm(written(form, tried) - values, axis=1)
    if form == "quaternion":
        gaps = np.minimum(gaps, np.linalg.norm(written(form, tried) + values, axis=1))
    return tried[gaps.argmin()]


@pytest.mark.parametrize("form", ["radians", "degrees", "degrees from 0", "quaternion", "axis-angle"])
def test_a_wrist_at_the_cut_does_not_swing(form):
    u = np.linspace(0, 1, 61)
    place, turns = np.c_[0.3 + 0.2 * u**2, 0.3 - 0.1 * np.sin(2 * u)], 3.139 + 0.05 * np.sin(2 * np.pi * u)
    paths = [np.c_[place + shift, written(form, turns + shift)] for shift in (0, 0.004)]
    policy, images = from_tables([path[:-1] for path in paths], [path[1:] for path in paths])
    hand, angle, sent = place[0], turns[0], []

    def observe():
        return images, np.r_[hand, written(form, angle)[0]]

    with Executor(LocalPolicy(policy), observe, worker=AtOnce(), min_confidence=0) as executor:
        while (action := executor.next_action()) is not None:
            sent.append(angle_of(form, action[2:]))
            hand, angle = hand + 0.5 * (action[:2] - hand), angle + 0.5 * (sent[-1] - angle)
    assert (
        np.abs(np.array(sent) - 3.139).max() < 0.06 and np.ptp(sent) > 0.08 and np.allclose(hand, place[-1], atol=0.01)
    )


def test_a_running_policy_notices_that_its_buffer_was_replaced(tmp_path):
    policy = taught(path=tmp_path / "buffer")
    assert play(policy, Picker()).done
    (tmp_path / "buffer").rename(tmp_path / "old")
    bare(tmp_path / "buffer").add([demonstration("delta")])
    policy.buffer.tasks.forget()
    for use in (lambda: policy.act(*Picker().observe(), TASK), lambda: policy.teach([demonstration()])):
        with pytest.raises(RavlaError, match="has been replaced"):
            use()
