"""Every way in which `ravla run` ends, on a fake wheeled arm. None may drop it or leave it driving."""

import os
import pty
import signal
import threading
import time
from types import SimpleNamespace

import pytest
from reacher import SPEC, Reacher, command_options, taught

from ravla import Policy
from ravla.cli import main
from ravla.cli import serve as commands
from ravla.core.errors import ConfigError
from ravla.serving import keyboard

SIGNALS = [signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTERM, signal.SIGHUP]


class Rover:
    """LeRobot's interface. `before_action` is called as each action arrives, and before it takes effect."""

    robot_type, is_calibrated = SPEC.name, True

    def __init__(self):
        self.action_features = {"arm.pos": float, "x.vel": float}
        self.observation_features = self.action_features | dict.fromkeys(SPEC.cameras, ())
        self.config = SimpleNamespace(disable_torque_on_disconnect=True)
        self.world, self.speeds, self.state, self.before_action = Reacher(), [], "new", lambda: None

    def connect(self):
        self.state = "connected"

    def disconnect(self):
        self.state = "fallen" if self.config.disable_torque_on_disconnect else "powered"

    def get_observation(self):
        images, state = self.world.observe()
        return images | dict(zip(self.action_features, state, strict=True))

    def send_action(self, action):
        self.before_action()
        self.speeds.append(action["x.vel"])
        if action["x.vel"]:
            self.world.send(list(action.values()))

    @property
    def stopped_early(self):
        return any(self.speeds) and self.speeds[-1] == 0 and not self.world.arrived


@pytest.fixture(autouse=True)
def hang_ups_arrive(stack):
    """Also when the tests themselves run under nohup."""
    stack.callback(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_DFL))


@pytest.fixture
def rover(monkeypatch):
    rover = Rover()
    monkeypatch.setattr(commands, "make_robot", lambda _: rover)
    return rover


@pytest.fixture
def run(serve):
    def run(*words):
        with pytest.raises(SystemExit) as exit:
            main(["run", "--server", url, "--speed", "1", *words])
        return exit.value.code

    url = serve(taught()).url
    return run


@pytest.fixture
def terminal(monkeypatch, stack):
    """What is written to it is typed."""
    typing, reading = pty.openpty()
    stack.callback(os.close, reading)
    monkeypatch.setattr(commands, "STDIN", reading)
    return stack.enter_context(os.fdopen(typing, "wb", buffering=0))


@pytest.fixture
def while_holding(rover, monkeypatch):
    """Takes steps in turn once the arm is said to hold, and gives the robot's state before each."""

    def plan(*steps):
        def take():
            for step in steps:
                time.sleep(0.2)
                states.append(rover.state)
                step()

        states = []
        monkeypatch.setattr(
            commands, "stderr", lambda text: "'release'" in text and threading.Thread(target=take).start()
        )
        return states

    return plan


def sending(number):
    return lambda: signal.raise_signal(number)


@pytest.mark.parametrize("number", SIGNALS, ids=lambda number: number.name)
def test_with_no_terminal_a_signal_stops_the_wheels_though_it_comes_again(rover, run, number):
    rover.before_action, before = sending(number), signal.getsignal(number)
    assert run() == 0
    assert rover.stopped_early and rover.state == "powered" and signal.getsignal(number) == before


def test_under_nohup_a_hang_up_changes_nothing(rover, run, stack):
    stack.callback(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_IGN))
    rover.before_action = sending(signal.SIGHUP)
    assert run() == 0 and rover.world.arrived


def test_after_enter_only_the_word_releases(rover, run, terminal, while_holding):
    rover.before_action = lambda: terminal.write(b"\n\n")
    states = while_holding(
        sending(signal.SIGINT), lambda: terminal.write(b"\x04"), lambda: terminal.write(b"release\n")
    )
    assert run() == 0
    assert rover.stopped_early and states == ["connected"] * 3 and rover.state == "fallen"


def test_ctrl_c_holds_where_the_console_reads_empty_for_it_as_on_windows(rover, run, terminal, while_holding):
    def ctrl_c():
        terminal.write(b"\x04")
        signal.raise_signal(signal.SIGINT)

    rover.before_action, states = ctrl_c, while_holding(ctrl_c, lambda: terminal.write(b"release\n"))
    assert run() == 0
    assert rover.stopped_early and states == ["connected"] * 2 and rover.state == "fallen"


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGHUP", "closed"])
def test_when_the_operator_is_gone_the_motors_stay_on(rover, run, terminal, while_holding, ending):
    states = while_holding(terminal.close if ending == "closed" else sending(signal.Signals[ending]))
    assert run("--max-seconds", "0.1") == 0
    assert states == ["connected"] and rover.state == "powered"


def test_a_screen_that_cannot_be_written_to_drops_nothing(rover, run, monkeypatch):
    monkeypatch.setattr(commands, "stdout", lambda _: os.write(-1, b""))
    with pytest.raises(OSError, match="Bad file descriptor"):
        run("--max-seconds", "0.1")
    assert rover.speeds[-1] == 0 and rover.state == "powered"


def test_a_robot_that_always_falls_needs_a_terminal_or_the_option(rover, run, monkeypatch, capsys):
    monkeypatch.setattr("ravla.serving.lerobot._ALWAYS_RELEASED", {SPEC.name})
    assert run() == 2 and "add --release" in capsys.readouterr().err and rover.state == "new"
    assert run("--release", "--max-seconds", "0.1") == 0 and rover.state == "fallen"


def test_a_robot_that_always_falls_holds_through_sigterm(rover, run, terminal, while_holding, monkeypatch):
    monkeypatch.setattr("ravla.serving.lerobot._ALWAYS_RELEASED", {SPEC.name})
    rover.before_action, states = sending(signal.SIGTERM), while_holding(lambda: terminal.write(b"release\n"))
    assert run() == 0
    assert rover.stopped_early and states == ["connected"] and rover.state == "fallen"


def test_a_terminal_that_only_reads_empty_has_ended(monkeypatch):
    monkeypatch.setattr(keyboard, "os", SimpleNamespace(isatty=lambda _: True, read=lambda *_: b""))
    keys = keyboard.Keyboard()
    assert not keys.wait_for("release") and not keys.pressed()


@pytest.mark.parametrize("command", ["run", "serve"])
def test_the_device_goes_to_the_policy(rover, command, tmp_path, monkeypatch, capsys):
    def load(*_, device, **__):
        raise ConfigError(f"Loading on {device}.")

    monkeypatch.setattr(Policy, "load", load)
    with pytest.raises(SystemExit, match="2"):
        main([command, "--device", "mps", *command_options(tmp_path)])
    assert "Loading on mps" in capsys.readouterr().err


def test_with_a_server_the_device_is_refused(rover, run, capsys):
    assert run("--device", "cpu") == 2 and "are the server's" in capsys.readouterr().err
