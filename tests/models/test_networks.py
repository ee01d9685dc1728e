"""The compiled networks against the plain modules, with the bundled weights."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ravla import Episode, Policy
from ravla.backbones import quantise
from ravla.config import BackboneConfig
from ravla.models import compiled
from ravla.models.backbones.table import load_backbone
from ravla.models.checkpoint import Checkpoint
from ravla.models.comparer import describe
from ravla.models.context import Context
from ravla.models.flow import integrate
from ravla.models.networks import Networks

CPU, TASK = torch.device("cpu"), "push the block"


def scenes(count, seed=0):
    blocks = np.random.default_rng(seed).integers(256, size=(2, 14, 14, 3), dtype=np.uint8).repeat(16, 1).repeat(16, 2)
    return np.stack([np.roll(blocks, 5 * step, axis=2) for step in range(count)])


def fresh_networks():
    checkpoint = Checkpoint.load()
    return checkpoint.networks(checkpoint.models["metaworld"].spec)


@pytest.fixture(scope="module")
def networks():
    return fresh_networks()


@pytest.fixture(scope="module")
def features(networks):
    return load_backbone(networks.model.config.backbone, CPU).encode(scenes(7), TASK)


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)


def pairs(model, features, count):
    shown = model.stats.state_mean + np.linspace(0, 0.1, 40, dtype=np.float32)[:, None]
    numbers = [describe(shown[3], shown, row, model.stats, model.spec) for row in range(count)]
    return [features.take([1 + row]) for row in range(count)], torch.tensor(np.stack(numbers))


def flow_inputs(model, features, k):
    torch.manual_seed(k)
    chunk = (model.spec.window, model.spec.action_dim)
    context = Context(features.take(slice(1, 1 + k)), torch.randn(1, k, 4) / 4, torch.randn(1, k, *chunk))
    return features.take([0]), torch.randn(1, 4), torch.randn(1, *chunk), context if k else None


def test_keys_and_comparisons_are_those_of_the_modules(networks, features, float32):
    model, now, (then, numbers) = networks.model, features.take([0]), pairs(networks.model, features, 3)
    assert networks.encoder.key(now) == pytest.approx(model.keys(now)[0].numpy(), abs=1e-5)
    expected = model.comparer(model.centre(features.take([0] * 3)), model.centre(features.take([1, 2, 3])), numbers)
    for batched in (False, True):
        found = tuple(networks.comparison(now, then, numbers, batched=batched))
        torch.testing.assert_close(found, tuple(expected), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("k", "fast"), [(0, False), (1, False), (2, False), (3, False), (6, False), (3, True)])
def test_the_flow_is_that_of_the_expert_for_any_k(networks, features, float32, k, fast):
    model, expert = networks.model, networks.model.expert
    now, state, start, context = flow_inputs(model, features, k)
    segments = expert.segments(context._replace(features=model.centre(context.features))) if k else None
    field = expert.field(expert.present(model.centre(now), state), segments[:, :1] if fast else segments)
    expected = integrate(field, start, 1 if fast else model.config.expert.flow_steps)
    torch.testing.assert_close(networks.expert.flow(now, state, start, context, fast), expected, atol=1e-3, rtol=1e-3)


class Capturable(TorchDispatchMode):
    """Fails on what would copy between the host and a GPU, which a CUDA graph cannot record."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        name = operation.overloadpacket.__name__
        assert name not in ("lift_fresh", "_local_scalar_dense", "nonzero", "masked_select"), name
        return operation(*arguments, **options or {})


def test_every_network_could_be_captured_in_a_cuda_graph(networks, features, monkeypatch):
    recorded = []

    def record(network, examples):
        with Capturable():
            recorded.append(compiled.eager(network, examples)(*examples))
        return compiled.eager(network, examples)

    with pytest.raises(AssertionError, match="lift_fresh"):
        record(lambda rows: [rows[[0, 2]]], [torch.zeros(3)])
    monkeypatch.setitem(compiled.RECORDERS, "cpu", record)
    fresh, backbone = fresh_networks(), load_backbone(networks.model.config.backbone, CPU)
    fresh.encoder.key(features.take([0]))
    fresh.comparison(features.take([0]), *pairs(fresh.model, features, 3), batched=True)
    fresh.expert.flow(*flow_inputs(fresh.model, features, 3), fast=False)
    record(backbone._look.network, [torch.tensor(scenes(1)[0])])
    assert len(recorded) == 4


def test_the_tuned_resnet_gives_the_features_of_the_plain_one():
    backbone, frames = load_backbone(BackboneConfig(), CPU), scenes(2)
    plain = backbone.source.model(CPU, torch.float32)
    maps = plain((backbone.pixels(frames).flatten(0, 1) - backbone.mean) / backbone.std, output_hidden_states=True)
    expected, found = quantise(maps.hidden_states[3].flatten(2).mT), backbone.encode(frames, TASK).patches.flatten(0, 1)
    assert torch.cosine_similarity(found.float(), expected.float(), dim=-1).min() > 0.99
    assert (found == expected).float().mean() > 0.9


def test_fast_compares_all_demonstrations_at_first_and_then_two_at_a_look_in_turn(networks, monkeypatch):
    policy, stats = Policy.load(overrides=["policy.fast=true", "policy.k=3"]), networks.model.stats
    states, actions = np.tile(stats.state_mean, (16, 1)), np.tile(stats.action_mean, (16, 1))
    shown = [dict(zip(("scene", "wrist"), scenes(16, seed).swapaxes(0, 1), strict=True)) for seed in range(3)]
    policy.teach([Episode(images, states, actions, TASK, 80, "metaworld") for images in shown])
    compared, real = [], Networks.compare

    def compare(self, query, matches, features):
        compared.append([match.demo.id for match in matches])
        return real(self, query, matches, features)

    monkeypatch.setattr(Networks, "compare", compare)
    for _ in range(4):
        out = policy.act({name: frames[0] for name, frames in shown[0].items()}, states[0], TASK, executed=0)
    a, b, c = compared[0]
    assert compared[1:] == [[a, b], [c, a], [b, c]] and len(out.sources) == len({a, b, c}) == 3


def test_onnx_runtime_is_told_not_to_report_before_it_is_imported():
    script = """
import os, sys, torch
from ravla.models.compiled import Compiled
def check(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(check)
Compiled(lambda x: [x + 1], torch.device("cpu"))(torch.zeros(1))
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "1\n"
