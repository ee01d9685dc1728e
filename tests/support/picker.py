"""A gantry that carries a block across a patterned table. The block stops its fingers, and a wall can stop the hand."""

from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from examples.patch_backbone import make
from ravla import Episode, Policy, RobotSpec
from ravla.buffer.store import Store
from ravla.config import BackboneConfig, Config, ExpertConfig
from ravla.models.checkpoint import Checkpoint
from ravla.models.model import Model
from ravla.robots.statistics import Statistics

TASK, SIZE, FPS = "pick up the block", 48, 20
HOME, BLOCK, GOAL = np.array([20.0, 30]), np.array([55.0, 70]), np.array([85.0, 25])
OPEN, HELD, SHUT = 40.0, 20.0, 2.0
NAMES = ("x.pos", "y.pos", "gripper.pos")
BACKBONE = BackboneConfig(f"{make.__module__}:make")
_PATTERN = np.random.default_rng(0).integers(40, 200, size=(12, 12, 3), dtype=np.uint8)
TABLE = np.asarray(Image.fromarray(_PATTERN).resize((160, 160), Image.Resampling.BICUBIC))


def spec_of(actions="absolute"):
    fields = {"grippers": (2,), "gripper_actions": (2,), "image_size": SIZE, "state_names": NAMES}
    return RobotSpec("picker", ("top", "wrist"), FPS, 3, 3, actions, **fields)


class Picker:
    def __init__(self, actions="absolute", block=BLOCK, wall=np.inf):
        self.actions, self.block, self.wall = actions, None if block is None else block.copy(), wall
        self.state, self.sent, self.closings = np.float32([*HOME, OPEN]), [], 0

    def observe(self):
        table = TABLE.copy()
        for place, colour, half in ((self.block, (230, 30, 20), 5), (self.state[:2], (250, 250, 250), 7)):
            if place is not None:
                x, y = np.round(place + 30).astype(int)
                table[y - half : y + half, x - half : x + half] = colour
        views = {"top": table, "wrist": table[y - 24 : y + 24, x - 14 : x + 34]}
        images = {name: np.asarray(Image.fromarray(view).resize((SIZE, SIZE))) for name, view in views.items()}
        return images, self.state.copy()

    def send(self, action, speed=1.0):
        self.sent.append(action)
        hand = action[:2] if self.actions == "absolute" else self.state[:2] + action[:2]
        hand = np.minimum(hand, [self.wall, np.inf])
        between = self.block is not None and np.abs(self.block - self.state[:2]).max() < 5
        opening = max(np.clip(action[2], self.state[2] - 8, self.state[2] + 8), HELD if between else SHUT)
        self.closings += self.state[2] >= 30 > opening
        if between and opening == HELD:
            self.block += hand - self.state[:2]
        self.state = np.float32([*hand, opening])

    def stop(self):
        pass


def demonstration(actions="absolute", shift=0.0, pace=1, instruction=TASK):
    robot, rows = Picker(actions, BLOCK + shift), []
    legs = [(BLOCK + shift, OPEN, 20 * pace), (BLOCK + shift, SHUT, 8), (GOAL, SHUT, 20 * pace), (GOAL, OPEN, 10)]
    for place, opening, steps in legs:
        for hand in np.linspace(robot.state[:2], place, steps + 1)[1:]:
            action = np.float32([*(hand if actions == "absolute" else hand - robot.state[:2]), opening])
            rows.append((*robot.observe(), action))
            robot.send(action)
    images, states, commands = zip(*rows, strict=True)
    frames = {camera: [step[camera] for step in images] for camera in images[0]}
    return Episode(frames, np.stack(states), np.stack(commands), instruction, FPS, spec_of(actions))


def bare(path=None):
    return untaught(path).buffer


def untaught(path=None, checkpoint=None, method=None):
    return Policy(Store(path), checkpoint or Checkpoint(Config(backbone=BACKBONE)), method)


def untrained(actions="absolute", context="aimed"):
    """A checkpoint that knows the robot at twice the pace of `taught`, with random weights."""
    buffer, spec = bare(), spec_of(actions)
    buffer.add(shown := [demonstration(actions, shift) for shift in (-2, 2)])
    config = Config(backbone=BACKBONE, expert=replace(ExpertConfig(), context=context))
    torch.manual_seed(0)
    return Checkpoint(
        config, [Model(config, spec, buffer.caches.shape, Statistics.fit(shown, spec)).eval().requires_grad_(False)]
    )


def taught(actions="absolute", method="track", checkpoint=None, pace=1, path=None):
    policy = untaught(path, checkpoint, method)
    policy.teach([demonstration(actions, shift, pace) for shift in (-1, 0, 1)])
    return policy


def play(policy, robot, alter=lambda images, state, seconds: (images, state), looks=150):
    """The last output: once the policy is done or has failed."""
    policy.reset()
    for _ in range(looks):
        out = policy.act(*alter(*robot.observe(), len(robot.sent) / FPS), TASK)
        if out.done or out.failure:
            break
        for action in out.actions:
            robot.send(action)
    return out
