"""Each of LeRobot's robot classes, over simulated hardware. `make test-lerobot` runs these."""

import json
import threading
import time
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from lerobot.robots import RobotConfig
from their_hardware import FRAME, LOOPBACK, Bridge, Bus, Camera, Humanoid, LeKiwiHost, nothing, rover_sdk

from ravla import RobotSpec
from ravla.core.errors import RobotError
from ravla.serving.lerobot import LeRobotArm
from ravla.serving.lerobot_flags import make_robot

PORT = {"port": "simulated"}
CAMERAS = {"cameras": "{front: {type: opencv, index_or_path: simulated, width: 32, height: 32, fps: 30}}"}
ARMS = {
    **dict.fromkeys(["so100_follower", "so101_follower", "koch_follower", "omx_follower", "hope_jr_arm"], PORT),
    "hope_jr_hand": PORT | {"side": "left"},
    "lekiwi": PORT,
    "openarm_follower": PORT,
    "rebot_b601_follower": PORT,
    "yam_follower": PORT | {"gravity_compensation": "false"},
    "unitree_g1": {"is_simulation": "false", "robot_ip": LOOPBACK, "ease_in_s": "0"},
}
for pair in ("so101_follower", "openarm_follower", "rebot_b601_follower", "yam_follower"):
    ARMS[f"bi_{pair.replace('101', '')}"] = {
        f"{side}_arm_config.{key}": side if key == "port" else value
        for side in ("left", "right")
        for key, value in ARMS[pair].items()
    }
DRIVERS = ["so_follower", "koch_follower", "omx_follower", "lekiwi", "openarm_follower", "rebot_b601_follower"]
DRIVERS += ["yam_follower", "unitree_g1"]


@pytest.fixture
def motors(monkeypatch):
    """Takes the hardware from under every driver, and gives the buses that are then opened."""
    buses, humanoid = [], Humanoid()

    def opening(make):
        return lambda *_, **options: buses.append(bus := make(options)) or bus

    bridge = opening(lambda _: Bridge())
    bridge.from_dm_serial = bridge
    fakes = dict.fromkeys(["SerialMotorsBus", "DamiaoMotorsBus"], opening(lambda options: Bus(**options)))
    fakes |= {"make_cameras_from_configs": lambda configs: {name: Camera() for name in configs}}
    fakes |= {"require_package": nothing, "MotorBridgeController": bridge, "Mode": Mock(), "MotorBridgeMode": Mock()}
    fakes |= {"CRC": lambda: humanoid, "unitree_hg_msg_dds__LowCmd_": opening(lambda _: humanoid)}
    fakes |= {"ChannelFactoryInitialize": nothing}
    fakes |= dict.fromkeys(["ChannelPublisher", "ChannelSubscriber"], lambda *_: humanoid)
    others = ["hope_jr.hope_jr_arm", "hope_jr.hope_jr_hand", "unitree_g1.unitree_sdk2_socket"]
    for module in [*(f"{driver}.{driver}" for driver in DRIVERS), *others]:
        for name, fake in fakes.items():
            monkeypatch.setattr(import_module(f"lerobot.robots.{module}"), name, fake, raising=False)
    return buses


@pytest.fixture
def arm_of(tmp_path):
    """Makes a robot, with the spec of a recording of it."""
    gripper = {"id": 7, "drive_mode": 0, "homing_offset": 0, "range_min": 0, "range_max": 90}
    for name in ("arm", "arm_left", "arm_right"):
        (tmp_path / f"{name}.json").write_text(json.dumps({"gripper": gripper}))

    def make(kind, flags):
        robot = make_robot({"type": kind, "id": "arm", "calibration_dir": str(tmp_path), **flags})
        names = [key for key, feature in robot.observation_features.items() if feature is float]
        sizes = len(names), len(robot.action_features)
        return LeRobotArm(robot, RobotSpec(robot.robot_type, ("front",), 30, *sizes, "absolute", state_names=names))

    return make


@pytest.fixture
def host(stack):
    stack.callback((host := LeKiwiHost()).close)
    ports = dict(zip(["port_zmq_cmd", "port_zmq_observations"], map(str, host.ports), strict=True))
    host.flags = {"remote_ip": LOOPBACK, **ports, **CAMERAS}
    return host


