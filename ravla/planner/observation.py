"""An observation as the planner takes it, and the sentences that it can stand in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ravla.backbones import Backbone
from ravla.core.errors import ObservationError
from ravla.robots.episode import check_frame

CAMERAS = ("left", "right")
STATE = 7  # an object's position, its colour, and whether it is round


@dataclass(frozen=True, eq=False)
class EncodedObservation:
    patches: Tensor  # int8 (cameras, G * G, D), from the frozen backbone
    # Privileged, and read only by the encoders `objects` and `state`:
    objects: tuple[str, ...] = ()  # their names, in a random order
    masks: Tensor | None = None  # (objects, cameras, G * G): the share of each patch that an object covers
    states: Tensor | None = None  # (objects, STATE)


class Entity(NamedTuple):
    """The token of one object, for a referral such as ["Object A is", Entity(observation, 0)]."""

    observation: EncodedObservation
    number: int  # of the object


Sentence = Sequence[str | EncodedObservation | Entity]


def encode_frames(backbone: Backbone, images: Mapping[str, np.ndarray]) -> Tensor:
    """An observation's patches, from uint8 (H, W, 3) RGB frames by camera name."""
    if not isinstance(images, Mapping) or not set(CAMERAS) <= set(images):
        found = f"the cameras {list(images)}" if isinstance(images, Mapping) else f"a {type(images).__name__}"
        raise ObservationError(f"Got {found}; the planner needs {list(CAMERAS)}. Pass frames under those names.")
    frames = [check_frame(images[camera], f"The frame of {camera!r}", ObservationError) for camera in CAMERAS]
    size = (backbone.resolution,) * 2
    scaled = np.array([Image.fromarray(frame).resize(size, Image.Resampling.BILINEAR) for frame in frames])
    with torch.no_grad():
        return backbone.encode(scaled[None], "").patches[0].cpu()
