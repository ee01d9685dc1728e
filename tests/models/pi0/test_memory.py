"""A π0 that `ravla train` has given a memory, and PaliGemma under ravla's own expert."""

import shutil

import numpy as np
import pytest
import small
import torch
from small import assert_same, look, stock_chunk
from transformers import PaliGemmaForConditionalGeneration

from ravla.config import BackboneConfig, load_config
from ravla.core.errors import CheckpointError, ConfigError
from ravla.core.tensors import read_tensors, write_tensors
from ravla.models.backbones.pi0.prefix import Prefix
from ravla.models.backbones.table import load_backbone
from ravla.models.checkpoint import WEIGHTS, Checkpoint
from ravla.training.module import TrainingModule
from ravla.training.run import train


def memory_of(folder):
    (model,) = Checkpoint.load(folder).models.values()
    return model.expert.memory


@pytest.fixture(scope="module")
def trained(arm_buffer, layouts, tmp_path_factory):
    def make(steps, *settings, folder=None):
        folder = folder or tmp_path_factory.mktemp("trained")
        settings = [f"backbone.source={layouts['lerobot']}", *small.TRAINING, f"expert.steps={steps}", *settings]
        train([arm_buffer], folder, load_config("pi0", settings))
        return folder

    return make


@pytest.fixture(scope="module")
def taught(trained):
    return trained(40)


@pytest.mark.parametrize("layout", ["transformers", "lerobot"])
@pytest.mark.parametrize("train_vlm", [False, True])
def test_before_training_retrieval_changes_nothing(trained, load, layouts, stock, layout, train_vlm):
    folder = trained(0, f"backbone.source={layouts[layout]}", f"pi0.train_vlm={train_vlm}")
    for k in (1, 3):
        policy = load(folder, None, f"policy.k={k}")
        output = policy.session(k).act(*look())
        assert policy.method == "ravla" and len(output.sources) == k
        assert_same(output.chunk, stock_chunk(stock, look(), k))


def test_after_training_the_flow_starts_from_the_demonstrations(taught, load):
    guided, alone = load(taught), load(taught, "vanilla")
    assert_same(guided.session(0).act(*look()).chunk, guided.session(1).act(*look()).chunk)
    assert np.abs(alone.session(0).act(*look()).chunk - alone.session(1).act(*look()).chunk).max() > 0.01


def test_training_brings_the_chunk_nearer_to_what_was_shown(taught, load, stock):
    def error(chunk):
        return np.abs(chunk - 0.25).mean()  # the demonstrations begin with actions from 0.1 to 0.4

    assert error(load(taught).act(*look()).chunk) < min(0.15, error(stock_chunk(stock, look())) / 2)


def test_each_layer_sees_one_segment_and_the_last_the_best(taught):
    memory, segments = memory_of(taught), torch.randn(1, 3, 5, 16)
    before = memory.remember(segments)
    for rank in range(3):
        changed = segments.index_fill(1, torch.tensor(rank), 0)
        moved = [not torch.equal(old, new) for old, new in zip(before, memory.remember(changed), strict=True)]
        assert moved == [layer == 2 - rank for layer in range(3)]


def test_a_batch_with_padded_words_and_hidden_context_equals_its_samples(taught, load):
    pi0, frames = load(taught).networks.expert, np.stack([np.stack(list(look()[0].values()))] * 2)
    state, chunk, segments = torch.randn(2, small.SIZE), torch.cat([small.noise()] * 2), torch.randn(2, 2, 5, 16)
    prefix, times = pi0.prefix(frames, small.TASKS), torch.tensor([0.0, 0.3])
    assert not prefix.present.all()
    batch = pi0.network.field(Prefix.of(prefix.rows()), state, segments, torch.tensor([True, False]))(chunk, times)
    for row, task in enumerate(small.TASKS):
        prefix, one = pi0.prefix(frames[:1], [task]), slice(row, row + 1)
        given, none = (pi0.network.field(prefix, state[one], s)(chunk[one], times[one]) for s in (segments[one], None))
        assert (given - none).abs().max() > 1e-2
        assert (batch[one] - (none if row else given)).abs().max() < 1e-5


def test_the_adherence_loss_reaches_the_memory(trained):
    weights = [memory_of(trained(4, f"expert.adherence={weight}")) for weight in (0, 0, 10)]
    plain, again, adhering = (memory.layers[0].out.weight for memory in weights)
    assert torch.equal(plain, again) and not torch.equal(plain, adhering)


def test_paligemma_is_frozen_unless_asked(taught, trained, load, stock):
    assert not [name for name in read_tensors(taught / WEIGHTS)[0] if "vlm" in name]
    policy = load(trained(3, "pi0.train_vlm=true"))
    for name in ("vision_tower.embeddings.patch_embedding.weight", "language_model.layers.0.mlp.up_proj.weight"):
        original = stock.model.vlm.get_parameter(name)
        assert 0 < (policy.networks.expert.network.vlm.get_parameter(name) - original).abs().max() < 0.05
        assert torch.equal(
            policy.networks.expert.backbone.vlm.get_parameter(name), original
        )  # it still makes the features
    before = policy.session().act(*look()).chunk
    policy.networks.expert.network.vlm = None
    assert np.abs(policy.session().act(*look()).chunk - before).max() > 1e-5


