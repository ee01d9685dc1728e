"""Training under Lightning: its settings, resuming, what it shows, and a user's own Trainer."""

import csv
import io
import re
import signal
import sys
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import dots
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ravla import Policy
from ravla.cli import console, main
from ravla.config import load_config, merge
from ravla.core.errors import CheckpointError, ConfigError
from ravla.core.progress import track
from ravla.core.tensors import read_tensors, write_tensors
from ravla.models.checkpoint import WEIGHTS, Checkpoint
from ravla.planner import config as planner
from ravla.training.data import DataModule
from ravla.training.module import TrainingModule
from ravla.training.objectives import RetrieverObjective
from ravla.training.run import train

ONE_STAGE = "comparer.steps=0", "expert.steps=0"


@contextmanager
def interrupted(stage, step):
    def interrupt(module, *_):
        if (module.name, module.global_step) == (stage, step):
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingModule, "on_train_batch_start", interrupt)
        yield


def steps_logged(folder, tag):
    return [event.step for event in EventAccumulator(str(folder / "logs")).Reload().Scalars(tag)]


@pytest.mark.parametrize("accumulated", [1, 2])
def test_a_resumed_run_equals_an_unbroken_one(dots_buffer, tmp_path, accumulated):
    config = dots.small(7, "train.save_every=3", f"trainer.accumulate_grad_batches={accumulated}")
    whole, broken = train([dots_buffer], tmp_path / "whole", config), tmp_path / "broken"
    for stage, step in (("retriever", 4), ("comparer", 1), ("expert", 3), ("expert", 6)):
        with interrupted(stage, step):
            train([dots_buffer], broken, config)
    assert {path.name for path in broken.glob("*.*")} == {
        "run.json",
        *(f"resume-{stage}.safetensors" for stage in ("retriever", "comparer", "expert")),
    }
    assert read_tensors(broken / "resume-expert.safetensors")[0]
    assert train([dots_buffer], broken, config).checksum == whole.checksum
    assert {path.name for path in broken.iterdir()} == {"run.json", "logs", WEIGHTS}
    for folder in (tmp_path / "whole", broken):
        assert steps_logged(folder, "retriever/validation/loss") == [3, 6, 7]


def test_only_settings_that_change_the_result_stop_a_run_from_resuming(dots_buffer, tmp_path):
    with interrupted("retriever", 11):
        train([dots_buffer], tmp_path, dots.small(12, *ONE_STAGE))
    for setting in ("devices=2", "accumulate_grad_batches=2", "gradient_clip_val=0.1"):
        with pytest.raises(ConfigError, match="other settings"):
            train([dots_buffer], tmp_path, dots.small(12, *ONE_STAGE, "train.device=cpu", f"trainer.{setting}"))
    train([dots_buffer], tmp_path, dots.small(12, *ONE_STAGE, "train.device=cpu", "trainer.logger=false"))
    stored = read_tensors(tmp_path / WEIGHTS)[1]["config"]
    assert "trainer" not in stored and stored["train"]["device"] == "auto"


def test_a_foreign_resume_point_is_refused(dots_buffer, tmp_path):
    with interrupted("retriever", 0):
        train([dots_buffer], tmp_path, dots.small(2))
    write_tensors(tmp_path / "resume-retriever.safetensors", {}, {"step": 1})
    with pytest.raises(CheckpointError, match="Delete it"):
        train([dots_buffer], tmp_path, dots.small(2))


def test_a_batch_is_the_same_whatever_was_drawn_before():
    def batches(seed):
        return list(islice(DataModule(lambda rng: rng.random(), None, seed).train_dataloader(), 3))

    assert batches(0) == batches(0) and len({*batches(0), *batches(1)}) == 6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("trainer.device=2", "Did you mean 'devices'"),
        ("trainor.devices=2", "Did you mean 'trainer'"),
        ("trainer=2", "expected trainer.KEY=value"),
        ("trainer.devices=0", "expected a count"),
        ("trainer.devices=two", "expected a count"),
        ("trainer.devices=[0,1] trainer.accelerator=cpu", "Lightning cannot run"),
        ("trainer.num_nodes=0", "expected more than 0"),
        ("trainer.num_nodes=2", "no other node"),
        ("trainer.strategy=fsdp", "expected auto or ddp"),
        ("trainer.precision=bf16-true", "expected auto or 32-true"),
        ("trainer.precision=16-mixed train.device=cpu", "needs a GPU"),
        ("trainer.accelerator=cuda train.device=cpu", "the device is cpu"),
        ("trainer.logger=[csv,os:system]", "a list of these"),
        ("trainer.logger={class_path: os.system}", "a list of these"),
        ("trainer.logger=wandb", "pip install wandb"),
        ("trainer.callbacks=[]", "no setting trainer.callbacks"),
        ("trainer.max_steps=5", "each stage's steps"),
    ],
)
def test_a_bad_setting_is_refused_before_any_work(tmp_path, monkeypatch, settings, message):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(ConfigError, match=message):
        train([tmp_path / "no buffer"], tmp_path / "out", dots.small(1, *re.split(" (?=train)", settings)))
    assert not list(tmp_path.iterdir())


