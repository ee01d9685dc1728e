"""The network steers a Franka to a target, one step for each cloud, while a box swings through that very place.

python examples/motion_reactive.py [VIDEO.mp4]
"""

import sys
from pathlib import Path

import numpy as np

from ravla.motion import HOME, Planner, hand_pose
from ravla.motion.film import Viewer, save_video
from ravla.motion.franka import pose
from ravla.motion.obstacles import without_arm
from ravla.motion.scenes import DOWN, Scene, block
from ravla.motion.world import World

TARGET = pose(DOWN, np.array([0.5, 0.1, 0.2]))
TABLE, BOX = block((0.3, 1.1), (-0.75, 0.75), (0, 0.05)), block((0.45, 0.6), (-0.05, 0.05), (0.05, 0.25))
CAMERA = np.array([[1.2, -0.3, 1.2], [0.4, 0, 0.1]])
STEPS = 100


def main(video: str | None = None, watching: bool = True) -> dict[str, float]:
    """Without `watching`, the arm is given its first cloud again and again."""
    planner, world, rng = Planner.load(), World(Scene(np.array([TABLE, BOX]), CAMERA)), np.random.default_rng(0)
    viewer, pictures = Viewer(world) if video else None, []
    joints, collisions = HOME, 0
    for step in range(STEPS):
        world.move_solid(1, BOX[:3] + np.array([0, -0.45 + 0.55 * np.sin(np.pi * min(step / 80, 1)), 0]))
        if watching or step == 0:
            cloud = without_arm(world.cloud(joints, rng), joints, planner.floor)  # so that an old cloud has no old arm
        before, joints = joints, planner.step(joints, cloud, TARGET)
        collisions += world.collides(np.array([before, joints]))
        if viewer:
            pictures.append(viewer.picture(joints, TARGET))
    if viewer and video:
        viewer.close()
        save_video(Path(video), pictures)
    miss = np.linalg.norm(hand_pose(joints)[:3, 3] - TARGET[:3, 3])
    return {"steps in collision": collisions, "metres from the target": round(float(miss), 3)}


if __name__ == "__main__":
    print("watching:", main(*sys.argv[1:2]))
    print("not watching:", main(watching=False))
