import subprocess
import sys
import threading
from concurrent import futures
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from reacher import SPEC, TASK, Reacher, demonstration, taught

from ravla.buffer.store import Store
from ravla.core.errors import DataError
from ravla.policy.session import Session
from ravla.serving import Executor, HaltError, LocalPolicy, Recorder, RemotePolicy, Reply, Server, ServerError, control

DELTA = replace(SPEC, actions="delta", gripper_actions=(1,))


class Delayed(futures.Executor):
    """Each reply is ready when it has been asked for `ticks` times, so that no test depends on a clock."""

    def __init__(self, ticks):
        self.ticks = ticks

    def submit(self, call, *arguments):
        polls, reply = count(1), call(*arguments)
        return SimpleNamespace(done=lambda: next(polls) >= self.ticks, result=lambda: reply)


class Scripted:
    """Replies with `rows(step of the observation)`."""

    def __init__(self, rows, spec=DELTA, confidence=lambda step: 1.0):
        self.rows, self.spec, self.confidence = rows, spec, confidence

    def reset(self):
        self.step = 0

    def act(self, images, state, instruction, executed):
        self.step += executed
        chunk = np.broadcast_to(np.float32(self.rows(self.step)), (16, 2))
        return Reply(chunk[:4], chunk, [], self.confidence(self.step), False, [0.5, 0.5], [])


def counting(step):
    return np.arange(step, step + 16)[:, None]


def actions(executor, ticks):
    return np.array([executor.next_action() for _ in range(ticks)])


@pytest.mark.parametrize("delay", [1, 5, 8])
def test_stale_steps_are_dropped_and_none_is_repeated(delay):
    executor = Executor(Scripted(counting), Reacher().observe, worker=Delayed(delay))
    assert actions(executor, 60)[:, 0].tolist() == list(range(60))


def test_it_halts_for_good_when_the_actions_run_out():
    executor = Executor(Scripted(counting), Reacher().observe, worker=Delayed(13))
    assert actions(executor, 16)[:, 0].tolist() == list(range(16))
    for _ in range(3):
        with pytest.raises(HaltError, match=r"after 16 steps.*ran out"):
            executor.next_action()


def test_seams_are_blended_but_gripper_commands_are_not():
    run = actions(Executor(Scripted(lambda step: step > 0), Reacher().observe, worker=Delayed(1)), 10)
    assert run[:, 0] == pytest.approx([0] * 5 + [0.2, 0.4, 0.6, 0.8, 1])
    assert run[:, 1].tolist() == [0] * 5 + [1] * 5


def test_absolute_targets_cannot_jump_at_a_seam():
    run = actions(Executor(Scripted(lambda step: 100 * (step > 0), SPEC), Reacher().observe, worker=Delayed(8)), 40)
    assert np.diff(run[:, 0]).max() == 0.5


@pytest.mark.parametrize(("doubted", "halts_at"), [({0}, 0), ({4, 8, 12}, 13), ({4, 8, 16, 20}, None)])
def test_lasting_or_initial_doubt_halts(doubted, halts_at):
    policy = Scripted(counting, confidence=lambda step: float(step not in doubted))
    executor = Executor(policy, Reacher().observe, worker=Delayed(1))
    if halts_at is None:
        assert len(actions(executor, 30)) == 30
    else:
        with pytest.raises(HaltError, match=f"after {halts_at} steps.*confidence is 0.00"):
            actions(executor, 30)


def test_actions_that_are_not_finite_are_never_given():
    with pytest.raises(HaltError, match="finite"):
        Executor(Scripted(lambda step: np.nan), Reacher().observe, worker=Delayed(1)).next_action()


@pytest.mark.parametrize("kind", ["absolute", "delta"])
def test_a_task_succeeds_through_a_server_with_six_ticks_of_delay(serve, kind):
    spec = replace(SPEC, actions=kind)
    with RemotePolicy(serve(taught(spec=spec)).url) as client:
        for robot in (Reacher(spec=spec), Reacher(spec=spec)):
            executor, arrived = Executor(client, robot.observe, worker=Delayed(6)), False
            while (action := executor.next_action()) is not None and executor.steps < 200:
                robot.send(action)
                arrived |= robot.arrived
            assert arrived and action is None


