import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import dots
import pytest

from ravla.cli import main
from ravla.cli.console import printable
from ravla.core.errors import ObservationError
from ravla.evaluation import fingerprints, trials
from ravla.evaluation.rollout import Trial, run_trial
from ravla.sim.custom import GymSimulator

TRUST = "backbone.name=dots:backbone"


def same_dots():
    return dots.Dots()


@pytest.fixture
def ravla(capfd):
    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code, *capfd.readouterr()

    return run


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


def test_trials_are_saved_repeat_and_resume(ravla, dots_buffer, dots_checkpoint, tmp_path):
    command = [
        "eval",
        "dots:Dots",
        TRUST,
        "--buffer",
        dots_buffer,
        "--checkpoint",
        dots_checkpoint,
        "--method",
        "track",
    ]
    command += ["--trials", 8, "--json", "-o", tmp_path, "--videos"]
    first = json.loads(ravla(*command)[1])
    assert first["trials"] == 8 and 0 < first["successes"] < 8
    assert len(list(tmp_path.glob("*/*.mp4"))) == 8 - first["successes"]
    kept, *lost = sorted(tmp_path.glob("*/*.json"))
    written = kept.stat().st_mtime_ns
    for path in lost:
        path.unlink()
    assert json.loads(ravla(*command)[1]) == first and kept.stat().st_mtime_ns == written


def test_saved_trials_are_filed_under_the_code_that_ran_them(dots_buffer, dots_checkpoint, tmp_path, monkeypatch):
    setup = trials.Setup("dots:Dots", str(dots_buffer), str(dots_checkpoint), "track", (TRUST,))
    policy, package = setup.policy(), fingerprints._PACKAGE

    def key_after_editing(file):
        copy = shutil.copytree(package, tmp_path / Path(file).stem, ignore=shutil.ignore_patterns("bundled", "__py*"))
        (copy / file).write_text((copy / file).read_text() + "EDITED = True\n")
        monkeypatch.setattr(fingerprints, "_PACKAGE", copy)
        return setup.fingerprint(policy)

    before = setup.fingerprint(policy)
    assert key_after_editing("cli/serve.py") == before != key_after_editing("robots/statistics.py")


def test_a_state_that_is_refused_fails_its_trial_but_at_the_start_is_a_mistake(taught):
    class Thrown(GymSimulator):
        def observe(self):
            seen, self.looks = super().observe(), self.looks - 1
            return seen if self.looks >= 0 else replace(seen, state=seen.state + 1000)

    policy, simulator = taught("track"), Thrown(dots.Dots(), "dots")
    simulator.looks = 1
    trial = run_trial(policy, simulator, 0)
    assert replace(trial, failure=None) == Trial(0, False, policy.buffer.spec.stride) and "far outside" in trial.failure
    with pytest.raises(ObservationError, match="far outside"):
        run_trial(policy, simulator, 0)


def test_a_suite_is_scored_by_task_and_in_all(ravla, dots_buffer, dots_checkpoint, monkeypatch):
    instruction = dots.record(1)[0].instruction
    monkeypatch.setattr(
        trials, "suite_tasks", lambda _: {"dots:Dots": instruction, "test_commands:same_dots": instruction}
    )
    command = ["eval", "suite", TRUST, "--buffer", dots_buffer, "--checkpoint", dots_checkpoint, "--method", "track"]
    result = json.loads(ravla(*command, "--trials", 3, "--json")[1])
    assert [row["env"] for row in result["results"]] == ["dots:Dots"] * 3 + ["test_commands:same_dots"] * 3
    assert result["trials"] == 6 and result["successes"] == sum(task["successes"] for task in result["tasks"].values())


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
