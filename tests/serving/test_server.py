import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from reacher import LEFT, OTHER_TASK, RIGHT, SPEC, TASK, Reacher, demonstration, play, request, taught, untrained
from websockets import ConnectionClosed, InvalidStatus

from ravla.buffer import tasks
from ravla.buffer.store import Store
from ravla.core.errors import ConfigError, InstructionError
from ravla.models import compiled
from ravla.policy.session import Session
from ravla.serving import Recorder, RemotePolicy, Server, ServerError, ServerLimits, wire
from ravla.serving.access import check_exposure


@pytest.fixture
def next_look():
    """Waits until a served buffer reads its folder again."""
    assert tasks.RECHECK_S < 1
    return lambda: time.sleep(tasks.RECHECK_S)


def test_a_reply_is_the_in_process_output(serve, join):
    policy, robot = taught(), Reacher()
    client = join(serve(policy))
    assert client.metadata["robot"]["name"] == "reacher"
    for look in range(3):
        reply, out = client.infer(request(robot, prompt=TASK)), policy.act(*robot.observe(), TASK)
        assert np.array_equal(reply["actions"], out.actions) and reply["confidence"] == out.confidence
        assert reply["sources"] == [vars(source) for source in out.sources]
        assert ("prev_total_ms" in reply["server_timing"]) == (look > 0) and "infer_ms" in reply["policy_timing"]
        for action in out.actions:
            robot.send(action)


@pytest.mark.parametrize("kind", ["absolute", "delta"])
@pytest.mark.parametrize("looks", [2, 16], ids=["cut short near the start", "finished"])
def test_consecutive_episodes_on_one_connection_equal_those_in_process(serve, join, kind, looks):
    spec = replace(SPEC, actions=kind)
    policy = taught(spec=spec, goals=(LEFT, RIGHT))
    client = join(serve(policy))
    for goal in (LEFT, RIGHT, RIGHT, LEFT):
        served, local = Reacher(goal, spec), Reacher(goal, spec)
        play(client.infer, served, looks)
        policy.reset()
        play(lambda sent: vars(policy.act(sent["images"], sent["state"], TASK)), local, looks)
        assert np.array_equal(served.sent, local.sent) and np.sign(served.state[0]) == np.sign(goal[0])


@pytest.mark.parametrize(("silence_s", "begins_again"), [(0.01, True), (600, False)])
def test_a_silence_begins_a_new_episode(serve, join, silence_s, begins_again):
    client, robot = join(serve(silence_s=silence_s)), Reacher()
    for _ in range(3):
        client.infer(request(robot, executed=100))
    time.sleep(0.02)
    assert (client.infer(request(robot))["failure"] is None) == begins_again  # the arm has not moved
    assert "reset is 'yes'" in client.infer(request(robot, reset="yes"))
    assert client.infer(request(robot, reset=1))["failure"] is None


def test_a_task_that_returns_to_its_start_is_not_begun_again(serve, join):
    policy, out = taught(), demonstration()
    there_and_back = np.concatenate([out.actions, out.states[::-1]])
    images = {camera: frames * 2 for camera, frames in out.images.items()}
    states = np.concatenate([out.states[:1], there_and_back[:-1]])
    policy.teach([replace(out, images=images, states=states, actions=there_and_back, instruction=OTHER_TASK)])
    robot = Reacher()
    assert play(join(serve(policy, instruction=OTHER_TASK)).infer, robot, 24)["done"]
    assert np.abs(robot.sent[60:]).max() < 0.05 < np.abs(robot.sent[:60]).max()


def test_connections_do_not_share_progress(serve, join):
    server = serve(taught(goals=(LEFT, RIGHT)))
    robots = [Reacher(goal) for goal in (LEFT, RIGHT) * 4]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(play, [join(server).infer for _ in robots], robots))
    assert all(robot.arrived for robot in robots) and all(reply["done"] for reply in replies)
    assert not join(server).infer(request(robots[0]))["done"]


def test_a_recorded_correction_turns_a_failure_into_a_success(serve, join, tmp_path, next_look):
    client = join(serve(taught(tmp_path)))
    play(client.infer, before := Reacher(RIGHT))
    recorder = Recorder(tmp_path, TASK)
    for step in Reacher(RIGHT).demonstrate():
        recorder.add(*step)
    correction = recorder.save()
    next_look()
    reply = play(client.infer, after := Reacher(RIGHT))
    assert not before.arrived and after.arrived and reply["sources"][0]["episode"] == correction


def test_a_demonstration_added_or_removed_mid_episode_takes_effect(serve, join, tmp_path, next_look):
    client, robot = join(serve(taught(tmp_path), silence_s=600)), Reacher(RIGHT)
    followed = [client.infer(request(robot))["sources"][0]["episode"]]
    added = Store(tmp_path).add(demonstration(RIGHT))
    next_look()
    followed.append(client.infer(request(robot))["sources"][0]["episode"])
    Store(tmp_path).remove([added])
    next_look()
    assert [followed[1], client.infer(request(robot))["sources"][0]["episode"]] == [added, followed[0]]


def test_a_removal_that_the_buffer_has_not_yet_seen_fails_no_request(serve, join, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "RECHECK_S", 600)
    client = join(serve(taught(tmp_path, goals=(LEFT, RIGHT), checkpoint=untrained())))
    [removed] = [source["episode"] for source in client.infer(request(Reacher()))["sources"]]
    [kept] = set(Store(tmp_path).ids()) - {removed}
    Store(tmp_path).remove([removed])
    assert [source["episode"] for source in client.infer(request(Reacher()))["sources"]] == [kept]


