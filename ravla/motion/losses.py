"""MπNets' two losses, on points of the arm's surface that differentiable kinematics places."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytorch_kinematics
import torch
import torch.nn.functional as F
from torch import Tensor

from ravla.motion.examples import Examples
from ravla.motion.franka import LINKS, MOVING, arm, urdf
from ravla.motion.kinematics import hand_pose, places, within_limits
from ravla.motion.network import STEP, MotionNetwork
from ravla.motion.paths import WAYPOINTS, lengths
from ravla.training.module import TrainingModule

NEAR_END = 0.2  # the share of samples from a path's last two steps, where a centimetre decides


def signed_distance(points: Tensor, solids: Tensor) -> Tensor:
    """(B, n): from `points` (B, n, 3) to the nearest of `solids` (B, m, 8); below 0 inside."""
    with torch.no_grad():  # only the nearest has a gradient
        nearest = _distance(points[:, :, None], solids[:, None]).argmin(-1)
    return _distance(points, solids.take_along_dim(nearest[..., None], 1))


def _distance(points: Tensor, solids: Tensor) -> Tensor:
    x, y, z = (points[..., axis] - solids[..., axis] for axis in range(3))
    cos, sin, cylinder = solids[..., 6].cos(), solids[..., 6].sin(), solids[..., 7] > 0
    along = torch.where(cylinder, (x * x + y * y + 1e-12).sqrt(), (cos * x + sin * y).abs()) - solids[..., 3]
    across, up = torch.where(cylinder, -torch.inf, (cos * y - sin * x).abs() - solids[..., 4]), z.abs() - solids[..., 5]
    outside = (along.relu().square() + across.relu().square() + up.relu().square() + 1e-12).sqrt()
    return outside + along.maximum(across).maximum(up).clamp(max=0)


@dataclass
class PathSampler:
    examples: Examples
    rows: np.ndarray  # of the paths that may be drawn

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Scenes, and in each (3, 7): a posture on a path, the one a step later, and the last. Half run backwards."""
        rows = rng.choice(self.rows, count)
        paths = self.examples.paths[rows].astype(float)
        paths[::2] = paths[::2, ::-1]
        length = lengths(paths)[:, -1]
        left = rng.random(count) * np.where(rng.random(count) < NEAR_END, 2 * STEP, length)
        marks = (1 - np.c_[left, left - STEP, 0 * left] / length[:, None]).clip(0, 1) * (WAYPOINTS - 1)
        before = marks.astype(int).clip(max=WAYPOINTS - 2)
        one, other = (paths[np.arange(count)[:, None], before + shift] for shift in (0, 1))
        return self.examples.scenes[rows], one + (marks - before)[..., None] * (other - one)


class MotionSamples(NamedTuple):
    joints: np.ndarray  # (B, 7): near a path
    obstacles: np.ndarray  # (B, cloud.obstacles, 3)
    postures: np.ndarray  # (B, 3, 7), as `PathSampler` draws them
    solids: np.ndarray  # (B, m, 8)


class MotionObjective(TrainingModule):
    def __init__(self, network: MotionNetwork) -> None:
        super().__init__("network", [network], network.config.network)
        self.network, self.config = network, network.config
        self._chain = pytorch_kinematics.build_serial_chain_from_urdf(urdf().encode(), LINKS[-1])
        self._surface = arm().surface[arm().surface[:, 3] >= MOVING][: self.config.loss.points]

    def surface(self, joints: Tensor) -> Tensor:
        """(B, points, 3), with a gradient."""
        links = self._chain.to(device=joints.device).forward_kinematics(joints, end_only=False)
        frames = torch.stack([links[name].get_matrix()[:, :3].expand(len(joints), 3, 4) for name in LINKS], 1)
        rows = joints.new_tensor(self._surface)
        own = frames.index_select(1, rows[:, 4].long())
        return (own[..., :3] * rows[:, None, :3]).sum(-1) + own[..., 3]

    def draw(self, sampler: PathSampler, rng: np.random.Generator) -> MotionSamples:
        settings, examples, count = self.config.loss, sampler.examples, self.config.network.batch
        scenes, postures = sampler.draw(count, rng)
        joints = within_limits(
            postures[:, 0] + rng.normal(0, settings.noise, (count, 7)) * rng.uniform(0, 2, (count, 1))
        )
        seen = rng.integers(examples.clouds.shape[1], size=(count, self.config.cloud.obstacles))
        return MotionSamples(joints, examples.clouds[scenes[:, None], seen], postures, examples.solids[scenes])

    def forward(self, samples: MotionSamples) -> dict[str, Tensor]:
        (joints, obstacles, postures, solids), settings = samples, self.config.loss
        step = self.network(*self.network.inputs(joints, obstacles, hand_pose(postures[:, 2]))).float()
        with torch.autocast(step.device.type, enabled=False):
            points = self.surface(step.new_tensor(joints) + step * step.new_tensor(np.ptp(arm().limits, axis=0) / 2))
            wanted = step.new_tensor(places(postures[:, 1], self._surface))
            matching = F.l1_loss(points, wanted) + F.mse_loss(points, wanted)
            losses = {"matching": matching, "loss": settings.matching * matching}
            if settings.collision:
                distances = signed_distance(points, step.new_tensor(solids))
                losses["collision"] = (settings.margin - distances).relu().mean()
                losses["loss"] = losses["loss"] + settings.collision * losses["collision"]
        return losses
