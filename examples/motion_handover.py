"""A Franka is shown three times how to press a button. Then it starts elsewhere, behind a wall that is new.

python examples/motion_handover.py [VIDEO.mp4]
"""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np

import ravla
from ravla.motion import HOME, Planner, hand_over, hand_pose
from ravla.motion.film import Viewer, save_video
from ravla.motion.franka import pose
from ravla.motion.obstacles import Obstacles
from ravla.motion.paths import spaced
from ravla.motion.refinement import reach
from ravla.motion.scenes import DOWN, Scene, block
from ravla.motion.world import SimulatedArm, World

INSTRUCTION = "press the button"
BUTTON = np.array([0.45, 0.35, 0.1])  # the middle of its top
STAND, WALL = block((0.41, 0.49), (0.31, 0.39), (0, 0.1)), block((0.35, 0.75), (-0.02, 0.02), (0, 0.45))
CAMERA = np.array([[1.3, 0.5, 1.3], [0.4, 0, 0.2]])
FRANKA = ravla.RobotSpec("franka", ("scene",), fps=15, state_dim=7, action_dim=7, actions="absolute")


def pointing_down(position: np.ndarray) -> np.ndarray:
    return reach(HOME, pose(DOWN, position), Obstacles(np.empty((0, 3))))


class Franka(SimulatedArm):
    """Its state is its joints, and an action is the joints to go to. A real arm needs the same four methods."""

    def __init__(self, solids: list[np.ndarray], joints: np.ndarray) -> None:
        super().__init__(World(Scene(np.array(solids), CAMERA)), joints)
        self.viewer = Viewer(self.world, (224, 224))

    def observe(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        return {"scene": self.viewer.picture(self.path[-1])}, self.path[-1]

    def act(self, action: np.ndarray) -> None:
        self.follow(action[None])

    def close(self) -> None:
        self.viewer.close()


def demonstration(seed: int) -> ravla.Episode:
    """Down from about 15 cm above the button, and up again."""
    above = BUTTON + np.random.default_rng(seed).normal([0, 0, 0.15], 0.01)
    states = spaced(np.array([pointing_down(place) for place in (above, BUTTON + np.array([0, 0, 0.015]), above)]), 25)
    with closing(Franka([STAND], states[0])) as robot:
        frames = [robot.viewer.picture(joints) for joints in states[:-1]]
    return ravla.Episode({"scene": frames}, states[:-1], states[1:], INSTRUCTION, FRANKA.fps, FRANKA)


def main(video: str | None = None) -> dict[str, bool]:
    policy, demonstrations = ravla.Policy.load(), [demonstration(seed) for seed in range(3)]
    policy.teach(demonstrations)
    start = pointing_down(np.array([0.5, -0.3, 0.15]))
    with closing(Franka([STAND, WALL], start)) as robot:
        output = hand_over(Planner.load(), policy, robot, INSTRUCTION)
        if video:
            save_video(Path(video), map(robot.viewer.picture, spaced(robot.path, 75)))
    return {
        "a straight line would collide": robot.world.collides(np.array([start, demonstrations[0].states[0]])),
        "collided": robot.world.collides(robot.path),
        "pressed the button": bool(np.linalg.norm(hand_pose(robot.path)[:, :3, 3] - BUTTON, axis=1).min() < 0.02),
        "done": output.done,
    }


if __name__ == "__main__":
    print(main(*sys.argv[1:2]))
