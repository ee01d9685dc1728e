"""A video of the robot, with the goal above it and the present skill below."""

from pathlib import Path
from textwrap import shorten

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ravla.data import write_video
from ravla.evaluation.film import BAR
from ravla.planner.observation import CAMERAS
from ravla.sim import Observation

SIDE = 224
PAUSE_S = 1.5
LETTERS = 72  # that fit in a line


class PlanVideo:
    def __init__(self, goal: str, fps: float) -> None:
        self._goal, self._fps, self._font = goal, fps, ImageFont.load_default(13)
        self._pictures: list[np.ndarray] = []

    def watch(self, seen: Observation, caption: str) -> None:
        frames = [np.asarray(Image.fromarray(seen.images[camera]).resize((SIDE, SIDE))) for camera in CAMERAS]
        picture = Image.fromarray(np.pad(np.hstack(frames), ((BAR, BAR), (0, 0), (0, 0))))
        for top, text in ((3, f"goal: {self._goal}"), (BAR + SIDE + 3, caption)):
            ImageDraw.Draw(picture).text((4, top), shorten(text, LETTERS), "white", self._font)
        self._pictures.append(np.asarray(picture))

    def save(self, path: Path) -> None:
        """The last picture stays for a moment."""
        write_video(path, self._pictures + self._pictures[-1:] * round(PAUSE_S * self._fps), self._fps)
