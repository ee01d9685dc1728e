"""A made-up robot that reaches for a dot, and a policy for it that needs no training and no download."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from ravla import Episode, Policy, RobotSpec
from ravla.backbones import Backbone, Shape
from ravla.buffer.store import Store
from ravla.config import BackboneConfig, Config
from ravla.models.checkpoint import Checkpoint
from ravla.models.model import Model
from ravla.robots.statistics import Statistics

SIZE, STEPS = 32, 30
SPEC = RobotSpec("reacher", ("scene", "wrist"), 50, 2, 2, "absolute", image_size=SIZE)
BACKBONE = BackboneConfig("reacher:Pixels", SIZE)
CONFIG = Config(backbone=BACKBONE)
TASK, OTHER_TASK = "reach the dot", "wave at the camera"
LEFT, RIGHT = (-0.6, 0.7), (0.6, 0.7)
CPU = torch.device("cpu")


class Pixels(Backbone):
    """Every token is the whole image, shrunk."""

    def __init__(self, config, device):
        super().__init__(config.resolution, device)

    def forward(self, pixels, instruction):
        tokens = F.adaptive_avg_pool2d(pixels.flatten(0, 1), 4).reshape(*pixels.shape[:2], 1, -1)
        return tokens.expand(-1, -1, 16, -1), torch.arange(8.0).expand(len(pixels), -1)


class Reacher:
    """A `DrivenRobot`. Its first camera shows goal and hand; values past the second copy the first two."""

    def __init__(self, goal=LEFT, spec=SPEC):
        self.spec, self.goal = spec, np.resize(np.float32(goal), spec.state_dim)
        self.state = np.zeros(spec.state_dim, np.float32)
        self.sent, self.stops = [], 0

    @property
    def arrived(self):
        return bool(np.abs(self.state - self.goal)[:2].max() < 0.1)

    def observe(self):
        images = {camera: np.zeros((SIZE, SIZE, 3), np.uint8) for camera in self.spec.cameras}
        for number, frame in enumerate(images.values()):
            frame[:8, :, number], frame[:14, :12] = 250, 200  # or the other goal's scene would be a mirror image
        for place, colour, size in ((self.goal, (255, 200, 0), 4), (self.state, (0, 0, 255), 2)):
            x, y = (place[:2].clip(-1, 1) * 12 + 16).astype(int)
            images[self.spec.cameras[0]][y - size : y + size, x - size : x + size] = colour
        return images, self.state.copy()

    def send(self, action, speed=1.0):
        self.sent.append(action)
        action = np.resize(action, self.spec.state_dim).astype(np.float32)
        self.state = action if self.spec.actions == "absolute" else self.state + action

    def stop(self):
        self.stops += 1

    def demonstrate(self):
        """Yields images, state and action, from here to the goal."""
        for target in np.linspace(self.state, self.goal, STEPS + 1)[1:]:
            action = (target if self.spec.actions == "absolute" else target - self.state)[: self.spec.action_dim]
            yield (*self.observe(), action)
            self.send(action)


def demonstration(goal=LEFT, instruction=TASK, spec=SPEC):
    images, states, actions = zip(*Reacher(goal, spec).demonstrate(), strict=True)
    frames = {camera: [step[camera] for step in images] for camera in spec.cameras}
    return Episode(frames, np.stack(states), np.stack(actions), instruction, spec.fps, spec)


def untrained(spec=SPEC):
    """A checkpoint for `spec` with random weights."""
    frames = np.zeros((1, len(spec.cameras), SIZE, SIZE, 3), np.uint8)
    shape = Shape.of(Pixels(BACKBONE, CPU).encode(frames, ""))
    stats = Statistics.fit([demonstration(goal, spec=spec) for goal in (LEFT, RIGHT)], spec)
    torch.manual_seed(0)
    return Checkpoint(CONFIG, [Model(CONFIG, spec, shape, stats).eval().requires_grad_(False)])


def taught(path=None, spec=SPEC, goals=(LEFT,), checkpoint=None):
    policy = Policy(Store(path), checkpoint or Checkpoint(CONFIG))
    policy.teach([demonstration(goal, spec=spec) for goal in goals])
    return policy


def command_options(folder: Path, spec=SPEC):
    """Writes a buffer and a checkpoint that has not met its robot, and returns the words that select them."""
    taught(folder / "buffer", spec)
    untrained(replace(SPEC, name="another")).save(folder / "model")
    return ["--buffer", f"{folder}/buffer", "--checkpoint", f"{folder}/model", f"backbone.name={BACKBONE.name}"]


def request(robot, **extras):
    images, state = robot.observe()
    return {"images": images, "state": state, **extras}


def play(infer, robot, looks=16):
    """Run a whole episode through a function from request to reply, which is told nothing about episodes."""
    for _ in range(looks):
        reply = infer(request(robot))
        for action in reply["actions"]:
            robot.send(action)
    return reply
