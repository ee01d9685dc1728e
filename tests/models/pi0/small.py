"""A small random π0 saved in both layouts, a robot for it, and transformers' own answer for an observation."""

import json

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PI0Config, PI0ForConditionalGeneration, PreTrainedTokenizerFast

from ravla import Episode, RobotSpec

SPEC = RobotSpec("arm", ("top", "hand"), 20, 3, 2, positions=(0, 1), window=4, stride=2, image_size=32)
TASKS = ["reach the dot", "push the red dot away"]
WORDS = ["<pad>", "<bos>", "<unk>", "\n", " ", "reach", "the", "dot", "push", "red", "away"]
HORIZON, SIZE, PATCHES, IMAGE = 7, 6, 16, len(WORDS)
STATISTICS = {
    "state_mean": [0.4, 0.5, 0.1],
    "state_std": [0.3, 0.2, 0.5],
    "actions_mean": [0.05, -0.1],
    "actions_std": [0.2, 0.15],
}
LEROBOT_NAMES = {
    "model.vlm.language_model.embed_tokens.": "paligemma_with_expert.paligemma.lm_head.",
    "model.dit.embed_tokens.": "paligemma_with_expert.gemma_expert.lm_head.",
    "model.vlm.": "paligemma_with_expert.paligemma.model.",
    "model.dit.": "paligemma_with_expert.gemma_expert.model.",
    "embed_action_time.": "",
}
TRAINING = [f"{part}.{setting}" for part in ("retriever", "comparer") for setting in ("width=32", "batch=8", "steps=2")]
TRAINING += ["expert.batch=8", "expert.grid=2", "expert.lr=3e-3"]


def sizes():
    gemma = {"model_type": "gemma", "num_hidden_layers": 3, "num_attention_heads": 2, "num_key_value_heads": 1}
    gemma |= {"head_dim": 8, "intermediate_size": 32, "vocab_size": len(WORDS)}
    vision = {"model_type": "siglip_vision_model", "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 8, "vision_use_head": False}
    vlm = {"model_type": "paligemma", "text_config": gemma | {"hidden_size": 24}, "vision_config": vision}
    vlm |= {"projection_dim": 24, "image_token_index": IMAGE}
    padded = {"chunk_size": HORIZON, "max_state_dim": SIZE, "max_action_dim": SIZE}
    return {"vlm_config": vlm, "dit_config": gemma | {"hidden_size": 16}, **padded}


def model(seed=0):
    torch.manual_seed(seed)
    return roughened(PI0ForConditionalGeneration(PI0Config(**sizes())))


def roughened(stock):
    """With weights far larger than the initial ones, so that every input shows in the output."""
    for weight in stock.eval().requires_grad_(False).parameters():
        weight.add_(torch.randn_like(weight) * (0.1 if weight.ndim == 1 else 0.7 * weight[0].numel() ** -0.5))
    return stock


def tokenizer():
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(gap, "isolated") for gap in " \n"])
    return PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<bos>", pad_token="<pad>", unk_token="<unk>")


def save_transformers(stock, folder):
    stock.save_pretrained(folder, save_original_format=False)
    tokenizer().save_pretrained(folder)
    (folder / "processor_config.json").write_text(json.dumps(STATISTICS))
    return folder


def lerobot_name(name):
    ours = next((start for start in LEROBOT_NAMES if name.startswith(start)), "")
    return LEROBOT_NAMES.get(ours, "") + name.removeprefix(ours)