def test_devices_that_a_launcher_did_not_start_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(ConfigError, match="launcher started 4"):
        train([tmp_path / "no buffer"], tmp_path, dots.small(1, "trainer.devices=2"))


@pytest.mark.parametrize("load", [load_config, planner.load_config])
def test_trainer_settings_come_from_a_file_and_outlast_other_changes(tmp_path, load):
    (tmp_path / "mine.yaml").write_text("trainer: {devices: 4, precision: 32}")
    config = load(tmp_path / "mine.yaml", ["trainer.devices=2"])
    for changed in (config, replace(config), merge(config, {"train": {"seed": 1}})):
        assert (changed.trainer.devices, changed.trainer.precision) == (2, "32")
    assert load().trainer.devices is None


@pytest.mark.parametrize(
    ("native", "precision", "dtype"),
    [
        (True, "auto", torch.bfloat16),
        (False, "auto", torch.float32),
        (True, "32", torch.float32),
        (False, "bf16-mixed", torch.bfloat16),
    ],
)
def test_precision_follows_the_hardware_unless_it_is_set(dots_buffer, tmp_path, monkeypatch, native, precision, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    found = set()

    def watch(module, inputs, output):
        if isinstance(module, torch.nn.Linear) and output.requires_grad:
            found.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(watch):
        train([dots_buffer], tmp_path, dots.small(1, "train.device=cpu", f"trainer.precision={precision}"))
    assert found | {torch.float32} == {dtype, torch.float32}  # some layers leave autocast


def test_loggers_get_every_stage_at_its_own_steps(dots_buffer, tmp_path):
    train([dots_buffer], tmp_path, dots.small(5, "trainer.logger=[csv,tensorboard]", "trainer.log_every_n_steps=2"))
    rows = list(csv.DictReader((tmp_path / "logs/csv/version_0/metrics.csv").read_text().splitlines()))
    for tag in ("retriever/train/found", "comparer/train/error", "expert/train/loss"):
        assert steps_logged(tmp_path, tag) == [int(row["step"]) for row in rows if row[tag]] == [2, 4, 5]


def test_a_loss_that_is_not_finite_stops_the_run(dots_buffer, tmp_path, monkeypatch):
    monkeypatch.setattr(RetrieverObjective, "forward", lambda *_: {"loss": torch.tensor(torch.nan)})
    with pytest.raises(ConfigError, match=r"not finite at step 0\. Lower retriever\.lr"):
        train([dots_buffer], tmp_path, dots.small(2))
    assert not (tmp_path / WEIGHTS).exists()


def test_signals_keep_their_meaning(dots_buffer, tmp_path, monkeypatch):
    before, during = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)], []
    monkeypatch.setattr(TrainingModule, "on_after_backward", lambda _: during.append(signal.getsignal(signal.SIGTERM)))
    with interrupted("retriever", 1):
        train([dots_buffer], tmp_path, dots.small(2))
    assert [*during, signal.getsignal(signal.SIGINT)] == before


def test_the_command_shows_the_loss_and_nothing_of_lightning(
    dots_buffer, tmp_path, monkeypatch, capfd, caplog, recwarn
):
    monkeypatch.setattr(console, "LINE_EVERY_S", 0)
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(dots_buffer), "-o", str(tmp_path), *dots.SMALL, "retriever.steps=2", *ONE_STAGE])
    out, err = capfd.readouterr()
    assert re.search(r"Training the retriever: 50% of the way, loss \d", err) and len(out.splitlines()) == 1
    assert all(line.startswith(("Aligning", "Encoding", "Training the", "The retriever")) for line in err.splitlines())
    assert not [warning for warning in recwarn if "lightning" in Path(warning.filename).parts]
    assert not [record for record in caplog.records if record.name.startswith("lightning")]


def test_a_terminal_shows_the_loss_beside_the_bar(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := io.StringIO())
    terminal.isatty = lambda: True
    with console.reporting():
        assert list(track(range(3), "Training", 3, lambda: "loss 0.25")) == [0, 1, 2]
    assert "loss 0.25" in terminal.getvalue()


def test_the_documented_trainer_of_ones_own_leaves_a_checkpoint(dots_buffer, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/training.md").read_text()
    block = page.split("## With your own Trainer")[1].split("```")[1].removeprefix("python")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ravla.config.load_config", lambda *_: dots.small(3))
    exec(block.replace("buffers/arm", str(dots_buffer)), {})
    assert Checkpoint.load("runs/arm").weights()["expert.out.weight"].any()  # it starts at zero
    policy = Policy.load("runs/arm", dots_buffer, backbone="dots:backbone")
    assert policy.method == "ravla" and policy.act(**dots.Dots().reset(seed=0)[0]).sources
