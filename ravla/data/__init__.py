"""Other people's recordings in, episodes out; and episodes out to LeRobot v3.0. See docs/data.md."""

from ravla.data.dataset import Dataset
from ravla.data.formats import open_dataset
from ravla.data.lerobot_writer import write_lerobot
from ravla.data.options import ReadOptions
from ravla.data.video import VideoWriter, write_video

__all__ = ["Dataset", "ReadOptions", "VideoWriter", "open_dataset", "write_lerobot", "write_video"]
