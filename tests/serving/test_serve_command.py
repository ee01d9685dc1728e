import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from reacher import RIGHT, Reacher, command_options, demonstration, request, taught

from ravla.buffer.tasks import RECHECK_S
from ravla.cli import main
from ravla.data import write_lerobot
from ravla.serving import RemotePolicy, ServerError
from ravla.serving.keyboard import Keyboard


def test_serve_answers_with_the_key_from_the_environment_and_ends_tidily(tmp_path):
    command = [sys.executable, "-m", "ravla", "serve", "--port", "0", *command_options(tmp_path)]
    environment = os.environ | {"RAVLA_API_KEY": "key"}
    with subprocess.Popen(command, cwd=Path(__file__).parent, env=environment, stdout=subprocess.PIPE) as server:
        try:
            url = server.stdout.readline().split()[-1].decode()
            assert url.startswith("ws://127.0.0.1:")
            with pytest.raises(ServerError, match="401"):
                RemotePolicy(url)
            with RemotePolicy(url, "key") as client:
                assert client.act(*Reacher().observe()).actions.shape == (4, 2)
        finally:
            server.terminate()
    assert server.returncode == 0


def test_index_and_remove_change_what_a_running_server_does(serve, join, tmp_path):
    _, buffer, *model = command_options(tmp_path)
    write_lerobot([demonstration(RIGHT)], tmp_path / "correction")
    client = join(serve(taught(buffer)))

    def heads_right_after(*command):
        with pytest.raises(SystemExit, match="0"):
            main(list(command))
        time.sleep(RECHECK_S)
        reply = client.infer(request(Reacher(RIGHT)))
        return reply["chunk"][-1, 0] > 0, reply["sources"][0]["episode"]

    assert client.infer(request(Reacher(RIGHT)))["chunk"][-1, 0] < 0
    right, added = heads_right_after("index", f"{tmp_path}/correction", "-o", buffer, *model)
    assert right and not heads_right_after("remove", buffer, "--episode", added)[0]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("serve --buffer absent --port 0", "no buffer at absent"),
        ("serve --buffer absent --host 0.0.0.0", "no API key"),
        ("serve --buffer absent --preset libro", "Did you mean 'libero'"),
        ("run --robot.type=x", "either --buffer"),
        ("run --buffer absent --dryrun --robot.type=x", "Got '--dryrun'"),
        ("run --buffer absent --sped=0.1 --robot.type=x", "Got '--sped=0.1'"),
    ],
)
def test_mistakes_exit_with_2(command, said, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAVLA_API_KEY", raising=False)
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    assert said in capsys.readouterr().err


def test_enter_stops_and_only_the_word_releases():
    read, write = os.pipe()
    keyboard = Keyboard(read)
    assert not keyboard.pressed()
    os.write(write, b"release\n")
    keyboard.wait_for("release")
    assert keyboard.pressed()
    os.close(write)
    keyboard.wait_for("release")  # the end of the input does not leave the command hanging
    os.close(read)
