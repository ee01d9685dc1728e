"""Simulated hardware under LeRobot's robot classes. Motors are at once where they are told to be."""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import cv2
import numpy as np
import zmq

FRAME = np.full((32, 32, 3), (200, 100, 50), np.uint8)
LOOPBACK = "127.0.0.1"


def nothing(*_, **__):
    pass


class Camera:
    height, width, is_connected = 32, 32, False

    def connect(self):
        self.is_connected = True

    def disconnect(self):
        self.is_connected = False

    def read_latest(self, **_):
        return FRAME


class Bus:
    """Serial motors, and OpenArm's on CAN."""

    is_connected, is_calibrated, powered = False, True, False
    configure_motors = set_operating_mode = write = nothing

    def __init__(self, motors, **_):
        self.motors, self.values = motors, defaultdict(lambda: dict.fromkeys(motors, 0.0))

    def connect(self, **_):
        self.is_connected = True

    def disconnect(self, disable_torque):
        self.is_connected, self.powered = False, self.powered and not disable_torque

    def enable_torque(self):
        self.powered = True

    def disable_torque(self):
        self.powered = False

    @contextmanager
    def torque_disabled(self):
        yield
        self.enable_torque()

    def read(self, register, motor):
        return self.values[register.removeprefix("Present_")][motor]

    def sync_read(self, register, motors=None, **_):
        return {motor: self.read(register, motor) for motor in motors or self.motors}

    def sync_write(self, register, goals, **_):
        self.values[register.removeprefix("Goal_")].update(goals)

    def sync_read_all_states(self):
        return {motor: {"position": value} for motor, value in self.values["Position"].items()}

    def _mit_control_batch(self, commands):
        self.sync_write("Goal_Position", {motor: command[2] for motor, command in commands.items()})


class BridgeMotor:
    pos = vel = torq = 0.0
    status_code, powered = 1, False
    request_feedback = ensure_mode = clear_error = close = nothing

    def send_mit(self, position, *_):
        self.pos = position

    send_pos_vel = send_force_pos = send_mit

    def disable(self):
        self.powered = False

    def get_state(self):
        return self

    def get_state_snapshot(self):
        return SimpleNamespace(state=self, feedback_age_s=0)

    def get_register_u32(self, _):
        return 8000  # a CAN timeout that LeRobot accepts


class Bridge:
    """The `motorbridge` package's controller, for reBot and YAM arms."""

    poll_feedback_once = close = nothing

    def __init__(self):
        self.motors = []

    @property
    def powered(self):
        return any(motor.powered for motor in self.motors)

    def add_damiao_motor(self, *_):
        self.motors.append(BridgeMotor())
        return self.motors[-1]

    def enable_all(self):
        for motor in self.motors:
            motor.powered = True

    def disable_all(self):
        for motor in self.motors:
            motor.disable()


class Humanoid:
    """A Unitree G1's two channels, which carry one list of motors both ways."""

    Init = Write = Crc = nothing
    wireless_remote, mode_machine = None, 0
    imu_state = SimpleNamespace(quaternion=[], gyroscope=[], accelerometer=[], rpy=[], temperature=0)

    def __init__(self):
        motors = [SimpleNamespace(q=0.0, dq=0.0, tau_est=0.0, temperature=0, kp=0) for _ in range(35)]
        self.motor_state = self.motor_cmd = motors

    @property
    def powered(self):
        return any(motor.kp for motor in self.motor_cmd)

    def Read(self):
        return self


class LeKiwiHost:
    """The program on board, on loopback. It reports the last command as the state."""

    def __init__(self):
        self.state, self._closed, self._context = {}, threading.Event(), zmq.Context()
        self._sockets = self._context.socket(zmq.PULL), self._context.socket(zmq.PUSH)
        self.ports = [socket.bind_to_random_port(f"tcp://{LOOPBACK}") for socket in self._sockets]
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def _serve(self):
        (commands, observations), jpeg = self._sockets, cv2.imencode(".jpg", FRAME)[1].tobytes()
        while not self._closed.is_set():
            if commands.poll(10):
                self.state = commands.recv_json()
            if observations.poll(0, zmq.POLLOUT):
                observations.send_multipart([json.dumps({"_cams": ["front"], **self.state}).encode(), jpeg])
        self._context.destroy(linger=0)

    def close(self):
        self._closed.set()
        self._thread.join()


@contextmanager
def rover_sdk():
    """An Earth Rover's web service, on loopback. Gives its address and the commands that it gets."""
    commands = []
    data = dict.fromkeys(["speed", "battery", "orientation", "latitude", "longitude", "gps_signal"], 1)
    data |= dict.fromkeys(["signal_level", "vibration", "lamp"], 1)

    class Handler(BaseHTTPRequestHandler):
        log_message = nothing

        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(data).encode())

        def do_POST(self):
            commands.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["command"])
            self.do_GET()

    with HTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}", commands
        finally:
            server.shutdown()
