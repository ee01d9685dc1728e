"""Whether a GPU agrees with the CPU, and how fast it is: `python experiments/speed_gpu.py [PART...]`.

It exits with an error if they disagree. With no GPU it rehearses on the CPU, with a small stand-in for the large model,
and records nothing.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import Qwen3Config, Qwen3Model, SiglipVisionConfig, SiglipVisionModel

from experiments.common.timing import RESULTS, acting, buffer_of, episodes, observations, race, run_parts
from ravla import Buffer, Policy
from ravla.backbones import Backbone, Shape
from ravla.buffer.store import Store
from ravla.config import BackboneConfig, Config, ExpertConfig, PolicyConfig
from ravla.core.devices import choose_device
from ravla.models.checkpoint import Checkpoint
from ravla.models.compiled import Compiled
from ravla.models.model import Model

DEVICE = choose_device(None)
ON_GPU = DEVICE.type == "cuda"
SHRINK = 1 if ON_GPU else 8
LEAST_COSINE, MOST_GAP = 0.99, 0.1  # of a patch's features; of the mean action, in units of its spread


class PaperSized(Backbone):
    """GR00T N1.5's sizes with random weights: SigLIP-400M, 12 layers of Qwen3-1.7B, and 4 for its adapter."""

    def __init__(self, config: BackboneConfig, device: torch.device) -> None:
        super().__init__(224, device)
        seeing, width = 1152 // SHRINK, 2048 // SHRINK
        vision = {"hidden_size": seeing, "intermediate_size": 4304 // SHRINK, "num_hidden_layers": 27 // SHRINK}
        text = {"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": 16 // SHRINK}
        text |= {"num_attention_heads": 16 // SHRINK, "num_key_value_heads": 8 // SHRINK, "vocab_size": 8}
        self.vision = SiglipVisionModel(
            SiglipVisionConfig(**vision, num_attention_heads=16, patch_size=14, vision_use_head=False)
        )
        self.connector, self.text = torch.nn.Linear(seeing, width), Qwen3Model(Qwen3Config(**text))
        for part in (self.vision, self.connector, self.text):
            part.to(device, self.dtype).eval().requires_grad_(False)
        self._look = Compiled(self._tokens, device) if ON_GPU else self._tokens

    def _tokens(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        seen = self.connector(self.vision(pixel_values=pixels.flatten(0, 1).to(self.dtype)).last_hidden_state)
        tokens = seen.view(len(pixels), -1, seen.shape[-1])
        masks = {"full_attention": None}  # building one would read tensors, which a CUDA graph cannot
        return [self.text(inputs_embeds=tokens, attention_mask=masks, use_cache=False).last_hidden_state]

    def forward(self, pixels: torch.Tensor, instruction: str) -> tuple[torch.Tensor, torch.Tensor]:
        [tokens] = self._look(pixels)
        return tokens.unflatten(1, (pixels.shape[1], -1)), tokens[:, -1]


def gpu_agreement() -> dict[str, Any]:
    """Each device indexes the same demonstrations, and acts on the same recorded episode."""
    shown, found = episodes(), []
    seen, words = observations(shown[-1]), shown[-1].instruction
    for device in ("cpu", DEVICE):
        policy = Policy.load(device=device)
        policy.teach(shown[:3])
        features = policy.buffer.caches.features(policy.buffer.episodes[0], 0, 8).patches.float()
        act = acting(policy, seen, words)
        found.append(
            (features, np.stack([act().actions for _ in seen]) / policy.buffer.caches.encoder.model.stats.action_scale)
        )
    features, actions = zip(*found, strict=True)
    cosine, gap = float(torch.cosine_similarity(*features, dim=-1).min()), float(np.abs(np.subtract(*actions)).mean())
    if not (cosine > LEAST_COSINE and gap < MOST_GAP):
        sys.exit(
            f"{DEVICE} disagrees with the CPU: the least cosine is {cosine:.4f}, and the actions differ by {gap:.3f}."
        )
    return {"least_cosine": cosine, "action_gap": gap}


def gpu_chunk() -> dict[str, Any]:
    shown, default = episodes(), Policy.load(buffer=buffer_of(3), device=DEVICE)
    seen, words, bundled = observations(shown[-1]), shown[-1].instruction, default.buffer.caches.encoder.model
    # Each of 8 layers has two attentions, which makes the paper's 16 blocks; they attend to all 256 tokens of a camera.
    expert = ExpertConfig(width=1536 // SHRINK, heads=32, layers=8, grid=16)
    config = Config(BackboneConfig(f"{__name__}:PaperSized"), expert=expert, policy=PolicyConfig(k=1))
    model = Model(config, bundled.spec, Shape(2, 256, 2048 // SHRINK, 2048 // SHRINK), bundled.stats)
    checkpoint = Checkpoint([model.eval().requires_grad_(False)]).to(DEVICE)
    large = Policy(Buffer(Store(None), checkpoint, config.backbone, DEVICE))
    large.teach(shown[:1])
    fast = Policy(default.buffer, config=replace(default.config, policy=replace(default.config.policy, fast=True)))
    policies = {"default": default, "fast": fast, "paper_sized": large}
    times = race({name: acting(policy, seen, words) for name, policy in policies.items()}, rounds=5)
    return times | {"device": torch.cuda.get_device_name() if ON_GPU else "cpu"}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run_parts(gpu_agreement, gpu_chunk, results=RESULTS if ON_GPU else Path(folder, "rehearsal.json"))
