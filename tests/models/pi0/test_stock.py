"""A π0 as it was released, against transformers' own sampler."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import small
import torch
from safetensors.torch import load_file, save_file
from small import assert_same, look, stock_chunk

from ravla import Policy
from ravla.core.errors import CheckpointError, ConfigError, ObservationError, RobotError
from ravla.models.backbones.pi0.release import Release
from ravla.models.experts.pi0.conventions import Normaliser

both = pytest.mark.parametrize("layout", ["transformers", "lerobot"])


@pytest.fixture
def copy(layouts, tmp_path):
    return lambda layout: shutil.copytree(layouts[layout], tmp_path / layout)


def rewrite(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))


@both
@pytest.mark.parametrize("task", small.TASKS)
def test_the_policy_gives_the_stock_models_chunk(load, layouts, stock, layout, task):
    policy = load(layouts[layout], "vanilla")
    for seed in range(3):
        assert_same(policy.session(seed).act(*look(task)).chunk, stock_chunk(stock, look(task), seed))


def test_every_input_shows_in_the_stock_models_chunk(stock):
    """Or else equality with it would prove little."""
    (images, state, task), chunk = look(), stock_chunk(stock, look())
    others = [(images, state + 0.1, task), (images, state, small.TASKS[1])]
    others += [(images | {name: images[name][::-1]}, state, task) for name in images]
    assert min(np.abs(stock_chunk(stock, other) - chunk).max() for other in others) > 1e-4


def test_older_lerobot_names_are_read_too(load, stock, copy):
    path = copy("lerobot") / "model.safetensors"
    renamed = {name.replace("vision_tower.", "vision_tower.vision_model."): w for name, w in load_file(path).items()}
    save_file({name.removeprefix("model."): weight.clone() for name, weight in renamed.items()}, path)
    assert_same(load(path.parent, "vanilla").act(*look()).chunk, stock_chunk(stock, look()))


def test_trained_word_embeddings_win_over_lerobots_stale_copy(load, stock, copy):
    path, start = copy("lerobot") / "model.safetensors", "model.paligemma_with_expert.paligemma"
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    table = weights[f"{start}.model.language_model.embed_tokens.weight"] = weights[f"{start}.lm_head.weight"]
    save_file(weights | {f"{start}.lm_head.weight": -table}, path)
    assert_same(load(path.parent, "vanilla").act(*look()).chunk, stock_chunk(stock, look()))


def test_weights_may_be_sharded(load, stock, copy):
    folder = copy("transformers")
    (folder / "model.safetensors").unlink()
    stock.save_pretrained(folder, max_shard_size="30kB")
    assert len(list(folder.glob("model-*.safetensors"))) > 1
    assert_same(load(folder, "vanilla").act(*look()).chunk, stock_chunk(stock, look()))


@pytest.mark.parametrize("fastest", [torch.bfloat16, torch.float32])
def test_a_checkpoints_bfloat16_is_used_where_the_hardware_has_it(load, stock, copy, fastest, monkeypatch):
    monkeypatch.setattr("ravla.backbones.fast_dtype", lambda device: fastest)
    rewrite((folder := copy("lerobot")) / "config.json", lambda config: config.update(dtype="bfloat16"))
    policy = load(folder, "vanilla")
    assert policy.networks.expert.network.dit.dtype == fastest
    assert np.abs(policy.act(*look()).chunk - stock_chunk(stock, look())).max() < 0.02


def test_a_hub_id_is_read_from_the_hubs_cache(load, layouts, stock, tmp_path, monkeypatch):
    commit, repo = "1" * 40, tmp_path / "hub/models--someone--pi0"
    shutil.copytree(layouts["lerobot"], repo / "snapshots" / commit)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repo.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    policy = load("someone/pi0", "vanilla")
    assert policy.checkpoint.config.backbone.source == f"someone/pi0@{commit}"
    assert_same(policy.act(*look()).chunk, stock_chunk(stock, look()))
    with pytest.raises(CheckpointError, match="no checkpoint at someone/else"):
        load("someone/else")


def test_cameras_are_bound_by_name(load, stock, tmp_path):
    folder = small.save_lerobot(stock, tmp_path, cameras=("left", "right"))
    with pytest.raises(RobotError, match=r"\['top', 'hand'\].*\['left', 'right'\].*pi0.cameras"):
        load(folder)
    alone = load(folder, "vanilla", "pi0.cameras=[hand]")
    assert_same(alone.act(*look()).chunk, stock_chunk(stock, look(), slots=("hand", None)))
    renames = {
        "observation.images.top": "observation.images.right",
        "observation.images.hand": "observation.images.left",
    }
    rewrite(folder / "policy_preprocessor.json", lambda p: p["steps"][0]["config"].update(rename_map=renames))
    assert_same(load(folder, "vanilla").act(*look()).chunk, stock_chunk(stock, look(), slots=("hand", "top")))


def test_relative_actions_have_the_state_added_back(load, stock, copy):
    relative = {"enabled": True, "exclude_joints": ["gripper"], "action_names": ["elbow", "Gripper.pos"]}
    rewrite((folder := copy("lerobot")) / "policy_preprocessor.json", lambda p: p["steps"][1].update(config=relative))
    images, state, task = look()
    seen = images, state + np.float32(0.2), task
    assert_same(load(folder, "vanilla").act(*seen).chunk, stock_chunk(stock, seen) + np.array([0.2, 0]))


def test_quantiles_map_to_one_and_a_constant_dimension_to_zero(copy):
    folder = copy("lerobot")
    rewrite(
        folder / "policy_preprocessor.json", lambda p: p["steps"][2]["config"]["norm_map"].update(STATE="QUANTILES")
    )
    [file] = folder.glob("policy_*.safetensors")
    ends = {"observation.state.q01": torch.tensor([0.0, 2, 5]), "observation.state.q99": torch.tensor([1.0, 6, 5])}
    save_file({name: value.clone() for name, value in load_file(file).items()} | ends, file)
    state = Normaliser.read(Release.find(folder)).state(torch.tensor([[0.0, 6, 5.1]]), 4)
    assert state[0].tolist() == pytest.approx([-1, 1, 0, 0])


@both
@pytest.mark.parametrize("part", ["state_proj.bias", "layers.2.self_attn.k_proj", "patch_embedding.weight"])
def test_a_missing_weight_is_an_error(copy, layout, part):
    path = copy(layout) / "model.safetensors"
    save_file({name: weight.clone() for name, weight in load_file(path).items() if part not in name}, path)
    with pytest.raises(CheckpointError, match=f"lacks.*{re.escape(part)}"):
        Policy.load(path.parent)


def test_a_weight_of_the_wrong_size_is_an_error(load, copy):
    rewrite((folder := copy("lerobot")) / "config.json", lambda config: config.update(max_state_dim=8))
    with pytest.raises(CheckpointError, match=r"wrong size.*state_proj"):
        load(folder)


@pytest.mark.parametrize("value", [None, [0.1], [0.1, float("nan")], "wide"])
def test_a_missing_or_unusable_statistic_is_an_error(copy, value):
    rewrite((folder := copy("transformers")) / "processor_config.json", lambda saved: saved.update(actions_std=value))
    with pytest.raises(CheckpointError, match="statistics"):
        Policy.load(folder)


@pytest.mark.parametrize("damage", ["delete", "cut"])
@pytest.mark.parametrize(
    "file", ["model.safetensors", "policy_*.safetensors", "policy_*.json", "tokenizer/tokenizer.json"]
)
def test_a_missing_or_cut_file_is_an_error(copy, file, damage):
    [path] = (folder := copy("lerobot")).glob(file)
    path.unlink() if damage == "delete" else path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(CheckpointError):
        Policy.load(folder)


def test_another_kind_of_model_is_named(load, copy):
    rewrite((folder := copy("lerobot")) / "config.json", lambda config: config.update(type="pi05"))
    with pytest.raises(CheckpointError, match="'pi05'; expected pi0"):
        load(folder)


def test_lerobots_named_sizes_are_those_of_the_released_model(tmp_path):
    config = {"type": "pi0", "paligemma_variant": "gemma_2b", "action_expert_variant": "gemma_300m", "chunk_size": 20}
    (tmp_path / "config.json").write_text(json.dumps(config))
    sizes = Release.find(tmp_path).architecture()
    widths = sizes.vlm_config.text_config.hidden_size, sizes.dit_config.hidden_size, sizes.dit_config.head_dim
    assert widths == (2048, 1024, 256) and (sizes.chunk_size, sizes.num_inference_steps) == (20, 10)


@pytest.mark.parametrize(("change", "message"), [({"window": 8}, "robot.window=7"), ({"state_dim": 2}, "for 3 and 2")])
def test_a_robot_that_does_not_fit_is_refused(layouts, change, message):
    spec, [episode] = replace(small.SPEC, **change), small.episodes(1)
    with pytest.raises(RobotError, match=message):
        Policy.load(layouts["lerobot"]).teach(
            [replace(episode, robot=spec, states=episode.states[:, : spec.state_dim])]
        )


def test_a_robot_in_other_units_is_refused(layouts):
    policy, [episode], (images, _, task) = Policy.load(layouts["lerobot"]), small.episodes(1), look()
    policy.teach([replace(episode, states=1000 * episode.states)])
    with pytest.raises(ObservationError, match="this π0 knows it as"):
        policy.act(images, 1000 * episode.states[0], task)


def test_primed_is_the_default_and_joins_the_stock_flow_half_way(load, layouts, stock, monkeypatch):
    policy, tracked = load(layouts["lerobot"]), load(layouts["lerobot"], "primed", "policy.noise=0")
    tracked.networks.expert.spec = tracked.networks.expert.horizon  # so that it gives all that the flow starts from
    with monkeypatch.context() as patch:
        patch.setattr("ravla.policy.session._limit", lambda inputs, chunk: chunk)
        shown = tracked.act(*look()).chunk
    chunk = small.noise() / 2
    chunk[0, :, :2] += torch.tensor((shown - small.STATISTICS["actions_mean"]) / small.STATISTICS["actions_std"]) / 2
    for time in (0.5, 0.4, 0.3, 0.2, 0.1):
        chunk -= 0.1 * stock(noise=chunk, timestep=torch.tensor([time]), **small.stock_inputs(*look())).logits
    output = policy.act(*look())
    assert policy.method == "primed" and len(output.sources) == 1
    assert_same(output.chunk, small.in_units(chunk))


@pytest.mark.parametrize(("noise", "method"), [(0, "track"), (1, "vanilla")])
def test_primed_runs_from_track_to_the_stock_model(load, layouts, noise, method):
    primed = load(layouts["lerobot"], "primed", f"policy.noise={noise}")
    assert_same(primed.act(*look()).chunk, load(layouts["lerobot"], method).act(*look()).chunk)


def test_a_method_that_the_checkpoint_lacks_names_the_way_on(load, layouts):
    with pytest.raises(ConfigError, match=r"ravla train .* --config pi0 backbone.source="):
        load(layouts["lerobot"], "ravla")
    with pytest.raises(ConfigError, match="primed needs a pretrained expert"):
        load(None, "primed")


def test_the_default_policy_imports_no_pi0_classes():
    code = "import sys, ravla; ravla.Policy.load(); print([m for m in sys.modules if 'transformers.models.pi0' in m])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
