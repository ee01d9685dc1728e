"""ravla beside LeRobot in one process. LeRobot's policies have random weights.

Install it without its `smolvla` extra, which would pin an older transformers.
"""

import tempfile
from functools import partial
from itertools import count
from pathlib import Path

import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.act.modeling_act import ACTConfig, ACTPolicy
from lerobot.policies.smolvla.modeling_smolvla import SmolVLAConfig, SmolVLAPolicy

from experiments.common.runner import Result
from experiments.common.timing import CPU, acting, first, live, race, recording
from ravla import Policy
from ravla.buffer.store import Store
from ravla.core.devices import fast_dtype
from ravla.models.backbones.light import ResNet
from ravla.policy.indexing import index
from ravla.policy.settings import Settings

STRIDE, BATCH = 4, 8


def lerobot_policies() -> Result:
    """With their default settings. Their tensors are ready: normalising and tokenising are not timed."""
    seen, words = live()
    images, state = seen[0]
    batch = {f"observation.images.{name}": torch.tensor(f).permute(2, 0, 1)[None] / 255 for name, f in images.items()}
    inputs = {key: PolicyFeature(FeatureType.VISUAL, tuple(value.shape[1:])) for key, value in batch.items()}
    inputs["observation.state"], batch["observation.state"] = (
        PolicyFeature(FeatureType.STATE, (4,)),
        torch.tensor(state)[None],
    )
    shared = {"input_features": inputs, "output_features": {"action": PolicyFeature(FeatureType.ACTION, (4,))}}
    act = ACTPolicy(ACTConfig(**shared, device="cpu", pretrained_backbone_weights=None))
    smolvla = SmolVLAPolicy(SmolVLAConfig(**shared, device="cpu"))
    ids = smolvla.model.vlm_with_expert.processor.tokenizer(f"{words}\n", return_tensors="pt").input_ids
    spoken = batch | {
        "observation.language.tokens": ids,
        "observation.language.attention_mask": torch.ones_like(ids).bool(),
    }
    contestants = {
        "ravla": acting(Policy.load(buffer=first(3), device="cpu"), seen, words),
        "act": partial(act.predict_action_chunk, batch),
        "smolvla": lambda: smolvla.predict_action_chunk(dict(spoken)),
    }
    if fast_dtype(CPU) == torch.bfloat16:
        for name in ("act", "smolvla"):
            contestants[f"{name}_bfloat16"] = torch.autocast("cpu", torch.bfloat16)(contestants[name])
    else:
        smolvla.float()  # its own bfloat16 would be emulated, and take far longer
    return race(contestants, rounds=3, turn_s=0.5)


def lerobot_indexing() -> Result:
    """The plain loop reads only the frames that ravla does, runs the same layers, and saves nothing."""
    model = ResNet.source.model(CPU, torch.float32)
    del model.encoder.stages[3:]

    def plain_loop() -> None:
        dataset = LeRobotDataset("local/recording", recording(), video_backend="pyav")
        rows = [row for row, step in enumerate(dataset.hf_dataset["frame_index"]) if step % STRIDE == 0]
        for batch in torch.utils.data.DataLoader(torch.utils.data.Subset(dataset, rows), BATCH):
            model(torch.cat([batch[camera] for camera in dataset.meta.camera_keys]))

    with tempfile.TemporaryDirectory() as folder:
        stores = (Store(Path(folder, str(number))) for number in count())
        return race(
            {"ravla": lambda: index([recording()], next(stores), Settings(device="cpu")), "plain": plain_loop}, 2
        )
