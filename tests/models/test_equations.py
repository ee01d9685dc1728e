"""The method's equations against values worked out by hand."""

import math

import numpy as np
import pytest
import torch

from ravla.backbones import Shape
from ravla.config import ExpertConfig
from ravla.models.context import layer_ranks
from ravla.models.flow import adherence_loss, field_error, integrate, sample_times
from ravla.models.retriever import alignment_loss
from ravla.models.transformer import ActionTransformer
from ravla.robots.spec import RobotSpec
from ravla.training.dtw import align

PAPER = ["11111111", "22221111", "33222111", "44332211", "54332211", "65432211", "76543211", "87654321"]


@pytest.mark.parametrize("k", range(1, 9))
def test_layer_table_is_the_papers(k):
    assert "".join(str(rank + 1) for rank in layer_ranks(k, 8)) == PAPER[k - 1]


def test_the_last_layer_reads_the_best_segment_only():
    torch.manual_seed(0)
    expert = ActionTransformer(ExpertConfig(width=16, layers=2), Shape(1, 4, 8, 8), RobotSpec("r", ("c",), 10, 2, 2))
    torch.nn.init.normal_(expert.out.weight)
    torch.nn.init.zeros_(expert.layers[0].cross.out.weight)  # the first layer now reads nothing
    segments = torch.randn(1, 2, 5, 16, requires_grad=True)
    expert.field(torch.randn(1, 3, 16), segments)(torch.randn(1, 16, 2), torch.zeros(1)).sum().backward()
    assert segments.grad[0, 0].any() and not segments.grad[0, 1].any()


def test_alignment_loss():
    anchors, candidates = torch.tensor([[2.0, 0]]), torch.tensor([[1.0, 0], [0, 3], [-1, 0]])
    loss = alignment_loss(anchors, candidates, torch.tensor([[True, False, False]]), temperature=0.5)
    assert loss.item() == pytest.approx(-math.log(math.e**2 / (math.e**2 + 1 + math.e**-2)))


def test_another_positive_is_not_a_negative():
    anchors, candidates = torch.tensor([[1.0, 0]]), torch.tensor([[1.0, 0], [1, 0], [0, 1]])
    loss = alignment_loss(anchors, candidates, torch.tensor([[True, True, False]]), temperature=1)
    assert loss.item() == pytest.approx(-math.log(math.e / (math.e + 1)))


def test_adherence_loss():
    relevant, irrelevant = torch.tensor([0.2, 0.2, 0.2]), torch.tensor([0.5, 0.24, 0.1])
    assert adherence_loss(relevant, irrelevant, margin=0.1).item() == pytest.approx((0 + 0.06 + 0.2) / 3)


def test_field_error():
    start, target = torch.ones(1, 1, 2), torch.tensor([[[5.0, 1]]])
    # A quarter of the way the chunk is (2, 1), and the true field is (4, 0).
    error = field_error(lambda chunk, times: chunk, start, target, torch.tensor([0.25]))
    assert error.item() == pytest.approx((math.hypot(2, 0.03) + math.hypot(1, 0.03)) / 2 - 0.03)


def test_euler_steps():
    start = torch.ones(1, 1, 1)
    assert integrate(lambda chunk, times: chunk, start, 4).item() == pytest.approx(1.25**4)
    assert integrate(lambda chunk, times: times.view(1, 1, 1), start, 4).item() == pytest.approx(1 + 1.5 / 4)


def test_half_of_training_is_at_the_start_of_the_flow():
    torch.manual_seed(0)
    times = sample_times(4000, torch.device("cpu"))
    assert (times == 0).float().mean() == pytest.approx(0.5, abs=0.03) and times.max() < 1


def test_dtw_maps_a_pause_to_one_segment():
    quick, paused = np.array([[0.0], [1], [2]]), np.array([[0.0], [1], [1], [1], [2]])
    assert align(quick, paused).tolist() == [[0, 0], [1, 3], [4, 4]]
    assert align(paused, quick).tolist() == [[0, 0], [1, 1], [1, 1], [1, 1], [2, 2]]
