import pytest
import torch

from ravla.training.optimisers import WEIGHT_DECAY, Muon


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