def soon(holds):
    deadline = time.monotonic() + 10
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.01)
    return holds()


def test_no_robot_type_is_left_out(motors, arm_of):
    arm_of("so101_follower", PORT | CAMERAS)  # which imports them all
    assert set(RobotConfig.get_known_choices()) == {*ARMS, "lekiwi_client", "earthrover_mini_plus", "sim"}


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("kind", ARMS)
def test_each_arm_moves_and_falls_only_as_foretold(motors, arm_of, kind, released):
    with arm_of(kind, ARMS[kind] | CAMERAS) as arm:
        joints = [not key.endswith(".vel") for key in arm.spec.state_names]
        opens_below_zero = "openarm" in kind or "rebot" in kind
        signs = [-1 if "gripper" in key and opens_below_zero else 1 for key in arm.spec.state_names]
        targets = np.linspace(0.1, 0.5, len(joints)) * joints * signs
        arm.send(targets, 1)
        arm.stop()
        assert soon(lambda: np.allclose(arm.observe()[1], targets, atol=1e-3)), arm.observe()[1]
        assert np.array_equal(arm.observe()[0]["front"], FRAME) and all(bus.powered for bus in motors)
        if released:
            arm.release()
    assert {bus.powered for bus in motors} == {not (released or arm.falls_on_disconnect)}


def test_a_lekiwi_that_loses_a_camera_stops_its_wheels_and_reports_the_first_failure(motors, arm_of):
    with pytest.raises(RobotError, match="cannot be moved"), arm_of("lekiwi", PORT | CAMERAS) as arm:
        arm.send(np.full(9, 0.1), 1)
        assert any(motors[0].values["Velocity"].values())
        arm.robot.cameras["front"].disconnect()
        arm.stop()
    assert not any(motors[0].values["Velocity"].values()) and motors[0].powered


@pytest.mark.parametrize("recorded", ["lekiwi", "lekiwi_client"])
def test_a_lekiwi_is_driven_and_stopped_over_the_network(host, arm_of, recorded):
    made = arm_of("lekiwi_client", host.flags)
    with LeRobotArm(made.robot, replace(made.spec, name=recorded)) as arm:
        assert np.allclose(arm.observe()[0]["front"], FRAME, atol=3)
        arm.send(np.full(9, 2.0), 0.5)
        assert soon(lambda: arm.observe()[1].tolist() == [2] * 6 + [1] * 3)
        arm.stop()
    assert soon(lambda: list(host.state.values()) == [2] * 6 + [0] * 3) and not arm.robot.is_connected


def test_a_lekiwi_disconnects_from_a_host_that_has_gone(host, arm_of):
    arm = arm_of("lekiwi_client", host.flags).__enter__()
    host.close()
    time.sleep(0.2)
    arm.send(np.ones(9), 1)
    threading.Thread(target=arm.__exit__, daemon=True).start()
    assert soon(lambda: not arm.robot.is_connected)


def test_an_earth_rover_is_slowed_and_stopped(arm_of, monkeypatch):
    monkeypatch.setenv("no_proxy", LOOPBACK)
    with rover_sdk() as (url, commands), arm_of("earthrover_mini_plus", {"sdk_url": url}) as arm:
        assert arm.observe()[1][0] == 1
        arm.send(np.array([1.0, -0.5]), 0.5)
        arm.stop()
        assert [(command["linear"], command["angular"]) for command in commands] == [(0.5, -0.25), (0, 0)]


def test_a_walking_g1_lets_go_of_its_remote(motors, arm_of, monkeypatch):
    walker = SimpleNamespace(control_dt=0.02, run_step=lambda *_: {}, reset=nothing)
    monkeypatch.setattr("lerobot.robots.unitree_g1.unitree_g1.make_robot_controller", lambda _: walker)
    with arm_of("unitree_g1", ARMS["unitree_g1"] | CAMERAS) as arm:
        pressed = arm.robot.controller_input
        arm.send(np.ones(arm.spec.action_dim), 0.5)
        assert (pressed["remote.ly"], pressed["remote.button.0"]) == (0.5, 1)
        arm.stop()
        assert all(value == key.endswith(".q") for key, value in pressed.items())
