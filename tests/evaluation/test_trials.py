import json
import shutil
from dataclasses import replace
from pathlib import Path

import dots
import pytest

from ravla.core.errors import ObservationError
from ravla.evaluation import fingerprints, trials
from ravla.evaluation.rollout import Trial, run_trial
from ravla.evaluation.scores import wilson
from ravla.sim.custom import GymSimulator

TRUST = "backbone.name=dots:backbone"


def same_dots():
    return dots.Dots()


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
        trials, "suite_tasks", lambda _: {"dots:Dots": instruction, "test_trials:same_dots": instruction}
    )
    command = ["eval", "suite", TRUST, "--buffer", dots_buffer, "--checkpoint", dots_checkpoint, "--method", "track"]
    result = json.loads(ravla(*command, "--trials", 3, "--json")[1])
    assert [row["env"] for row in result["results"]] == ["dots:Dots"] * 3 + ["test_trials:same_dots"] * 3
    assert result["trials"] == 6 and result["successes"] == sum(task["successes"] for task in result["tasks"].values())


def test_wilson_interval():
    assert wilson(8, 10) == pytest.approx((0.490, 0.943), abs=1e-3)
