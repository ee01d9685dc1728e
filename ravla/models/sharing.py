"""One set of weights for several robots.

A shared tensor has the size that the largest robot needs, and a smaller robot uses its leading block. That is what
padding its state and action with zeros and masking its missing cameras computes, without multiplying the zeros.
"""

import re
from collections.abc import Mapping, Sequence

from torch import Tensor

from ravla.models.model import Model

# What tells the robots apart: their cameras' means and places, and how a picture's geometry relates to their states.
_OWN = re.compile(r"background|.*\.places|expert\.steps|comparer\.(numbers\.0|head\.2)\..*")


def is_shared(name: str) -> bool:
    return not _OWN.fullmatch(name)


def shared_tensors(models: Sequence[Model]) -> dict[str, Tensor]:
    """For each shared name, the largest of the models' tensors. Only one of its axes depends on the robot."""
    states = [model.state_dict(keep_vars=True) for model in models]
    return {name: max((state[name] for state in states), key=Tensor.numel) for name in states[0] if is_shared(name)}


def blocks(shared: Mapping[str, Tensor], model: Model) -> dict[str, Tensor]:
    """Views of the parts of `shared` that `model` uses, for all but the tensors that it holds itself."""
    return {
        name: shared[name][tuple(map(slice, own.shape))]
        for name, own in model.state_dict(keep_vars=True).items()
        if is_shared(name) and shared[name] is not own
    }
