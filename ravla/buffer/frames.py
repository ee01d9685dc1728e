"""The one path from a camera's frame to what the backbone sees, for demonstrations and live frames alike."""

import io

import numpy as np
from PIL import Image, ImageOps

from ravla.robots.spec import RobotSpec

JPEG_QUALITY = 92
BLANK_RANGE = 4  # a frame whose pixels differ by no more than this shows nothing


def square(frame: np.ndarray, spec: RobotSpec) -> np.ndarray:
    """uint8 (H, W, 3) to (image_size, image_size, 3) by the robot's resize rule."""
    size = (spec.image_size, spec.image_size)
    if frame.shape[:2] == size:
        return frame
    image = Image.fromarray(frame)
    if spec.resize == "stretch":
        return np.asarray(image.resize(size, Image.Resampling.BILINEAR))
    resize = ImageOps.pad if spec.resize == "pad" else ImageOps.fit
    return np.asarray(resize(image, size, Image.Resampling.BILINEAR))


def is_blank(frame: np.ndarray) -> bool:
    return all(np.ptp(frame[..., colour]) <= BLANK_RANGE for colour in range(3))


def compress(frame: np.ndarray) -> bytes:
    """Colour is not subsampled, since objects can be a few pixels wide."""
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "JPEG", quality=JPEG_QUALITY, subsampling=0)
    return file.getvalue()


def decompress(content: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(content), formats=["JPEG"]))
