"""Stand-ins for π0's released weights, saved in transformers' layout."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PI0Config, PI0ForConditionalGeneration, PreTrainedTokenizerFast
from transformers.initialization import no_init_weights

from ravla.buffer.store import Store
from ravla.models.backbones.light import Dinov2
from ravla.robots.statistics import Statistics
from ravla.sim.metaworld_tasks import TRAIN

WORDS = ["<pad>", "<eos>", "<bos>", "<unk>", *sorted({word for text in TRAIN.values() for word in text.split()})]
SIDE, WIDTH, LAYERS = 168, 128, 3


def save(model: Any, stats: Statistics, folder: Path) -> None:
    """With a tokenizer of the training tasks' words, and the statistics of `motion`."""
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<bos>", unk_token="<unk>").save_pretrained(folder)
    statistics = {"state_mean": stats.state_mean, "state_std": stats.state_scale}
    statistics |= {"actions_mean": stats.action_mean, "actions_std": stats.action_scale}
    (folder / "processor_config.json").write_text(json.dumps({name: v.tolist() for name, v in statistics.items()}))
    model.save_pretrained(folder, save_original_format=False)


def full_size() -> Any:
    """The released architecture in bfloat16. One block of random numbers fills all of its weights."""
    config, block = PI0Config(), (0.02 * torch.randn(1_000_003)).bfloat16()
    with no_init_weights():
        model = PI0ForConditionalGeneration(config)
    for weight in model.parameters():
        weight.data = block.repeat(-(-weight.numel() // len(block)))[: weight.numel()].view_as(weight).clone()
    return model


@torch.no_grad()
def small(store: Store) -> Any:
    """A π0 that can see but knows no robot: its image encoder is the first layers of DINOv2, and the rest is random."""
    gemma = {"model_type": "gemma", "hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "num_hidden_layers": LAYERS}
    gemma |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "vocab_size": len(WORDS)}
    vision = {"model_type": "siglip_vision_model", "hidden_size": 384, "intermediate_size": 1536, "hidden_act": "gelu"}
    vision |= {"num_hidden_layers": 3, "num_attention_heads": 6, "image_size": SIDE, "patch_size": 14}
    vlm = {"model_type": "paligemma", "text_config": gemma, "vision_config": vision | {"vision_use_head": False}}
    vlm |= {"projection_dim": WIDTH, "image_token_index": len(WORDS)}
    torch.manual_seed(0)
    config = PI0Config(vlm_config=vlm, dit_config=gemma, chunk_size=16, max_state_dim=8, max_action_dim=8)
    model = PI0ForConditionalGeneration(config).eval()
    for name, layer in model.named_modules():  # transformers' 0.02 suits far wider layers
        if isinstance(layer, torch.nn.Linear) and not name.endswith(("o_proj", "down_proj")):
            layer.weight.normal_(0, 0 if name == "action_out_proj" else layer.in_features**-0.5)
    tower, projector = model.model.vlm.vision_tower, model.model.vlm.multi_modal_projector.linear
    tower.load_state_dict(tower.state_dict() | _dinov2_as_siglip(len(tower.encoder.layers)))

    # The projector keeps the principal components of the training frames' patches, half whitened.
    frames = np.concatenate([next(e.frames(e.segments // 2)) for e in sorted(store.episodes, key=lambda e: e.id)[::4]])
    pixels = torch.nn.functional.interpolate(torch.tensor(frames).permute(0, 3, 1, 2) / 127.5 - 1, SIDE, mode="area")
    patches = tower(pixels).last_hidden_state.flatten(0, 1)
    variances, directions = (part[..., -WIDTH:] for part in torch.linalg.eigh(patches.T.cov()))
    projector.weight.copy_((directions * variances**-0.25 / variances.sqrt().mean().sqrt()).T)
    projector.bias.copy_(-projector.weight @ patches.mean(0))
    return model.bfloat16()


def _dinov2_as_siglip(layers: int) -> dict[str, torch.Tensor]:
    """Its layer scales and its scaling of pixels are folded into the weights.

    SigLIP has no class token, without which DINOv2's features are far worse; so one drowns out the top left patch.
    """
    dino = Dinov2.source.model(torch.device("cpu"), torch.float32)
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    patch, tokens = dino.embeddings.patch_embeddings.projection, torch.empty(1, 1 + (SIDE // 14) ** 2, 384)
    places = dino.embeddings.interpolate_pos_encoding(tokens, SIDE, SIDE)[0].clone()
    places[1] += 30 * (dino.embeddings.cls_token[0, 0] + places[0])
    weights = {
        "embeddings.patch_embedding.weight": patch.weight / (2 * spread),
        "embeddings.patch_embedding.bias": patch.bias + (patch.weight * (0.5 - mean) / spread).sum((1, 2, 3)),
        "embeddings.position_embedding.weight": places[1:],
    }
    names = {"norm": "layer_norm", "attention.o_proj": "self_attn.out_proj", "attention": "self_attn", "mlp": "mlp"}
    for number, layer in enumerate(dino.encoder.layer[:layers]):
        scales = {"attention.o_proj": layer.layer_scale1.lambda1, "mlp.fc2": layer.layer_scale2.lambda1}
        for name, weight in layer.named_parameters():
            if start := next((start for start in names if name.startswith(start)), None):
                scale = scales.get(name.rpartition(".")[0], torch.ones(1)).view(-1, *[1] * (weight.ndim - 1))
                weights[f"encoder.layers.{number}.{names[start]}{name.removeprefix(start)}"] = weight * scale
    return weights
