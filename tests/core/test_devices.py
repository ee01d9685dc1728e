"""The GPU path: on a GPU where there is one, and as far as a CPU can stand in for it."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import dots
import pytest
import torch
import typer
from torch.overrides import TorchFunctionMode

from ravla import Policy
from ravla.cli import app, main
from ravla.config import Config
from ravla.core import processes
from ravla.core.devices import choose_device
from ravla.evaluation.rollout import run_trial
from ravla.evaluation.trials import default_workers
from ravla.models.checkpoint import Checkpoint
from ravla.sim import make_simulator
from ravla.training.run import train

# What CUDA's autocast computes in float32 and a CPU's does not, from torch's own list.
WIDENED = {"exp", "log", "log1p", "rsqrt", "pow", "square", "sum", "softmax", "softplus", "layer_norm", "norm"}


class CudaAutocast(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ in WIDENED and torch.is_autocast_enabled("cpu") and arguments[0].is_floating_point():
            arguments = arguments[0].float(), *arguments[1:]
        return function(*arguments, **options or {})


@pytest.mark.parametrize("context", ["aimed", "retrieved", "prompt", "none"])
def test_every_stage_trains_in_the_mixed_types_of_cuda(dots_buffer, tmp_path, monkeypatch, context):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    with CudaAutocast():
        trained = train([dots_buffer], tmp_path, dots.small(3, f"expert.context={context}", "train.device=cpu"))
    assert trained.weights()["expert.out.weight"].any()  # it starts at zero


@pytest.mark.parametrize(("cuda", "mps", "chosen"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")])
def test_any_gpu_is_chosen(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.mps, "is_available", lambda: mps)
    assert choose_device(None).type == choose_device("auto").type == chosen


@pytest.mark.parametrize(("device", "workers"), [("cpu", processes.cores()), ("cuda", 1), ("mps", 1)])
def test_a_gpu_gets_one_worker(device, workers):
    assert default_workers(SimpleNamespace(checkpoint=Checkpoint(Config()).to(torch.device(device)))) == workers


def test_eval_takes_its_workers_and_device(dots_buffer, dots_checkpoint, monkeypatch, capsys):
    asked = []
    monkeypatch.setattr(processes, "worker_pool", lambda jobs: asked.append(jobs) or ThreadPoolExecutor(1))
    words = ["eval", "dots:Dots", f"--buffer={dots_buffer}", f"--checkpoint={dots_checkpoint}", "--trials=2"]
    for device, status in (("cpu", "0"), ("abacus", "2")):
        with pytest.raises(SystemExit, match=status):
            main([*words, "backbone.name=dots:backbone", "--workers", "1", "--device", device])
    assert asked == [1] and "The device 'abacus' cannot be used" in capsys.readouterr().err


def test_every_command_that_runs_a_model_takes_a_device():
    def without(command, name=""):
        if hasattr(command, "commands"):
            return [found for word, inner in command.commands.items() for found in without(inner, f"{name} {word}")]
        return [] if any("--device" in parameter.opts for parameter in command.params) else [name.strip()]

    assert set(without(typer.main.get_command(app))) == {"record", "alias", "remove", "plan teach", "motion generate"}


@pytest.mark.skipif(choose_device(None).type == "cpu", reason="needs a GPU")
def test_a_checkpoint_from_a_gpu_acts_alike_on_both(dots_checkpoint):
    simulator, found = make_simulator("dots:Dots"), []
    for device in ("cpu", None):
        policy = Policy.load(dots_checkpoint, device=device, backbone="dots:backbone")
        policy.teach(dots.record(3, seed=500))
        found.append(sum(run_trial(policy, simulator, seed).success for seed in range(1000, 1020)))
    assert min(found) >= 15 and abs(found[0] - found[1]) <= 2
