"""From a released π0 to a served one with a memory, by the commands alone."""

import json
import os
import subprocess
import sys

import gymnasium
import pytest
import small
from small import assert_same, look, stock_chunk

from ravla.cli import main
from ravla.data import write_lerobot
from ravla.serving import RemotePolicy

ROBOT = ["robot.window=4", "robot.stride=2", "robot.image_size=32"]


class Still(gymnasium.Env):
    """It succeeds at once."""

    metadata = {"render_fps": 20, "robot": "arm", "max_steps": 4}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        return dict(zip(("images", "state", "instruction"), look(), strict=True)), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {"success": True}


@pytest.fixture
def ravla(capfd):
    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert ended.value.code == 0, err
        return json.loads(out) if "--json" in arguments else out + err

    return run


def test_index_eval_train_eval(ravla, layouts, tmp_path):
    base, buffer, model = layouts["lerobot"], tmp_path / "buffer", tmp_path / "model"
    write_lerobot(small.episodes(4), tmp_path / "data")
    assert "by track" not in ravla("index", tmp_path / "data", "-o", buffer, "--checkpoint", base, *ROBOT)
    assert ravla("inspect", base, "--json")["layout"] == "LeRobot"
    scores = ravla("eval", "--buffer", buffer, "--checkpoint", base, "--json")
    assert scores["method"] == "primed" and scores["action_error"] != scores["errors"]["track"]
    ravla("train", buffer, "-o", model, "--config", "pi0", f"backbone.source={base}", *small.TRAINING, "expert.steps=2")
    assert len(list(buffer.glob("caches/features-*"))) == 1  # training found the features that indexing made
    assert ravla("inspect", model, "--json")["backbone"]["source"] == str(base)
    assert ravla("eval", "--buffer", buffer, "--checkpoint", model, "--json")["method"] == "ravla"


def test_trials_run_with_a_stock_pi0(ravla, layouts, arm_buffer):
    options = ["--buffer", arm_buffer, "--checkpoint", layouts["transformers"], "--trials", 1, "--json"]
    scores = ravla("eval", f"{__name__}:Still", *options)
    assert (scores["method"], scores["successes"]) == ("primed", 1)


def test_serve_answers_with_the_stock_models_chunk(layouts, arm_buffer, stock):
    options = ["--buffer", arm_buffer, "--checkpoint", layouts["lerobot"], "--method", "vanilla", "--port", "0"]
    command, environment = [sys.executable, "-m", "ravla", "serve", *options], os.environ | {"RAVLA_API_KEY": "key"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as server:
        try:
            with RemotePolicy(server.stdout.readline().split()[-1].decode(), "key") as client:
                assert_same(client.act(*look()).chunk, stock_chunk(stock, look()))
        finally:
            server.terminate()
