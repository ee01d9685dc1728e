"""A tiny robot for tests: a dot that must reach another dot. It comes with a backbone that needs no download."""

from itertools import islice

import gymnasium
import numpy as np
import torch
import torch.nn.functional as F

from ravla import RobotSpec
from ravla.backbones import Backbone
from ravla.config import load_config
from ravla.sim import demonstrations, make_simulator

SPEC = RobotSpec("dots", ("top",), 20, 2, 2, window=4, stride=2, image_size=32)
SMALL = ["backbone.name=dots:backbone", "backbone.resolution=32", "train.init=none", "train.save_every=10"]
SMALL += [f"{part}.{setting}" for part in ("retriever", "comparer", "expert") for setting in ("width=32", "batch=16")]


class Dots(gymnasium.Env):
    metadata = {"render_fps": 20, "robot": "dots", "max_steps": 40}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.target = np.array([0.5, 0.1]), self.np_random.uniform([0.2, 0.65], [0.8, 0.9])
        return self.observe(), {}

    def step(self, action):
        self.hand = self.hand + 0.04 * np.clip(action, -1, 1)
        return self.observe(), 0.0, False, False, {"success": np.linalg.norm(self.hand - self.target) < 0.05}

    def expert_action(self):
        return (self.target - self.hand) / np.linalg.norm(self.target - self.hand)

    def observe(self):
        grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 32)] * 2), -1)
        red, green = (np.exp(-np.square(grid - dot).sum(-1) / 0.02) for dot in (self.hand, self.target))
        frame = (255 * np.stack([red, green, grid[..., 0] ** 2 / 4], -1)).astype(np.uint8)
        return {"images": {"top": frame}, "state": self.hand.astype(np.float32), "instruction": "reach the dot"}


class Pixels(Backbone):
    def forward(self, pixels, instruction):
        patches = F.pixel_unshuffle(F.avg_pool2d(pixels.flatten(0, 1), 2), 2).flatten(2).mT
        patches = F.pad(patches, (0, 4), value=0.5)
        return patches.unflatten(0, pixels.shape[:2]), torch.arange(8.0).expand(len(pixels), -1)


def backbone(config, device):
    return Pixels(config.resolution, device)


def record(count, seed=0):
    episodes = list(islice(demonstrations(make_simulator("dots:Dots"), seed), count))
    for episode in episodes:
        episode.robot = SPEC
    return episodes


def small(steps, *more):
    return load_config("default", [*SMALL, *(f"{p}.steps={steps}" for p in ("retriever", "comparer", "expert")), *more])
