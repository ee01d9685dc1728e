"""MπNets: PointNet++ over a labelled cloud, an MLP over the joints, and an MLP from both to a step of the joints."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ravla.core.errors import CheckpointError, ConfigError
from ravla.core.tensors import read_tensors, write_tensors
from ravla.models.checkpoint import WEIGHTS
from ravla.motion.franka import HAND, arm, moved
from ravla.motion.kernels import farthest_points
from ravla.motion.kinematics import as_pose, capped, hand_pose, places, pose_error, towards
from ravla.motion.settings import MotionConfig, config_of

ROBOT, OBSTACLE, TARGET = range(3)  # the labels
STEP = 0.15  # radians: how far along its path an expert is one step later
AIMS = 38  # the numbers that `network.aim` adds
UNIT = 0.05  # of the decoder's output, in scaled joints


def scaled(joints: Any) -> Any:
    """Radians as -1 to 1 between each joint's limits."""
    low, high = arm().limits
    return 2 * (joints - low) / (high - low) - 1


def mlp(widths: Sequence[int], normalised: bool = False) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), *[nn.LayerNorm(after)] * normalised, nn.LeakyReLU(inplace=True)]
    return nn.Sequential(*layers)


class SetAbstraction(nn.Module):
    """Picks centres far apart, and pools an MLP over the points in a ball around each."""

    def __init__(self, centres: int, radius: float, neighbours: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.centres, self.radius, self.neighbours, self.mlp = centres, radius, neighbours, mlp(widths)

    def forward(self, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        chosen, members = self.group(points)
        rows = torch.arange(len(points), device=points.device)[:, None]
        centres, members = points[rows, chosen], (members + rows[..., None] * points.shape[1]).flatten()
        offsets = points.flatten(0, 1)[members].view(*chosen.shape, -1, 3) - centres[:, :, None]
        gathered = features.flatten(0, 1).index_select(0, members).view(*offsets.shape[:3], -1)
        return centres, self.mlp(torch.cat([offsets / self.radius, gathered], -1)).max(2).values

    @torch.no_grad()
    def group(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The centres (B, C), and the first points in each one's ball (B, C, neighbours), filled up with itself."""
        picks = farthest_points(points.mT.contiguous().cpu().numpy(), self.centres)
        chosen = torch.from_numpy(picks).to(points.device)
        distances = torch.cdist(points.take_along_dim(chosen[..., None], 1), points)
        counts = (distances < self.radius).cumsum(-1, dtype=torch.int32)
        wanted = torch.arange(1, self.neighbours + 1, dtype=torch.int32, device=points.device)
        members = torch.searchsorted(counts, wanted.expand(*chosen.shape, -1).contiguous())
        return chosen, members.where(members < points.shape[1], chosen[..., None])


class MotionNetwork(nn.Module):
    def __init__(self, config: MotionConfig) -> None:
        super().__init__()
        self.config, size = config, config.network
        self.first = SetAbstraction(size.centres[0], size.radii[0], size.neighbours, [3 + 1, *size.first])
        self.second = SetAbstraction(
            size.centres[1], size.radii[1], size.neighbours, [3 + size.first[-1], *size.second]
        )
        self.third = mlp([3 + size.second[-1], *size.third])
        self.features = mlp([size.third[-1], *size.features], normalised=True)
        self.joints = mlp([7 + AIMS * size.aim, *size.joints])
        self.decoder = mlp([size.features[-1] + size.joints[-1], *size.decoder]).append(nn.Linear(size.decoder[-1], 7))
        self._robot = arm().surface[: config.cloud.robot]
        hand = arm().surface[arm().surface[:, 3] >= HAND][: config.cloud.target, :3]
        self._hand = moved(np.linalg.inv(arm().origins[7]), np.resize(hand, (config.cloud.target, 3)))
        self._labels = np.repeat([ROBOT, OBSTACLE, TARGET], list(vars(config.cloud).values()))
        self._order = np.random.default_rng(0).permutation(len(self._labels))  # a ball favours its first points

    def forward(self, cloud: Tensor, state: Tensor) -> Tensor:
        """(B, 7): the step in scaled joints, from what `inputs` gives."""
        points, features = self.second(*self.first(cloud[..., :3], cloud[..., 3:]))
        scene = self.features(self.third(torch.cat([points, features], -1)).max(1).values)
        return UNIT * self.decoder(torch.cat([scene, self.joints(state)], -1))

    def inputs(self, joints: np.ndarray, obstacles: np.ndarray, targets: np.ndarray) -> tuple[Tensor, Tensor]:
        """The labelled clouds (B, points, 4) and the states, for `obstacles` of (B, cloud.obstacles, 3)."""
        points = np.concatenate([places(joints, self._robot), obstacles, moved(targets, self._hand)], 1)
        cloud = np.dstack([points, np.broadcast_to(self._labels, points.shape[:2])])[:, self._order]
        state = [scaled(joints)]
        if self.config.network.aim:
            hands, step = hand_pose(joints), towards(joints, targets)
            state += [poses[:, :3, 1:].reshape(-1, 9) for poses in (hands, targets)]
            state += [pose_error(hands, targets) * [4, 4, 4, 1, 1, 1], 3 * step, 2 * capped(step, STEP) / STEP]
        device = self.decoder[-1].weight.device
        return torch.tensor(cloud, dtype=torch.float32).to(device), torch.tensor(np.hstack(state)).float().to(device)  # type: ignore[arg-type]

    @torch.inference_mode()
    def step(self, joints: np.ndarray, points: np.ndarray, target: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The next joints, by the network alone: nothing is checked."""
        points = points if len(points) else np.zeros((1, 3))  # the base stands in for an empty scene
        sample = points[rng.integers(len(points), size=self.config.cloud.obstacles)]
        step = self(*self.inputs(joints[None], sample[None], as_pose(target)[None]))[0].cpu().numpy()
        return joints + step * np.ptp(arm().limits, axis=0) / 2

    def save(self, folder: Path) -> None:
        weights = {name: value.half() for name, value in self.state_dict().items()}
        write_tensors(folder / WEIGHTS, weights, {"motion": asdict(self.config)})

    @classmethod
    def load(cls, folder: Path) -> "MotionNetwork":
        tensors, header = read_tensors(folder / WEIGHTS)
        try:
            with torch.random.fork_rng([]):
                network = cls(config_of(header["motion"]))
            network.load_state_dict(tensors)
        except (KeyError, RuntimeError, ConfigError) as error:
            raise CheckpointError(f"{folder} does not hold a network of `ravla motion train`: {error}") from error
        return network.eval().requires_grad_(False)
