"""A live observation, checked where it enters."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ravla.buffer.frames import square
from ravla.core.errors import ObservationError
from ravla.robots.episode import check_frame
from ravla.robots.spec import RobotSpec


def live_frames(images: Mapping[str, np.ndarray], spec: RobotSpec) -> np.ndarray:
    """uint8 (cameras, size, size, 3), bound by name. Cameras that the robot does not list are ignored."""
    if not isinstance(images, Mapping) or any(camera not in images for camera in spec.cameras):
        found = f"the cameras {list(images)}" if isinstance(images, Mapping) else f"a {type(images).__name__}"
        raise ObservationError(
            f"Got {found}; the robot {spec.name!r} needs {list(spec.cameras)}. Pass a dict of frames under those "
            "names, or index the demonstrations under yours with data.cameras.NAME=SOURCE."
        )
    frames = (check_frame(images[camera], f"The frame of {camera!r}", ObservationError) for camera in spec.cameras)
    return np.stack([square(frame, spec) for frame in frames])


def live_state(values: Any, spec: RobotSpec) -> np.ndarray:
    try:
        state = np.array(values, np.float32)
    except (TypeError, ValueError) as error:
        raise ObservationError(f"The state is not an array of numbers: {error}") from error
    if state.shape != (spec.state_dim,):
        raise ObservationError(
            f"The state has shape {state.shape}; the robot {spec.name!r} has {spec.state_dim} values. "
            "Pass one state, with the values that the demonstrations recorded."
        )
    if len(bad := np.flatnonzero(~np.isfinite(state))):
        raise ObservationError(f"{spec.state_name(bad[0])} is {state[bad[0]]}; expected a finite number.")
    return state
