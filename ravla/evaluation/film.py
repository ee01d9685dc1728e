"""A video of the robot beside the frames that it retrieved."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ravla.buffer.observation import live_frames
from ravla.data import write_video
from ravla.policy.buffer import Buffer
from ravla.policy.session import Output
from ravla.sim import Observation

BAR = 20  # pixels of text above each row
PAUSE_S = 0.6


class Film:
    """Watches trials. Each look becomes a picture: the live cameras above, the best retrieved segment's below."""

    def __init__(self, buffer: Buffer) -> None:
        self.spec, self._episodes = buffer.spec, {episode.id: episode for episode in buffer.episodes}
        self.fps = self.spec.fps / self.spec.stride
        self._font = ImageFont.load_default(13)
        self.pictures: list[np.ndarray] = []

    def watch(self, seen: Observation, output: Output) -> None:
        live = live_frames(seen.images, self.spec)
        retrieved, caption = np.zeros_like(live), "nothing retrieved"
        if output.sources:
            source = output.sources[0]
            retrieved = next(self._episodes[source.episode].frames(source.frame // self.spec.stride))
            caption = f"retrieved: demonstration {source.episode[:6]}, frame {source.frame}"
        self.pictures.append(np.vstack([self._row(live, f"robot: {seen.instruction}"), self._row(retrieved, caption)]))

    def end_trial(self, success: bool) -> None:
        picture = Image.fromarray(self.pictures[-1])
        word, colour = ("success", "lightgreen") if success else ("failure", "salmon")
        ImageDraw.Draw(picture).text((picture.width - 4, 3), word, colour, self._font, anchor="ra")
        self.pictures += [np.asarray(picture)] * max(1, round(PAUSE_S * self.fps))

    def save(self, path: Path) -> None:
        write_video(path, self.pictures, self.fps)

    def _row(self, frames: np.ndarray, caption: str) -> np.ndarray:
        row = Image.fromarray(np.pad(np.hstack(list(frames)), ((BAR, 0), (0, 0), (0, 0))))
        ImageDraw.Draw(row).text((4, 3), caption, "white", self._font)
        return np.asarray(row)
