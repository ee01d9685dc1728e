import json
import subprocess
import sys

import dots
import pytest

from ravla.cli.console import printable

TRUST = "backbone.name=dots:backbone"


def test_help_and_import_load_no_torch():
    code = "import sys, ravla.cli\ntry: ravla.cli.main(['--help'])\nfinally: print('torch' in sys.modules)"
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "demo" in out and out.endswith("False\n")


def test_record_index_train_eval_need_no_step_between(ravla, tmp_path):
    data, buffer, model = tmp_path / "data", tmp_path / "buffer", tmp_path / "model"
    steps = [f"{part}.steps=2" for part in ("retriever", "comparer", "expert")]
    assert ravla("record", "dots:Dots", "-n", 4, "-o", data)[0] == 0
    assert ravla("index", data, "-o", buffer, "--checkpoint", "none", TRUST, "backbone.resolution=32")[0] == 0
    assert ravla("train", buffer, "-o", model, *dots.SMALL, *steps)[0] == 0
    status, out, _ = ravla("eval", "--buffer", buffer, "--checkpoint", model, TRUST, "--json")
    assert status == 0 and json.loads(out)["action_error"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["eval", "metaworld/push-v3", "--buffer", "nowhere"], "no buffer at nowhere"),
        (["eval", "metaworld/psh-v3", "--buffer", "BUFFER"], "Did you mean 'push-v3'"),
        (["eval", "metaworld/push-v3", "--buffer", "BUFFER"], "the buffer is for 'dots'"),
        (["eval", "--buffer", "BUFFER", "--method", "rvla"], "Did you mean 'ravla'"),
        (["eval", "--buffer", "BUFFER", "--checkpoint", "nowhere"], "no checkpoint at nowhere"),
        (["train", "nowhere", "-o", "out"], "no buffer at nowhere"),
        (["train", "BUFFER", "-o", "out", "expert.stps=1"], "Did you mean 'steps'"),
        (["record", "mars/dig", "-o", "out"], "Unknown environment"),
        (["demo", "-o", "BUFFER"], "Give a new folder"),
    ],
)
def test_a_mistake_exits_with_2_and_writes_nothing(ravla, dots_buffer, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, out, err = ravla(*(dots_buffer if word == "BUFFER" else word for word in arguments))
    assert (status, out) == (2, "") and message in err and "Traceback" not in err
    assert not list(tmp_path.iterdir())


def test_a_terminal_obeys_nothing_in_users_text():
    assert printable("a\x1b[2Jb\rc\n") == "a\\x1b[2Jb\\rc\n"
