"""A two-joint arm on a table, which puts a block on a plate: `examples.planar_arm:make` (docs/own-robot.md).

State and action are both (shoulder, elbow, gripper opening): an action is the target that the servos move towards.
Lengths are in metres and angles in radians. Nothing here imports ravla.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

LINKS = (0.30, 0.25)
HOME = (1.6, 1.5, 1.0)
BLOCK_AREA = ((0.12, 0.26), (0.28, 0.42))  # opposite corners
PLATE_AREA = ((-0.28, 0.26), (-0.12, 0.42))
GRASP, PLACE = 0.025, 0.035  # how near the hand must be to the block, and the block to the plate
SERVO = 0.5  # the share of the way to its target that a joint moves in a step
SPEED = np.array([0.06, 0.06, 0.2])  # the demonstrator's, in a step
SIZE = 224
INSTRUCTION = "put the red block on the green plate"


def joints_at(angles: np.ndarray) -> np.ndarray:
    """Where the shoulder, the elbow and the hand are."""
    headings = np.cumsum(angles[:2])
    links = np.c_[np.cos(headings), np.sin(headings)] * np.c_[list(LINKS)]
    return np.cumsum([(0, 0), *links], axis=0)


def angles_for(point: np.ndarray) -> np.ndarray:
    """The shoulder and elbow angles that put the hand at `point`."""
    upper, fore = LINKS
    elbow = np.arccos((point @ point - upper**2 - fore**2) / (2 * upper * fore))
    shoulder = np.arctan2(point[1], point[0]) - np.arctan2(fore * np.sin(elbow), upper + fore * np.cos(elbow))
    return np.array([shoulder, elbow])


class PlanarArm(gym.Env):
    metadata = {"render_fps": 20, "robot": "planar-arm", "max_steps": 120}  # noqa: RUF012  Gymnasium's convention

    def __init__(self) -> None:
        self.action_space = gym.spaces.Box(np.float32([-np.pi, 0, 0]), np.float32([np.pi, np.pi, 1]))
        frame = gym.spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(
            images=gym.spaces.Dict(top=frame, wrist=frame),
            state=self.action_space,
            instruction=gym.spaces.Text(len(INSTRUCTION), charset="".join(sorted(set(INSTRUCTION)))),
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict[str, Any], dict]:
        super().reset(seed=seed)
        self.block, self.plate = self.np_random.uniform(*BLOCK_AREA), self.np_random.uniform(*PLATE_AREA)
        self.state = np.array(HOME)
        self.target, self.holding = self.state.copy(), False
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict[str, Any], float, bool, bool, dict]:
        was_open, hand = self.state[2] > 0.5, joints_at(self.state)[2]
        self.target = np.clip(action, self.action_space.low, self.action_space.high)
        self.state = self.state + SERVO * (self.target - self.state)
        if self.holding:
            self.block = self.block + joints_at(self.state)[2] - hand
        within_reach = np.linalg.norm(joints_at(self.state)[2] - self.block) < GRASP
        self.holding = self.state[2] <= 0.5 and (self.holding or (was_open and within_reach))
        success = bool(self.state[2] > 0.8 and np.linalg.norm(self.block - self.plate) < PLACE)
        return self._observe(), float(success), success, False, {"success": success}

    def expert_action(self) -> np.ndarray:
        """The demonstrator, for `ravla record`. It knows where things are; the policy sees only the cameras."""
        placed = np.linalg.norm(self.block - self.plate) < PLACE / 4
        carrying = (self.holding and self.state[2] < 0.15) or placed
        goal = angles_for(self.plate if carrying else self.block)
        arrived = np.abs(goal - self.state[:2]).max() < 0.01
        opening = 1.0 if placed or not (arrived or self.holding) else 0.0
        turn, grip = goal - self.target[:2], np.clip(opening - self.target[2], -SPEED[2], SPEED[2])
        turn = turn * min(1.0, SPEED[0] / (np.abs(turn).max() + 1e-9))
        return np.float32(self.target + np.r_[turn, grip])

    def _observe(self) -> dict[str, Any]:
        views = {"top": (np.array([0, 0.28]), 0.8), "wrist": (joints_at(self.state)[2], 0.3)}
        images = {camera: self._picture(centre, width) for camera, (centre, width) in views.items()}
        return {"images": images, "state": np.float32(self.state), "instruction": INSTRUCTION}

    def _picture(self, centre: np.ndarray, width: float) -> np.ndarray:
        """The `width` metres of table around `centre`, from above."""
        image, scale = Image.new("RGB", (SIZE, SIZE), (222, 208, 180)), SIZE / width
        draw, joints = ImageDraw.Draw(image), joints_at(self.state)

        def pixels(*points: np.ndarray) -> list[tuple[float, ...]]:
            return [tuple(SIZE / 2 + (point - centre) * (scale, -scale)) for point in points]

        def square(middle: np.ndarray, half: float) -> list[tuple[float, ...]]:
            return pixels(middle + np.array([-half, half]), middle + np.array([half, -half]))

        draw.ellipse(square(self.plate, 0.05), fill=(70, 160, 90))
        draw.line(pixels(*joints), fill=(90, 100, 120), width=round(0.02 * scale), joint="curve")
        draw.rectangle(square(self.block, 0.018), fill=(210, 50, 40))
        for side in (-1, 1):
            finger = joints[2] + np.array([side * (0.026 + 0.025 * self.state[2]), 0])
            draw.rectangle(square(finger, 0.008), fill=(30, 30, 40))
        return np.array(image)


def make() -> PlanarArm:
    return PlanarArm()
