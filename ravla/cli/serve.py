"""`ravla serve` and `ravla run`."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ravla import serving
from ravla.buffer.store import Store
from ravla.cli import options
from ravla.cli.console import stderr, stdout
from ravla.core.errors import ConfigError
from ravla.serving.access import KEY_VARIABLE, ServerLimits, check_exposure
from ravla.serving.control import MAX_SECONDS, SPEED
from ravla.serving.executor import MIN_CONFIDENCE
from ravla.serving.keyboard import Keyboard
from ravla.serving.lerobot import LeRobotArm
from ravla.serving.lerobot_flags import make_robot, split_flags
from ravla.serving.presets import find_preset
from ravla.serving.reply import SILENCE_S
from ravla.serving.signals import StopSignals

if TYPE_CHECKING:
    from ravla.policy.policy import Policy

ApiKey = Annotated[str | None, Option(envvar=KEY_VARIABLE, help=f"The server's key; safer in {KEY_VARIABLE}.")]
LIMITS = ServerLimits()
STDIN = 0
RUN_USAGE = "LeRobot's flags, as for lerobot-record, such as --robot.type=so101_follower. Then any policy.* settings."


def serve(
    buffer: options.Buffer,
    settings: Annotated[list[str] | None, options.words("[key=value]...", "Any policy.* settings.")] = None,
    checkpoint: options.Checkpoint = None,
    method: options.Method = None,
    device: options.Device = None,
    host: Annotated[str, Option(help="The address to listen on; any but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    api_key: ApiKey = None,
    preset: Annotated[str | None, Option(help="openpi's client: libero, droid, aloha or aloha-sim.")] = None,
    instruction: Annotated[str | None, Option(help="The task for requests that name none.")] = None,
    silence: Annotated[float, Option(help="Seconds without a request, after which a new episode begins.")] = SILENCE_S,
    max_connections: Annotated[int, Option(min=1, help="More clients than this are refused.")] = LIMITS.connections,
    max_message_mb: Annotated[int, Option(min=1, help="Larger requests are refused.")] = LIMITS.message_bytes >> 20,
) -> None:
    """Serve the policy over openpi's websocket protocol. Changes to the buffer take effect while it runs."""
    check_exposure(host, api_key)  # before the seconds that loading takes
    find_preset(preset)
    policy = _load(buffer, checkpoint, method, device, settings or [])
    limits = ServerLimits(max_message_mb << 20, max_connections)
    server = serving.Server(
        policy, host, port, api_key=api_key, preset=preset, instruction=instruction, silence_s=silence, limits=limits
    )
    with _terminate_as_interrupt(), suppress(KeyboardInterrupt), server:
        stdout(f"Serving the robot {policy.buffer.spec.name!r} by {policy.method} at {server.url}")
        server.wait()


def run(
    arguments: Annotated[list[str] | None, options.words("--robot.KEY=VALUE... [key=value]...", RUN_USAGE)] = None,
    buffer: Annotated[str | None, Option(help="Run the policy in this process, on this buffer.")] = None,
    server: Annotated[str | None, Option(help="Or use `ravla serve` at ws://HOST:PORT.")] = None,
    instruction: Annotated[str | None, Option(help="The task; by default the only one.")] = None,
    checkpoint: options.Checkpoint = None,
    method: options.Method = None,
    device: options.Device = None,
    api_key: ApiKey = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Read the robot and show actions, but send none.")] = False,
    release: Annotated[bool, Option("--release", help="Turn the motors off at the end, unasked. Arms fall.")] = False,
    speed: Annotated[float, Option(min=0.01, max=1, help="The share of the demonstrated speed.")] = SPEED,
    min_confidence: Annotated[float, Option(min=0, max=1, help="Halt below this confidence.")] = MIN_CONFIDENCE,
    max_seconds: Annotated[float, Option(min=0.01, help="Stop after this long.")] = MAX_SECONDS,
) -> None:
    """Drive a LeRobot robot through one episode. Enter or Ctrl-C stops it, and it holds still."""
    flags, settings = split_flags(arguments or ())
    if unknown := [word for word in settings if word.startswith("-") or "=" not in word]:
        raise ConfigError(f"Got {unknown[0]!r}; expected an option from --help, --robot.KEY=VALUE or policy.KEY=VALUE.")
    if (buffer is None) == (server is None):
        raise ConfigError("Give either --buffer, to run the policy here, or --server, to use `ravla serve`.")
    if server and (checkpoint or method or device or settings):
        raise ConfigError(
            "With --server, the checkpoint, method, device and settings are the server's. Give them to it."
        )
    robot = make_robot(flags)
    with _terminate_as_interrupt(), ExitStack() as stack:
        if buffer is None:
            policy = stack.enter_context(serving.RemotePolicy(str(server), api_key))
        else:
            policy = serving.LocalPolicy(_load(buffer, checkpoint, method, device, settings), instruction)
            policy.warm_up()
        arm = LeRobotArm(robot, policy.spec)
        stop_requested = stack.enter_context(_attended(arm, release=release or dry_run))
        stderr(("Dry run: nothing is sent." if dry_run else f"Moving at {speed:.0%} speed.") + " Enter stops.")
        report = serving.drive(
            arm,
            policy,
            instruction,
            speed=speed,
            dry_run=dry_run,
            min_confidence=min_confidence,
            max_seconds=max_seconds,
            stop_requested=stop_requested,
        )
        stdout(f"{report.ending.capitalize()} after {report.steps} steps; {report.missed_ticks} missed tick(s).")


def _load(buffer: str, checkpoint: str | None, method: str | None, device: str | None, settings: list[str]) -> "Policy":
    Store(buffer, create=False)  # a mistyped path must not pass for a new buffer
    from ravla.policy.policy import Policy

    return Policy.load(checkpoint, buffer, device=device, method=method, overrides=settings)


@contextmanager
def _attended(arm: LeRobotArm, release: bool) -> Iterator[Callable[[], bool]]:
    """Connect, and give whether a stop was asked for. However the block ends, the arm holds unless it is released."""
    if arm.falls_on_disconnect and not release and not os.isatty(STDIN):
        raise ConfigError(
            f"A {arm.robot.robot_type} falls when it is disconnected, and there is no terminal to ask when. "
            "Run this at a terminal, or add --release if the task ends with the robot at rest."
        )
    with arm, StopSignals() as signals:
        keyboard, reason = Keyboard(STDIN), ""
        try:
            yield lambda: signals.stop or keyboard.pressed()
        except Exception as error:
            reason = f"{error}\n"
            raise
        finally:
            if release or _hold(arm, keyboard, signals, reason):
                arm.release()


def _hold(arm: LeRobotArm, keyboard: Keyboard, signals: StopSignals, reason: str) -> bool:
    """Whether the operator releases the arm. If nobody is left to, this returns only if that lets nothing fall."""
    if keyboard.is_terminal:
        _tell(f"{reason}The arm is holding still. Support it, then type 'release' and Enter to turn its motors off.")
        if keyboard.wait_for("release", lambda: signals.leave and not arm.falls_on_disconnect):
            return True
    if arm.falls_on_disconnect:
        _tell(f"The robot holds still for as long as this process runs. Support it, then: kill -KILL {os.getpid()}")
        while True:
            time.sleep(1)
    _tell("Disconnecting with the motors left on, where the driver can. To turn them off at the end, add --release.")
    return False


def _tell(text: str) -> None:
    with suppress(OSError):  # the terminal may have closed
        stderr(text)


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """A service manager's SIGTERM ends the command as tidily as Ctrl-C does."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
