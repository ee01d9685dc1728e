"""Whether a GPU agrees with the CPU, and how fast it is. With no GPU, a small model stands in for the large one."""

import numpy as np
import torch
from transformers import Qwen3Config, Qwen3Model, SiglipVisionConfig, SiglipVisionModel

from experiments.common.runner import Result
from experiments.common.timing import (
    acting,
    episodes,
    first,
    live,
    race,
    untrained,
    varied,
)
from ravla import Policy
from ravla.backbones import Backbone, Shape
from ravla.buffer.store import Store
from ravla.config import BackboneConfig, Config, ExpertConfig, PolicyConfig
from ravla.core.devices import choose_device
from ravla.core.errors import RavlaError
from ravla.models.compiled import Compiled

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


def gpu_agreement() -> Result:
    """Each device indexes the same demonstrations, and acts on the same recorded episode."""
    shown, (seen, words), found = episodes(), live(), []
    for device in ("cpu", DEVICE):
        policy = Policy.load(device=device)
        policy.teach(shown[:3])
        features = policy.buffer.caches.features(policy.buffer.episodes[0], 0, 8).patches.float()
        act = acting(policy, seen, words)
        found.append((features, np.stack([act().actions for _ in seen]) / policy.networks.stats.action_scale))
    features, actions = zip(*found, strict=True)
    cosine, gap = float(torch.cosine_similarity(*features, dim=-1).min()), float(np.abs(np.subtract(*actions)).mean())
    if not (cosine > LEAST_COSINE and gap < MOST_GAP):
        raise RavlaError(
            f"{DEVICE} disagrees with the CPU: the least cosine is {cosine:.4f}, and the actions differ by {gap:.3f}."
        )
    return {"least_cosine": cosine, "action_gap": gap, "rehearsal": not ON_GPU}


def gpu_chunk() -> Result:
    (seen, words), default = live(), Policy.load(buffer=first(3), device=DEVICE)
    # Each of 8 layers has two attentions, which makes the paper's 16 blocks; they attend to all 256 tokens of a camera.
    expert = ExpertConfig(width=1536 // SHRINK, heads=32, layers=8, grid=16)
    config = Config(BackboneConfig(f"{__name__}:PaperSized"), expert=expert, policy=PolicyConfig(k=1))
    large = Policy(Store(None), untrained(config, Shape(2, 256, 2048 // SHRINK, 2048 // SHRINK), DEVICE))
    large.teach(episodes()[:1])
    policies = {"default": default, "fast": varied(default, fast=True), "paper_sized": large}
    times = race({name: acting(policy, seen, words) for name, policy in policies.items()}, rounds=5)
    return times | {"device": torch.cuda.get_device_name() if ON_GPU else "cpu", "rehearsal": not ON_GPU}