def save_lerobot(stock, folder, cameras=("top", "spare", "hand")):
    """The files of LeRobot 0.7's `save_pretrained`, with the sizes that it has no name for added to config.json."""
    tokenizer().save_pretrained(folder / "tokenizer")
    weights = {f"model.{lerobot_name(name)}": weight for name, weight in stock.state_dict().items()}
    save_file(weights, folder / "model.safetensors")
    features = {f"observation.images.{name}": {"type": "VISUAL", "shape": [3, 32, 32]} for name in cameras}
    features["observation.state"] = {"type": "STATE", "shape": [3]}
    config = {"type": "pi0", "input_features": features, "dtype": "float32", "tokenizer_max_length": 48, **sizes()}
    (folder / "config.json").write_text(json.dumps(config))
    normaliser = {"features": features | {"action": {"type": "ACTION", "shape": [2]}}}
    normaliser["norm_map"] = {"VISUAL": "IDENTITY", "STATE": "MEAN_STD", "ACTION": "MEAN_STD"}
    file = "policy_preprocessor_step_6_normalizer_processor.safetensors"
    steps = [
        {"registry_name": "rename_observations_processor", "config": {"rename_map": {}}},
        {"registry_name": "relative_actions_processor", "config": {"enabled": False}},
        {"registry_name": "normalizer_processor", "config": normaliser, "state_file": file},
    ]
    (folder / "policy_preprocessor.json").write_text(json.dumps({"steps": steps}))
    keys = {"state": "observation.state", "actions": "action"}
    saved = {f"{keys[name.split('_')[0]]}.{name.split('_')[1]}": torch.tensor(v) for name, v in STATISTICS.items()}
    save_file(saved, folder / file)
    return folder


def episodes(count, instruction=TASKS[0], seed=0):
    """Each ends with far larger actions than a small π0 gives, so that no chunk is clipped to what was shown."""
    rng, made = np.random.default_rng(seed), []
    for _ in range(count):
        actions = np.vstack([np.tile(rng.uniform(0.1, 0.4, 2), (20, 1)), [[9, -9]]]).astype(np.float32)
        states = np.column_stack([0.05 * (np.cumsum(actions, 0) - actions), rng.uniform(0, 0.2, len(actions))])
        images = {name: rng.integers(256, size=(len(actions), 32, 32, 3), dtype=np.uint8) for name in SPEC.cameras}
        made.append(Episode(images, states.astype(np.float32), actions, instruction, SPEC.fps, SPEC))
    return made


def look(instruction=TASKS[0]):
    """The arguments of `act`."""
    [episode] = episodes(1, instruction, seed=99)
    return {name: frames[0] for name, frames in episode.images.items()}, episode.states[0], instruction


def noise(seed=0):
    """What a session with this seed draws first."""
    return torch.randn(1, HORIZON, SIZE, generator=torch.Generator().manual_seed(seed))


def stock_inputs(images, state, instruction, slots=("top", None, "hand")):
    """As PI0Processor makes them, which needs torchvision: with a masked camera and padded words."""
    frames = [np.zeros((32, 32, 3)) if name is None else images[name] for name in slots]
    ids = [IMAGE] * PATCHES * sum(name is not None for name in slots) + tokenizer().encode(f"<bos>{instruction}\n")
    state = (torch.tensor(state) - torch.tensor(STATISTICS["state_mean"])) / torch.tensor(STATISTICS["state_std"])
    return {
        "state": torch.cat([state, torch.zeros(SIZE - len(state))])[None],
        "input_ids": torch.tensor([ids + [0] * 5]),
        "attention_mask": torch.tensor([[1] * len(ids) + [0] * 5]),
        "pixel_values": torch.tensor(np.stack(frames), dtype=torch.float32).permute(0, 3, 1, 2)[None] / 127.5 - 1,
        "pixel_attention_mask": torch.tensor([[name is not None for name in slots]]),
    }


def in_units(chunk):
    return chunk[0, : SPEC.window, :2].numpy() * STATISTICS["actions_std"] + STATISTICS["actions_mean"]


def stock_chunk(stock, seen, seed=0, **options):
    return in_units(stock.sample_actions(noise=noise(seed), **stock_inputs(*seen, **options)))


def assert_same(chunk, expected, tolerance=1e-5):
    """In π0's own normalised units."""
    difference = np.abs((chunk - expected) / STATISTICS["actions_std"]).max()
    assert difference < tolerance, difference
