"""Against openpi's own client: pip install --no-deps openpi-client && pip install dm-tree."""

from dataclasses import replace

import numpy as np
import pytest
from reacher import SPEC, TASK, Reacher, play, request, taught

from ravla.core.errors import RobotError
from ravla.serving import RemotePolicy, ServerError

openpi = pytest.importorskip("openpi_client.websocket_client_policy")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def client(stack):
    def client(server, key=None):
        made = openpi.WebsocketClientPolicy(server.host, server.port, key)
        stack.callback(made._ws.close)
        return made

    return client


def test_it_completes_episodes_and_is_told_of_mistakes(serve, client):
    policy = client(serve(api_key="key"), "key")
    for robot in (Reacher(), Reacher()):
        play(lambda sent: policy.infer(sent | {"step": np.int64(3), "prompt": np.str_(TASK)}), robot)
        assert robot.arrived
    with pytest.raises(RuntimeError, match="expected 'state'"):
        policy.infer({"images": request(robot)["images"]})


def libero(images, state):
    return {
        "observation/image": images["scene"],
        "observation/wrist_image": images["wrist"],
        "observation/state": state,
    }


def droid(images, state):
    cameras = {"observation/exterior_image_1_left": images["scene"], "observation/wrist_image_left": images["wrist"]}
    return cameras | {"observation/joint_position": state[:7], "observation/gripper_position": state[7:]}


@pytest.mark.parametrize(
    ("layout", "shape", "runs", "kind"), [(libero, (5, 7), 5, "delta"), (droid, (10, 8), 8, "velocity")]
)
def test_flat_presets_keep_pace_with_their_clients(serve, client, layout, shape, runs, kind):
    spec = replace(SPEC, state_dim=8, action_dim=shape[1], actions=kind, gripper_actions=(shape[1] - 1,))
    policy, robot = taught(spec=spec), Reacher(spec=spec)
    served = client(serve(policy, preset=layout.__name__))
    for _ in range(3):
        reply = served.infer(layout(*robot.observe()) | {"prompt": TASK})
        expected = policy.act(*robot.observe(), TASK, executed=runs).chunk[: shape[0]]
        assert reply["actions"].shape == shape and np.array_equal(reply["actions"], expected) and not reply["warnings"]
        for action in reply["actions"][:runs]:
            robot.send(action)


@pytest.mark.parametrize(("preset", "horizon", "camera"), [("aloha", 25, "cam_high"), ("aloha-sim", 10, "top")])
def test_the_aloha_presets_work_behind_the_chunk_broker(serve, client, preset, horizon, camera):
    brokers = pytest.importorskip("openpi_client.action_chunk_broker")
    spec = replace(SPEC, cameras=(camera,), state_dim=14, action_dim=14)
    broker = brokers.ActionChunkBroker(client(serve(taught(spec=spec), preset=preset)), horizon)
    robot = Reacher(spec=spec)
    for _ in range(100):
        images, state = robot.observe()
        robot.send(broker.infer({"state": state, "images": {"cam_high": images[camera].transpose(2, 0, 1)}})["actions"])
    assert robot.arrived and np.abs(np.diff(robot.sent, axis=0)).max() < 0.025


def test_rows_past_a_short_chunk_never_repeat_a_velocity(serve, client):
    spec = replace(SPEC, state_dim=8, action_dim=8, actions="velocity", gripper_actions=(7,), window=6)
    actions = client(serve(taught(spec=spec), preset="droid")).infer(droid(*Reacher(spec=spec).observe()))["actions"]
    assert actions[:6].all() and not actions[6:, :7].any() and (actions[6:, 7] == actions[5, 7]).all()


def test_a_preset_must_fit_the_robot_and_the_client(serve):
    spec = replace(SPEC, state_dim=8, action_dim=7, actions="delta", gripper_actions=(6,))
    with pytest.raises(RobotError, match="8 state and 7 action"):
        serve(preset="libero")
    with pytest.raises(RobotError, match="camera 'side'"):
        serve(taught(spec=replace(spec, cameras=("side",))), preset="libero")
    with pytest.raises(ServerError, match="without --preset"):
        RemotePolicy(serve(taught(spec=spec), preset="libero").url)
