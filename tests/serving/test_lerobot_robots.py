"""`ravla run` on LeRobot's own SO-101 class, with a simulated motor bus and camera under it."""

import sys
from contextlib import nullcontext
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from lerobot import cameras
from lerobot.robots.so_follower import so_follower
from reacher import SPEC, Reacher, command_options, demonstration, taught

from ravla.cli import main
from ravla.core.errors import RobotError
from ravla.data import write_lerobot
from ravla.serving.lerobot import LeRobotArm
from ravla.serving.lerobot_flags import make_robot, split_flags

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
NAMES = tuple(f"{joint}.pos" for joint in JOINTS)
SO101 = replace(SPEC, name="so_follower", cameras=("front",), state_dim=6, action_dim=6, state_names=NAMES, window=64)


@cameras.CameraConfig.register_subclass("simulated")
@dataclass
class SimulatedCameraConfig(cameras.CameraConfig):
    pass


class SimulatedCamera:
    world, height, width, is_connected = None, 32, 32, False

    def __init__(self, config):
        pass

    def connect(self):
        self.is_connected = True

    def disconnect(self):
        self.is_connected = False

    def read_latest(self):
        return self.world.observe()[0]["front"]


class SimulatedBus:
    is_connected, is_calibrated, motors = False, True, JOINTS
    torque_disabled = nullcontext

    def __init__(self):
        self.world, self.after_step = Reacher(spec=SO101), lambda: None
        self.configure_motors = self.set_operating_mode = self.write = lambda *_: None

    def connect(self):
        self.is_connected = True

    def disconnect(self, disable_torque):
        self.is_connected, self.powered = False, not disable_torque

    def sync_read(self, register, **_):
        return dict(zip(JOINTS, self.world.state.tolist(), strict=True))

    def sync_write(self, register, goals):
        self.world.send([goals[joint] for joint in JOINTS])
        self.after_step()


@pytest.fixture
def bus(monkeypatch):
    bus = SimulatedBus()
    monkeypatch.setattr(so_follower, "SerialMotorsBus", lambda **_: bus)
    monkeypatch.setattr(SimulatedCamera, "world", bus.world)
    return bus


@pytest.fixture
def flags(bus, tmp_path):
    camera = "--robot.cameras={front: {type: simulated, width: 32, height: 32, fps: 50}}"
    return ["--robot.type=so101_follower", "--robot.port=simulated", f"--robot.calibration_dir={tmp_path}", camera]


@pytest.fixture
def run(flags, tmp_path):
    def run(*words):
        with pytest.raises(SystemExit) as exit:
            main(["run", "--speed", "1", *flags, *([] if "--server" in words else options), *words])
        return exit.value.code

    options = command_options(tmp_path, SO101)
    return run


@pytest.mark.parametrize("remote", [False, True])
def test_the_arm_does_the_task_and_halts_at_its_end(run, bus, serve, remote, capsys):
    assert run(*(["--server", serve(taught(spec=SO101)).url] if remote else [])) == 0
    assert bus.world.arrived and not bus.is_connected and capsys.readouterr().out.startswith("Done after")


def test_from_a_recording_to_a_moving_arm(flags, bus, tmp_path):
    shown = [demonstration(goal, spec=SO101) for goal in ((-0.6, 0.7), (-0.3, 0.7), (-0.6, 0.4))]
    write_lerobot(
        [replace(episode, robot=SO101.name, action_names=NAMES, state_names=NAMES) for episode in shown],
        tmp_path / "recording",
    )
    model, buffer = command_options(tmp_path)[2:], f"{tmp_path}/arm"
    index = ["index", f"{tmp_path}/recording", "-o", buffer, "robot.window=64"]
    for command in (index, ["run", "--buffer", buffer, "--speed", "1", *flags]):
        with pytest.raises(SystemExit, match="0"):
            main([*command, *model])
    assert bus.world.arrived


def test_a_dry_run_moves_nothing(run, bus, capsys):
    assert run("--dry-run", "--max-seconds", "0.5") == 0
    assert not bus.world.sent and "Step 0 would send" in capsys.readouterr().err


