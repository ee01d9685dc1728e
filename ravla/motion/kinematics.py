"""Where the arm is for given joints, and how to turn them towards a pose. Leading dimensions are free."""

import numpy as np
from scipy.spatial.transform import Rotation

from ravla.motion.franka import arm
from ravla.motion.kernels import fill_frames

TURN = 0.3  # metres that a radian of the hand's orientation counts for
DAMPING = 1e-3
LONGEST_STEP = 0.5  # radians
INSIDE = 0.005  # radians that are kept from a joint's limits


def frames(joints: np.ndarray) -> np.ndarray:
    """(..., 9, 4, 4): the poses of the 8 links, then the hand's."""
    flat = np.array(joints, float, order="C").reshape(-1, 7)
    poses = np.zeros((len(flat), 9, 4, 4))
    poses[:, 0], poses[..., 3, 3] = np.eye(4), 1
    fill_frames(flat, arm().origins, poses)
    return poses.reshape(*np.shape(joints)[:-1], 9, 4, 4)


def hand_pose(joints: np.ndarray) -> np.ndarray:
    """The 4 x 4 pose of the point between the fingertips."""
    return frames(joints)[..., 8, :, :]


def as_pose(targets: np.ndarray) -> np.ndarray:
    """A target is a pose of the hand, or a whole posture."""
    return hand_pose(targets) if targets.shape[-1] == 7 else targets


def places(joints: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(..., rows, 3): where rows of `Arm.spheres` or `Arm.surface` lie."""
    spread = np.zeros((len(rows), 9, 4))
    spread[np.arange(len(rows)), rows[:, 4].astype(int)] = np.c_[rows[:, :3], np.ones(len(rows))]
    stacked = frames(joints)[..., :3, :].swapaxes(-1, -2).reshape(*np.shape(joints)[:-1], 36, 3)
    return spread.reshape(-1, 36) @ stacked


def within_limits(joints: np.ndarray) -> np.ndarray:
    return joints.clip(arm().limits[0] + INSIDE, arm().limits[1] - INSIDE)


def pose_error(poses: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(..., 6): the shift and the rotation vector that take `poses` to `targets`."""
    turns = targets[..., :3, :3] @ poses[..., :3, :3].swapaxes(-1, -2)
    vectors = Rotation.from_matrix(turns.reshape(-1, 3, 3), assume_valid=True).as_rotvec().reshape(turns.shape[:-1])
    return np.concatenate([targets[..., :3, 3] - poses[..., :3, 3], vectors], -1)


def arrived(joints: np.ndarray, targets: np.ndarray, metres: float = 0.003, degrees: float = 2) -> np.ndarray:
    error = pose_error(hand_pose(joints), as_pose(targets))
    shift, turn = np.linalg.norm(error[..., :3], axis=-1), np.linalg.norm(error[..., 3:], axis=-1)
    return (shift < metres) & (turn < np.radians(degrees))


def towards(joints: np.ndarray, targets: np.ndarray, wish: np.ndarray | None = None) -> np.ndarray:
    """A damped least-squares step to `targets`. Of the step `wish`, it keeps the part that leaves the hand still."""
    if targets.shape[-1] == 7:
        return targets - joints
    poses = frames(joints)
    axes, levers = poses[..., 1:8, :3, 2], poses[..., 8:, :3, 3] - poses[..., 1:8, :3, 3]
    columns = np.concatenate([np.cross(axes, levers), TURN * axes], -1)  # the Jacobian's transpose
    error = pose_error(poses[..., 8, :, :], targets) * [1, 1, 1, TURN, TURN, TURN]
    pull, (low, high) = (columns @ error[..., None])[..., 0], arm().limits
    free = ~((joints < low + 2 * INSIDE) & (pull < 0) | (joints > high - 2 * INSIDE) & (pull > 0))
    columns, wish = columns * free[..., None], np.zeros_like(joints) if wish is None else wish * free
    jacobian = columns.swapaxes(-1, -2)
    left = error[..., None] - jacobian @ wish[..., None]
    return capped(
        wish + (columns @ np.linalg.solve(jacobian @ columns + DAMPING * np.eye(6), left))[..., 0], LONGEST_STEP
    )


def capped(steps: np.ndarray, length: float | np.ndarray) -> np.ndarray:
    """`steps`, shortened to `length` where they are longer."""
    return steps * (length / np.linalg.norm(steps, axis=-1, keepdims=True).clip(min=length))
