import pytest
import torch

from ravla.training.optimisers import WEIGHT_DECAY, Muon, schedule


@pytest.mark.parametrize("shape", [(32, 48), (48, 32)])
def test_muon_takes_the_steps_of_torchs_own(shape):
    torch.manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.zeros(shape)) for _ in range(2))
    reference = torch.optim.Muon([theirs], 0.1, WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw")
    optimiser = Muon([ours], 0.1)
    for _ in range(4):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.clone()
        optimiser.step()
        reference.step()
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


def test_vectors_and_thin_matrices_take_adamws_steps():
    ours, theirs = ([torch.nn.Parameter(torch.ones(shape)) for shape in ((40,), (8, 64))] for _ in range(2))
    optimisers = Muon(ours, 0.1), torch.optim.AdamW(theirs, 0.1, (0.9, 0.98), weight_decay=WEIGHT_DECAY)
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = other.grad = torch.randn_like(one)
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours, theirs)


def test_the_learning_rate_warms_up_and_decays():
    assert [schedule(step, 2000) for step in (0, 1000, 2000)] == pytest.approx([0.01, 0.5, 0])
