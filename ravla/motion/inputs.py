"""Checks on what a caller gives the planner."""

import numpy as np

from ravla.core.errors import ObservationError
from ravla.motion.franka import arm

MOST_POINTS = 5_000_000
PAST_LIMIT = 0.01  # radians by which a measured joint may lie outside its limits
FURTHEST = 20.0  # metres


def _numbers(value: object, name: str, expected: str) -> np.ndarray:
    try:
        return np.array(value, float)
    except (TypeError, ValueError) as error:
        raise ObservationError(
            f"Got a {type(value).__name__} that is not numbers as {name}; expected {expected}."
        ) from error


def checked_joints(value: object, name: str = "Joint") -> np.ndarray:
    expected, (low, high) = "the Franka's 7 joint angles, in radians", arm().limits
    joints = _numbers(value, "the joints", expected)
    if joints.shape != (7,):
        raise ObservationError(f"The joints have shape {joints.shape}; expected {expected}, without the fingers.")
    for n in np.flatnonzero(~((joints >= low - PAST_LIMIT) & (joints <= high + PAST_LIMIT))):
        raise ObservationError(f"{name} {n + 1} is at {joints[n]:g}; expected {low[n]:g} to {high[n]:g} radians.")
    return joints.clip(low, high)


def checked_cloud(value: object) -> np.ndarray:
    """Without the points that are not finite, which is how depth cameras mark a pixel with no reading."""
    expected = "points (n, 3) or (rows, columns, 3), in metres from the arm's base"
    if isinstance(value, np.ndarray | list) and getattr(value, "size", 3 * len(value)) > 3 * MOST_POINTS:
        raise ObservationError(f"The cloud has more than {MOST_POINTS:,} points. Give every second pixel, say.")
    cloud = _numbers(value, "the cloud", expected)
    if cloud.ndim not in (2, 3) or cloud.shape[-1] != 3:
        raise ObservationError(f"The cloud has shape {cloud.shape}; expected {expected}.")
    cloud = cloud.reshape(-1, 3)
    cloud = cloud[np.isfinite(cloud).all(1)]
    if not cloud.any():  # a dead camera must not read as an empty room
        raise ObservationError(f"The cloud has no reading; expected {expected}. Check the camera.")
    if (middle := np.median(np.abs(cloud[cloud.any(1)]).max(1))) > FURTHEST:
        raise ObservationError(
            f"Half of the cloud is over {middle:.0f} away; expected {expected}. Is it in millimetres?"
        )
    return cloud


def checked_camera(value: object) -> np.ndarray | None:
    expected = "its position, as 3 numbers in metres from the arm's base"
    camera = None if value is None else _numbers(value, "the camera", expected)
    if camera is not None and not (camera.shape == (3,) and np.abs(camera).max() < FURTHEST):
        raise ObservationError(f"The camera is {camera.tolist()!r:.100}; expected {expected}, or None.")
    return camera


def checked_target(value: object) -> np.ndarray:
    expected = "the hand's pose as a 4 x 4 matrix, or 7 joint angles"
    target = _numbers(value, "the target", expected)
    if target.shape == (7,):
        return checked_joints(target, "The target's joint")
    if target.shape != (4, 4):
        raise ObservationError(f"The target has shape {target.shape}; expected {expected}.")
    turn = target[:3, :3]
    rigid = np.isfinite(target).all() and np.allclose(turn @ turn.T, np.eye(3), atol=1e-2) and np.linalg.det(turn) > 0
    if not (rigid and np.allclose(target[3], [0, 0, 0, 1])):
        raise ObservationError(
            f"The target is not a rotation and a position: {target.round(3).tolist()}; expected {expected}."
        )
    if np.abs(target[:3, 3]).max() > FURTHEST:
        raise ObservationError(f"The target is at {target[:3, 3].tolist()}; expected metres from the arm's base.")
    left, _, right = np.linalg.svd(turn)
    target[:3, :3] = left @ right
    return target