def test_a_killed_run_resumes_to_the_same_weights(trained, tmp_path, monkeypatch):
    settings = "train.save_every=3", "pi0.kept_gb=0"

    def killed(module, *_):
        if module.global_step == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingModule, "on_train_batch_start", killed)
        trained(6, *settings, folder=tmp_path)
    resumed, whole = (Checkpoint.load(trained(6, *settings, folder=f)).weights() for f in (tmp_path, None))
    assert all(torch.equal(resumed[name], whole[name]) for name in whole)


def test_a_pi0_without_statistics_trains_only_when_told_to_fit_them(trained, load, layouts, tmp_path):
    base = shutil.copytree(layouts["transformers"], tmp_path / "base", ignore=shutil.ignore_patterns("processor*"))
    with pytest.raises(CheckpointError, match=r"pi0\.statistics=buffer"):
        trained(1, f"backbone.source={base}", folder=tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
    policy = load(trained(1, f"backbone.source={base}", "pi0.statistics=buffer"))
    assert policy.networks.expert.statistics.action_scale == policy.networks.stats.action_scale.tolist()
    assert np.isfinite(policy.act(*look()).chunk).all()


def test_a_pi0_trained_without_context_acts_alone_or_primed(trained, load):
    folder = trained(2, "expert.context=none")
    assert load(folder).method == "vanilla" and load(folder, "primed").act(*look()).sources


def test_the_base_model_may_move_but_not_change(trained, load, layouts, tmp_path):
    base = shutil.copytree(layouts["lerobot"], tmp_path / "base")
    folder = trained(1, f"backbone.source={base}")
    chunk, moved = load(folder).act(*look()).chunk, base.rename(tmp_path / "moved")
    with pytest.raises(CheckpointError, match=r"backbone\.source=FOLDER"):
        load(folder)
    assert_same(load(folder, None, f"backbone.source={moved}").act(*look()).chunk, chunk)
    with pytest.raises(CheckpointError, match="as in training"):
        load(folder, None, f"backbone.source={small.save_lerobot(small.model(seed=1), base)}")


@pytest.mark.parametrize("name", ["expert.dit.layers.1.mlp.up_proj.weight", "expert.memory.trust", "statistics"])
def test_a_trained_checkpoint_loads_whole_or_not_at_all(taught, tmp_path, name):
    tensors, header = read_tensors(taught / WEIGHTS)
    del (tensors if name in tensors else header["robots"][0]["pi0"])[name]
    write_tensors(tmp_path / WEIGHTS, tensors, header)
    with pytest.raises(CheckpointError, match=name):
        Checkpoint.load(tmp_path)


@pytest.mark.parametrize("layer", [0, 3])
def test_paligemmas_features_are_transformers_hidden_states(stock, layouts, tmp_path, layer):
    plain = PaliGemmaForConditionalGeneration(stock.config.vlm_config)
    plain.model.load_state_dict(stock.model.vlm.state_dict())
    plain.save_pretrained(tmp_path)
    small.tokenizer().save_pretrained(tmp_path)
    inputs = small.stock_inputs(*look(), slots=("top", "hand"))
    ids, pixels = inputs["input_ids"][:, :-5], inputs["pixel_values"]
    states = stock.model.vlm(ids, pixels[0], token_type_ids=0 * ids, output_hidden_states=True).hidden_states[layer]
    for source in (tmp_path, layouts["lerobot"]):
        backbone = load_backbone(BackboneConfig("paligemma", 32, layer, source=str(source)), torch.device("cpu"))
        patches, text = backbone.forward((pixels + 1) / 2, small.TASKS[0])
        for found, expected in ((patches.flatten(1, 2), states[:, :32]), (text, states[:, 32:].mean(1))):
            assert (found - expected).norm() < 0.03 * expected.norm()  # bfloat16, where the processor has it


def test_paligemma_is_a_backbone_for_ravlas_own_expert(arm_buffer, layouts, load, tmp_path):
    settings = [f"backbone.source={layouts['transformers']}", "backbone.layer=2", *small.TRAINING, "expert.steps=2"]
    with pytest.raises(ConfigError, match="a resolution of 32"):
        train([arm_buffer], tmp_path, load_config("paligemma", settings))
    train([arm_buffer], tmp_path, load_config("paligemma", [*settings, "backbone.resolution=32"]))
    policy = load(tmp_path)
    assert policy.method == "ravla" and not policy.networks.expert.pretrained and len(policy.act(*look()).sources) == 1