def test_an_unfamiliar_scene_halts_before_any_motion(run, bus, capsys, monkeypatch):
    monkeypatch.setattr(SimulatedCamera, "read_latest", lambda _: 255 - bus.world.observe()[0]["front"])
    assert run() == 2
    assert not bus.world.sent and not bus.is_connected and "confidence is 0.0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "powered"),
    [
        ([], True),
        (["--release"], False),
        (["--dry-run"], False),
        (["--release", "--robot.disable_torque_on_disconnect=false"], True),
    ],
)
def test_with_no_terminal_the_motors_stay_on_unless_released(run, bus, words, powered):
    assert run("--max-seconds", "0.1", *words) == 0
    assert not bus.is_connected and bus.powered == powered


def test_flags_take_the_forms_that_lerobot_record_takes(bus, tmp_path, monkeypatch):
    (tmp_path / "cameras.yaml").write_text("top: {type: simulated, width: 32, height: 32, fps: 50}")
    (tmp_path / "my_plugin").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    words = ["--robot.type", "so101_follower", "--robot.port=a=b", "--robot.id=7", "--robot.use_degrees", "false"]
    words += ["--robot.max_relative_target={gripper: 2.5}", f"--robot.cameras=include {tmp_path}/cameras.yaml"]
    flags, others = split_flags([*words, "policy.k=1", "--robot.discover_packages_path=my_plugin"])
    config = make_robot(flags).config
    assert (config.port, config.id, config.use_degrees) == ("a=b", "7", False)
    assert config.max_relative_target == {"gripper": 2.5} and config.cameras["top"].fps == 50
    assert others == ["policy.k=1"] and sys.modules.pop("my_plugin")


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("--robot.type=so101_folower", "Did you mean 'so101_follower'"),
        ("--robot.prot=x", "--robot.prot"),
        ("--robot.id", "with no value"),
        ("--robot.cameras={front", "cannot make the robot"),
        ("--robot.max_relative_target=fast", "max_relative_target"),
        ("--robot.cameras={}", "the demonstrations have ['front']"),
    ],
)
def test_wrong_flags_are_a_users_mistake(run, word, said, capsys):
    assert run(word) == 2 and said in capsys.readouterr().err


def test_an_uncalibrated_or_failing_arm_is_reported_and_disconnected(run, bus, capsys):
    bus.after_step = lambda: 1 / 0
    assert run() == 2 and "cannot be moved" in capsys.readouterr().err and not bus.is_connected
    bus.is_calibrated = False
    assert run() == 2 and "lerobot-calibrate" in capsys.readouterr().err and not bus.is_connected


@pytest.mark.parametrize(
    ("change", "said"),
    [({"name": "koch"}, "--robot so_follower"), ({"actions": "delta"}, "absolute"), ({"action_dim": 5}, "5 action")],
)
def test_demonstrations_of_another_robot_are_refused(flags, change, said):
    with pytest.raises(RobotError, match=said):
        LeRobotArm(make_robot(split_flags(flags)[0]), replace(SO101, **change))


@pytest.mark.parametrize("name", ["so_follower", "so100_follower", "so101_follower"])
def test_a_recording_may_name_the_class_or_the_type(flags, bus, name):
    with LeRobotArm(make_robot(split_flags(flags)[0]), replace(SO101, name=name)):
        assert bus.is_connected


def test_joints_are_bound_by_name(flags, bus):
    bus.world.state[:] = range(6)
    with LeRobotArm(make_robot(split_flags(flags)[0]), replace(SO101, state_names=NAMES[::-1])) as arm:
        assert arm.observe()[1].tolist() == [5, 4, 3, 2, 1, 0]
        arm.send(np.arange(6.0), 1)
    assert bus.world.state.tolist() == [5, 4, 3, 2, 1, 0]


def test_a_wheeled_base_is_slowed_and_then_stopped():
    sent, joints = [], {"arm.pos": float, "x.vel": float}
    features = {"observation_features": joints | dict.fromkeys(SPEC.cameras, ()), "action_features": joints}
    arm = LeRobotArm(SimpleNamespace(robot_type=SPEC.name, send_action=sent.append, **features), SPEC)
    arm.send(np.array([3.0, 2.0]), 0.25)
    arm.stop()
    assert sent == [{"arm.pos": 3, "x.vel": 0.5}, {"arm.pos": 3, "x.vel": 0}]
