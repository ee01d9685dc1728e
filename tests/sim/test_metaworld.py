"""The real simulator, backbone and bundled checkpoint, on validation tasks."""

from contextlib import closing
from itertools import islice

import av
import numpy as np
import pytest
import torch

from ravla import Policy
from ravla.config import load_config
from ravla.demo import run_demo
from ravla.models.backbones.table import load_backbone
from ravla.sim import demonstrations, make_simulator
from ravla.sim.metaworld_tasks import TEST, TRAIN, VALIDATION


def test_the_split_has_no_overlap():
    assert (len(TRAIN), len(VALIDATION), len(TEST), len(TRAIN | VALIDATION | TEST)) == (40, 5, 5, 50)


def test_seeds_repeat_and_differ():
    with closing(make_simulator("metaworld/shelf-place-v3")) as simulator:
        first, other, again = (simulator.reset(seed) or simulator.observe() for seed in (1, 2, 1))
    assert first.state.shape == (4,) and first.images["scene"].shape == (224, 224, 3)
    assert np.array_equal(first.images["scene"], again.images["scene"])
    assert not np.array_equal(first.images["scene"], other.images["scene"])


def test_the_demo_teaches_an_unseen_task(tmp_path):
    demo = run_demo("metaworld/shelf-place-v3", tmp_path, trials=4)
    assert demo.tallies["ravla"]["successes"] >= 2 > demo.tallies["replay"]["successes"]
    with av.open(str(demo.video)) as video:
        assert sum(1 for _ in video.decode(video=0)) > 50


def test_confidence_is_low_in_another_tasks_scene():
    policy, confidences = Policy.load(), []
    for task in ("drawer-open-v3", "lever-pull-v3"):
        with closing(make_simulator(f"metaworld/{task}")) as simulator:
            if not confidences:
                policy.teach(list(islice(demonstrations(simulator), 1)))
            simulator.reset(1000)
            seen = simulator.observe()
        confidences.append(policy.session().act(seen.images, seen.state, "open the drawer").confidence)
    assert confidences[0] > 0.5 > confidences[1]


@pytest.mark.parametrize(
    ("preset", "resolution", "patches"), [("default", 96, 36), ("dinov2", 56, 16), ("smolvlm2", 128, 4)]
)
def test_a_backbone_reads_images_and_text(preset, resolution, patches):
    backbone = load_backbone(load_config(preset, [f"backbone.resolution={resolution}"]).backbone, torch.device("cpu"))
    frames = np.random.default_rng(0).integers(256, size=(2, 1, 224, 224, 3), dtype=np.uint8)
    features = backbone.encode(frames, "open the door")
    assert features.patches.shape[:3] == (2, 1, patches) and not torch.equal(*features.patches)
    assert not torch.equal(features.text, backbone.encode(frames, "push the puck").text)
