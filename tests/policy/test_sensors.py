"""A wrong or dead sensor raises, whenever it begins, for every method and interface. Nothing sound does."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from picker import BLOCK, FPS, SHUT, TASK, Picker, demonstration, play, taught, untaught, untrained

from ravla import RavlaError
from ravla.evaluation.rollout import run_trial
from ravla.serving import Executor, HaltError, LocalPolicy, RemotePolicy, Server, ServerError
from ravla.sim import demonstrations, make_simulator

NOISE = np.random.default_rng(0)
FRAME_FAULTS = {
    "mirrored": lambda frame, first: frame[:, ::-1],
    "upside down": lambda frame, first: frame[::-1],
    "turned by 180°": lambda frame, first: frame[::-1, ::-1],
    "red and blue": lambda frame, first: frame[..., ::-1],
    "black": lambda frame, first: NOISE.integers(4, size=frame.shape, dtype=np.uint8),
    "one plain colour": lambda frame, first: np.full_like(frame, 128),
    "noise": lambda frame, first: NOISE.integers(256, size=frame.shape, dtype=np.uint8),
    "frozen": lambda frame, first: first,
    "is frozen": lambda frame, first: first.clip(0, 250) + NOISE.integers(4, size=frame.shape, dtype=np.uint8),
}


@pytest.fixture(scope="module")
def policy():
    return taught()


def from_then_on(onset_s, camera, fault):
    first = []

    def alter(images, state, seconds):
        if seconds < onset_s:
            return images, state
        first.append(images[camera])
        return images | {camera: fault(images[camera], first[0])}, state

    return alter


@pytest.mark.parametrize("onset_s", [0, 1.6])
@pytest.mark.parametrize("camera", ["top", "wrist"])
@pytest.mark.parametrize("fault", FRAME_FAULTS)
def test_a_camera_fault_is_named_within_half_a_second(policy, fault, camera, onset_s):
    with pytest.raises(RavlaError, match=f"The camera '{camera}' [^.]*{fault}"):
        play(policy, robot := Picker(), from_then_on(onset_s, camera, FRAME_FAULTS[fault]))
    assert onset_s <= len(robot.sent) / FPS <= onset_s + 0.5


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda images, state, _: ({"top": images["wrist"], "wrist": images["top"]}, state), "'wrist' takes its place"),
        (lambda images, state, _: (images | {"wrist": images["top"]}, state), "show the same picture"),
        (lambda images, state, _: (images, np.radians(state)), "degrees and radians"),
        (lambda images, state, _: (images, np.degrees(state)), "degrees and radians"),
        (lambda images, state, _: (images, state / 1000), "millimetres and metres"),
        (lambda images, state, _: (images, 0 * state), "all zeros"),
    ],
)
def test_exchanged_cameras_and_other_units_move_nothing(policy, alter, message):
    with pytest.raises(RavlaError, match=message):
        play(policy, robot := Picker(), alter)
    assert not robot.sent


def tinted(gains):
    return lambda frame, seconds: (frame * np.float32(gains if seconds > 0.5 else 1)).clip(0, 255).astype(np.uint8)


def hand(frame, seconds):
    frame, left = frame.copy(), round(60 * (seconds % 1.2)) - 16
    frame[10:, max(left, 0) : left + 16] = 205, 150, 125
    return frame


@pytest.mark.parametrize("disturb", [tinted(0.4), tinted(1.3), tinted([1.15, 1, 0.7]), tinted([0.7, 1, 1.15]), hand])
def test_a_changed_light_or_a_passing_hand_is_no_fault(policy, disturb):
    def alter(images, state, seconds):
        return {name: disturb(frame, seconds) for name, frame in images.items()}, state

    assert play(policy, Picker(block=BLOCK + 2), alter).done


def test_a_slow_camera_and_a_robot_that_waits_are_no_faults(policy):
    frames, robot = {}, Picker()
    assert play(policy, robot, lambda images, state, t: (frames.setdefault(round(t * FPS) // 8, images), state)).done
    assert all(policy.act(*robot.observe(), TASK).done for _ in range(30))
    policy.reset()
    assert not any(policy.act(*Picker().observe(), TASK, executed=0).failure for _ in range(30))


@pytest.mark.parametrize("frame", [np.zeros((48, 48, 3), np.uint8), demonstration().images["top"][0]])
def test_a_camera_that_was_always_dark_or_still_is_no_fault(frame):
    policy, demo = untaught(), demonstration()
    policy.teach([replace(demo, images={**demo.images, "top": [frame] * len(demo)})])
    assert play(policy, Picker(), lambda images, state, _: (images | {"top": frame}, state)).done


def test_a_picture_that_changed_only_with_the_light_is_not_frozen():
    policy, demo = untaught(), demonstration()
    frames = [np.full((48, 48, 3), 60 + 3 * step, np.uint8) for step in range(len(demo))]
    policy.teach([replace(demo, images={**demo.images, "top": frames})])
    assert play(policy, Picker(), lambda images, state, _: (images | {"top": frames[0]}, state)).done


def test_a_gripper_may_close_further_than_it_ever_did():
    policy, demo, (images, state) = untaught(), demonstration(), Picker().observe()
    demo.states[:, 2] = 400
    policy.teach([demo])
    assert policy.act(images, np.r_[state[:2], SHUT], TASK).failure is None


@pytest.fixture(scope="module")
def planar_arm():
    policy, simulator = untaught(), make_simulator("examples.planar_arm:make")
    policy.teach(islice(demonstrations(simulator, 10), 3))
    return policy, simulator


@pytest.mark.parametrize("seed", [2010, 2012, 2014, 2016])
def test_an_object_on_the_other_side_is_not_a_flipped_camera(planar_arm, seed):
    assert run_trial(*planar_arm, seed).failure is None


def test_red_and_blue_are_told_by_an_object_wherever_it_lies(planar_arm):
    (policy, simulator), looks = planar_arm, []
    run_trial(policy, simulator, 2011, lambda seen, _: looks.append(seen))
    with pytest.raises(RavlaError, match=r"'wrist' .* red and blue"):
        for number, seen in enumerate(looks[:9]):
            wrist = seen.images["wrist"][..., :: 1 if number < 6 else -1]
            policy.act(seen.images | {"wrist": wrist}, seen.state, seen.instruction)


@pytest.mark.parametrize(
    ("method", "context"),
    [("ravla", "aimed"), ("vanilla", "aimed"), ("replay", "aimed"), ("paper", "retrieved"), ("ricl", "prompt")],
)
def test_the_guard_stands_before_every_method(method, context):
    policy, (images, state) = taught(method=method, checkpoint=untrained(context=context)), Picker().observe()
    assert policy.act(images, state, TASK).actions.shape == (4, 3)
    with pytest.raises(RavlaError, match="'top' is black"):
        policy.act(images | {"top": 0 * images["top"]}, state, TASK)


def test_and_before_every_interface(policy):
    images, state = Picker().observe()
    images["top"] = images["top"][..., ::-1]
    with Server(policy, port=0) as server, RemotePolicy(server.url) as remote:
        with pytest.raises(ServerError, match="red and blue"):
            remote.act(images, state)
        assert remote.act(*Picker().observe()).failure is None
    with Executor(LocalPolicy(policy), lambda: (images, state)) as executor, pytest.raises(HaltError, match="red and"):
        executor.next_action()
