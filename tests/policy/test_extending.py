"""A method or a backbone of one's own works from a row or a name, and its mistakes move nothing."""

import numpy as np
import pytest
import torch
from picker import BACKBONE, TASK, Picker, demonstration, play, taught, untaught, untrained

from ravla import Policy, RavlaError
from ravla.backbones import Backbone
from ravla.policy.aligners import Aligner, LearnedAligner
from ravla.policy.methods import METHODS, Method
from ravla.policy.refiners import copied, refined
from ravla.policy.retrievals import followed, places_of


@pytest.mark.parametrize("retrieval", [followed, lambda inputs: places_of(inputs.task.search(inputs.key, 2))])
def test_a_method_that_never_moves_the_playback_is_not_blocked(monkeypatch, retrieval):
    def played(inputs, matches):
        demo, step = inputs.playback.places[0]
        return copied(inputs, [matches[0].at(demo, step, inputs.spec)])

    monkeypatch.setitem(METHODS, "toy", Method(retrieval, Aligner, played))
    assert play(taught(method="toy"), Picker()).done


@pytest.mark.parametrize(
    ("aligner", "refiner", "message"),
    [
        (Aligner, lambda *given: copied(*given)[:, :1], "refiner gave"),
        (Aligner, lambda *given: copied(*given)[:2], "refiner gave"),
        (Aligner, lambda *given: torch.tensor(copied(*given)), "refiner gave Tensor"),
        (Aligner, refined, "needs"),
        (LearnedAligner, copied, "needs"),
    ],
)
def test_a_methods_mistake_is_named(monkeypatch, aligner, refiner, message):
    monkeypatch.setitem(METHODS, "toy", Method(followed, aligner, refiner))
    with pytest.raises(RavlaError, match=message):
        taught(method="toy").act(*Picker().observe(), TASK)


@pytest.mark.parametrize("patches", [torch.ones(1, 2, 15, 8), torch.ones(1, 16, 8), torch.full((1, 2, 16, 8), np.nan)])
def test_a_backbones_mistake_is_named(patches):
    class Toy(Backbone):
        def forward(self, pixels, instruction):
            return patches, torch.ones(1, 4)

    with pytest.raises(RavlaError, match=r"Toy\.forward gave"):
        Toy(8, torch.device("cpu")).encode(np.zeros((1, 2, 8, 8, 3), np.uint8), TASK)


def test_a_backbone_acts_with_no_checkpoint():
    policy = Policy.load("none", backbone=BACKBONE.name, overrides=["backbone.resolution=64"])
    policy.teach([demonstration()])
    assert policy.networks.encoder.config.resolution == 64 and play(policy, Picker()).done


def test_a_checkpoint_refuses_another_revision_of_its_backbone(tmp_path):
    checkpoint = untrained()
    checkpoint.config.backbone = type(BACKBONE)(BACKBONE.name, revision="older")
    with pytest.raises(RavlaError, match="trained with 'older'"):
        untaught(checkpoint=checkpoint).teach([demonstration()])
