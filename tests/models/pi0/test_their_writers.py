"""Checkpoints that LeRobot and transformers' processor write themselves, against their own whole pipelines.

`make test-lerobot` runs these. LeRobot brings torchvision too.
"""

import json

import numpy as np
import pytest
import small
import torch
from lerobot.policies.pi0 import modeling_pi0 as modeling
from small import STATISTICS, assert_same, look

from ravla.models.backbones.pi0.release import Release


def lerobot_config(**settings):
    from lerobot.configs import FeatureType, PolicyFeature

    cameras = {f"observation.images.{n}": PolicyFeature(FeatureType.VISUAL, (3, 32, 32)) for n in ("hand", "x", "top")}
    inputs = cameras | {"observation.state": PolicyFeature(FeatureType.STATE, (3,))}
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (2,))}
    return modeling.PI0Config(input_features=inputs, output_features=outputs, device="cpu", **settings)


def shrunk(kind):
    """LeRobot has no small π0, so its configurations are changed on their way to its classes."""
    sizes = small.sizes()

    def change(config, values):
        for key, value in values.items():
            change(getattr(config, key), value) if isinstance(value, dict) else setattr(config, key, value)

    def make(config):
        if hasattr(config, "vision_config"):
            config.vision_config.projection_dim = sizes["vlm_config"]["projection_dim"]
        change(config, sizes["vlm_config" if hasattr(config, "vision_config") else "dit_config"])
        return kind(config=config)

    return make


@pytest.mark.parametrize("relative", [False, True])
def test_lerobots_own_files_give_lerobots_own_chunk(load, tmp_path, monkeypatch, relative):
    from lerobot.policies.pi0.processor_pi0 import make_pi0_pre_post_processors
    from tokenizers.processors import TemplateProcessing

    for name in ("PaliGemmaForConditionalGenerationWithPiGemma", "PiGemmaForCausalLM"):
        monkeypatch.setattr(modeling, name, shrunk(getattr(modeling, name)))
    monkeypatch.setattr(modeling, "get_gemma_config", lambda variant: modeling.GemmaConfig(16, 3, 32, 2, 1, 8))
    tokenizer, folder = small.tokenizer(), tmp_path / "checkpoint"
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 1)])
    tokenizer.save_pretrained(tmp_path / "words")
    config = lerobot_config(
        **dict.fromkeys(["chunk_size", "n_action_steps"], small.HORIZON),
        **dict.fromkeys(["max_state_dim", "max_action_dim"], small.SIZE),
        **{"image_resolution": (32, 32), "text_tokenizer_name": str(tmp_path / "words"), "tokenizer_max_length": 8},
        **{"use_relative_actions": relative, "action_feature_names": ["elbow", "gripper"]},
    )
    torch.manual_seed(0)
    theirs = small.roughened(modeling.PI0Policy(config))
    keys = {"observation.state": "state", "action": "actions"}
    statistics = {k: {s: torch.tensor(STATISTICS[f"{name}_{s}"]) for s in ("mean", "std")} for k, name in keys.items()}
    before, after = make_pi0_pre_post_processors(config, statistics)
    for part in (theirs, before, after):
        part.save_pretrained(folder)
    saved, sizes = json.loads((folder / "config.json").read_bytes()), small.sizes()
    (folder / "config.json").write_text(json.dumps(saved | {key: sizes[key] for key in ("vlm_config", "dit_config")}))

    policy = load(folder, "vanilla")
    for task in small.TASKS:  # the second is longer than tokenizer_max_length
        images, state, _ = look(task)
        state = state + np.float32(0.1)
        batch = {f"observation.images.{name}": torch.tensor(f).permute(2, 0, 1) / 255 for name, f in images.items()}
        batch = before(batch | {"observation.state": torch.tensor(state), "task": task})
        chunk = after(theirs.predict_action_chunk(batch, noise=small.noise()))
        assert_same(policy.session().act(images, state, task).chunk, chunk[0, : small.SPEC.window].numpy())


def test_the_full_size_architecture_is_lerobots(tmp_path):
    from transformers import PI0ForConditionalGeneration

    lerobot_config().save_pretrained(tmp_path)
    with torch.device("meta"):
        ours = PI0ForConditionalGeneration(Release.find(tmp_path).architecture())
        theirs = modeling.PI0Pytorch(lerobot_config())
    shapes = {name: weight.shape for name, weight in theirs.state_dict().items()}
    assert shapes.pop("paligemma_with_expert.paligemma.model.language_model.embed_tokens.weight")  # lm_head again
    assert {small.lerobot_name(name): weight.shape for name, weight in ours.state_dict().items()} == shapes
    vlm, expert = theirs.paligemma_with_expert.paligemma.config, theirs.paligemma_with_expert.gemma_expert.config
    pairs = [(ours.config.vlm_config.text_config, vlm.text_config), (ours.config.dit_config, expert)]
    for own, other in [*pairs, (ours.config.vlm_config.vision_config, vlm.vision_config)]:
        for key in ("num_attention_heads", "hidden_act", "rope_parameters", "rms_norm_eps", "layer_norm_eps"):
            assert getattr(own, key, None) == getattr(other, key, None)


def test_transformers_own_processor_gives_the_same_chunk(load, stock, tmp_path):
    from transformers import PI0ImageProcessor, PI0Processor

    size = {"size": {"max_height": 32, "max_width": 32}, "pad_size": {"height": 32, "width": 32}}
    pictures = PI0ImageProcessor(image_seq_length=small.PATCHES, **size)
    padded = {"max_state_dim": small.SIZE, "chunk_size": small.HORIZON}
    processor = PI0Processor(pictures, small.tokenizer(), **STATISTICS, **padded)
    for part in (stock, processor):
        part.save_pretrained(tmp_path)
    images, state, task = look()
    chunk = stock.sample_actions(noise=small.noise(), **processor([list(images.values())], task, state=state))
    assert_same(load(tmp_path, "vanilla").act(images, state, task).chunk, small.in_units(chunk))