def test_it_halts_when_the_server_is_gone(stack):
    with Server(taught(), port=0) as server:
        executor = Executor(stack.enter_context(RemotePolicy(server.url)), Reacher().observe, worker=Delayed(1))
        executor.next_action()
    with pytest.raises(HaltError, match="is gone"):
        actions(executor, 16)


def test_a_late_reply_is_never_taken_for_the_next_one(serve, stack, monkeypatch):
    client, release = stack.enter_context(RemotePolicy(serve().url)), threading.Event()
    client.timeout_s, act = 0.05, Session.act
    monkeypatch.setattr(Session, "act", lambda *arguments: release.wait(30) and act(*arguments))
    with pytest.raises(ServerError, match="no answer"):
        client.act(*Reacher().observe())
    release.set()
    with pytest.raises(ServerError, match="is gone"):
        client.act(*Reacher().observe())


def test_the_clock_counts_missed_ticks_and_does_not_catch_up(monkeypatch):
    times = [0.0]
    fake = SimpleNamespace(monotonic=lambda: times[-1], sleep=lambda seconds: times.append(times[-1] + seconds))
    monkeypatch.setattr(control, "time", fake)
    clock, woke = control.Clock(1), []
    for work in (0, 0.5, 0.25, 2.5, 0):
        fake.sleep(work)
        clock.wait()
        woke.append(times[-1])
    assert woke == [1, 2, 3, 6.5, 7.5] and clock.missed == 2


@pytest.fixture
def prompt_replies(monkeypatch):
    monkeypatch.setattr(futures, "ThreadPoolExecutor", lambda *_: Delayed(1))
    monkeypatch.setattr(control.time, "sleep", lambda seconds: None)


def test_driving_ends_at_done_on_request_and_on_a_halt_with_the_robot_stopped(prompt_replies):
    policy, done, stopped, halted = LocalPolicy(taught()), Reacher(), Reacher(), Reacher()
    assert control.drive(done, policy).ending == "done" and done.arrived
    report = control.drive(stopped, policy, stop_requested=lambda: len(stopped.sent) == 7)
    assert (report.ending, report.steps, len(stopped.sent)) == ("stopped", 7, 7)
    with pytest.raises(HaltError):
        control.drive(halted, Scripted(counting, confidence=lambda step: float(step == 0)))
    assert done.stops == stopped.stops == halted.stops == 1
    assert control.drive(Reacher(), Scripted(counting), max_seconds=0.01).ending == "out of time"


def test_a_dry_run_sends_nothing(prompt_replies):
    robot, looks = Reacher(), count()
    assert control.drive(robot, LocalPolicy(taught()), dry_run=True, stop_requested=lambda: next(looks) == 9).steps == 9
    assert not robot.sent and not robot.stops


def test_the_recorder_copies_and_checks_each_step():
    buffer, robot = taught().buffer, Reacher((0.3, 0.3))
    recorder, reused = Recorder(buffer, TASK), robot.observe()[0]
    with pytest.raises(DataError, match="needs 2 or more"):
        recorder.save()
    with pytest.raises(DataError, match="2 finite values"):
        recorder.add(*robot.observe(), [np.nan, 0])
    for images, state, action in robot.demonstrate():
        reused["scene"][:] = images["scene"]
        recorder.add(reused, state, action)
    reused["scene"][:] = 0
    assert [recorder.save()] == buffer.add([demonstration((0.3, 0.3))]) and len(recorder) == 0  # an id is a hash


ROBOT_SIDE = """
import sys, numpy as np, ravla.cli
from ravla.serving import Executor, Recorder, RemotePolicy

from ravla.buffer.store import Store

seen = dict(zip(("scene", "wrist"), next(Store(sys.argv[2]).episodes[0].frames()))), np.zeros(2)
recorder = Recorder(sys.argv[2], "stay")
with RemotePolicy(sys.argv[1]) as policy, Executor(policy, lambda: seen, min_confidence=0) as executor:
    for _ in range(3):
        recorder.add(*seen, executor.next_action())
recorder.save()
assert "torch" not in sys.modules
"""


def test_the_robots_side_loads_no_torch(serve, tmp_path):
    subprocess.run([sys.executable, "-c", ROBOT_SIDE, serve(taught(tmp_path)).url, tmp_path], check=True)
    assert [episode.instruction for episode in Store(tmp_path).episodes] == [TASK, "stay"]