def test_an_untaught_task_is_refused_until_it_is_taught(serve, join):
    policy = taught()
    client = join(serve(policy))
    assert TASK in client.infer(request(Reacher(), prompt=OTHER_TASK))
    [added] = policy.teach([demonstration(RIGHT, OTHER_TASK)])
    assert client.infer(request(Reacher(), prompt=OTHER_TASK))["sources"][0]["episode"] == added
    refusal = client.infer(request(Reacher()))
    assert TASK in refusal and OTHER_TASK in refusal
    assert join(serve(policy, instruction=OTHER_TASK)).infer(request(Reacher()))["sources"][0]["episode"] == added
    with pytest.raises(InstructionError):
        serve(policy, instruction="bake a cake")


@pytest.mark.parametrize(
    ("alter", "said"),
    [
        (lambda scene, wrist: (scene[::-1, ::-1], wrist), "180"),
        (lambda scene, wrist: (scene[..., ::-1], wrist), "swapped"),
        (lambda scene, wrist: (wrist, scene), "takes its place"),
    ],
)
def test_a_wrong_camera_is_refused_at_the_first_frame(serve, join, alter, said):
    server, sent = serve(), request(Reacher())
    assert join(server).infer(sent)["warnings"] == []
    sent["images"] = dict(zip(SPEC.cameras, alter(*sent["images"].values()), strict=True))
    assert said in join(server).infer(sent)


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "robot.invalid"])
def test_an_open_address_needs_a_key(host):
    with pytest.raises(ConfigError, match="no API key"):
        Server(taught(), host)
    with pytest.raises(ConfigError, match="empty"):
        check_exposure(host, "")
    check_exposure(host, "key")


def test_the_key_is_checked_and_health_needs_none(serve):
    server = serve(api_key="right")
    for key in (None, "wrong", "right2"):
        with pytest.raises(ServerError, match=r"401.*missing or wrong"):
            RemotePolicy(server.url, key)
    with RemotePolicy(server.url, "right") as client:
        assert client.spec == SPEC
    with socket.create_connection((server.host, server.port)) as plain:
        plain.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        answer = plain.makefile("rb").read()
    assert answer.startswith(b"HTTP/1.1 200") and answer.endswith(b"\r\n\r\nOK\n")


@pytest.mark.parametrize("origin", ["https://page.invalid", "null"])
def test_web_pages_cannot_connect(serve, join, origin):
    with pytest.raises(InvalidStatus, match="403"):
        join(serve(), origin=origin)


def test_connections_are_limited_and_freed(serve, join):
    server = serve(limits=ServerLimits(connections=1))
    with RemotePolicy(server.url), pytest.raises(ServerError, match=r"503.*All 1 connections"):
        RemotePolicy(server.url)
    assert "actions" in join(server).infer(request(Reacher()))


def test_a_port_in_use_is_a_clear_error(serve):
    with pytest.raises(ServerError, match="Cannot listen"), Server(taught(), port=serve().port):
        pass


@pytest.mark.parametrize(("content", "code"), [(b"\xc1", 1008), ("hello", 1008), (bytes(20_001), 1009)], ids=range(3))
def test_a_bad_client_is_refused_and_the_others_go_on(serve, join, content, code):
    server = serve(limits=ServerLimits(message_bytes=20_000))
    good, bad = join(server), join(server)
    bad.socket.send(content)
    if code == 1008:
        assert "expected" in bad.socket.recv(30)
    with pytest.raises(ConnectionClosed) as closed:
        bad.socket.recv(30)
    assert closed.value.rcvd.code == code and "actions" in good.infer(request(Reacher()))


def test_slow_clients_are_dropped_and_the_others_go_on(serve, join):
    server = serve(limits=ServerLimits(patience_s=1))
    good, unfinished, stalled = join(server), join(server), join(server)
    with socket.create_connection((server.host, server.port), 30) as mute:
        stalled.socket.socket.sendall(b"\x82\xfe\xff\xff")  # the start of a frame, and then nothing
        with unfinished.socket.send_context():
            unfinished.socket.protocol.send_binary(b"\x81", fin=False)
        assert "actions" in good.infer(request(Reacher()))
        assert "not finished" in unfinished.socket.recv(30)
        with pytest.raises(ConnectionClosed, match="ping timeout"):
            stalled.socket.recv(30)
        assert mute.recv(1) == b""
    whole = wire.encode(request(Reacher()))
    good.socket.send([whole[:100], whole[100:]])
    assert "actions" in wire.decode(good.socket.recv(30))


def test_a_client_gets_no_traceback(serve, join, monkeypatch, caplog):
    client = join(serve())
    monkeypatch.setattr(Session, "act", lambda *_: {}["private detail"])
    assert client.infer(request(Reacher())) == "The server failed on this request. Its log has the cause."
    with pytest.raises(ConnectionClosed, match="1011"):
        client.socket.recv(30)
    assert "private detail" in caplog.text


def test_a_server_with_nothing_taught_compiles_its_models_before_the_first_request(serve, join, monkeypatch):
    policy = taught(checkpoint=untrained())
    policy.buffer.remove(policy.buffer.store.ids())
    client = join(serve(policy))
    assert "no demonstration" in client.infer(request(Reacher())) and not policy.buffer.episodes
    monkeypatch.setitem(compiled.RECORDERS, "cpu", None)
    for goal in (LEFT, RIGHT):
        policy.teach([demonstration(goal)])
        assert len(client.infer(request(Reacher()))["sources"]) == 1
