"""Frames that are decoded when asked for, so that memory does not grow with an episode's length."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from ravla.core.errors import DataError
from ravla.data.reader import LEAVE_OUT, check_chunks, reading
from ravla.robots.episode import MAX_IMAGE_SIDE, Frames, check_frame

_BLOCK_BYTES = 64 << 20
_IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "JPEG2000")
_OTHER_FORMATS = {b"\xff\x0a": "JPEG XL", b"\0\0\0\x0cJXL ": "JPEG XL", b"v/1\x01": "OpenEXR", b"qoif": "QOI"}


@dataclass
class LazyFrames:
    """`count` frames, each made by `read(step)`."""

    count: int
    read: Callable[[int], np.ndarray]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, step: int, /) -> np.ndarray:
        return self.read(range(self.count)[step])


class Cursor:
    """Items by position from a stream that is cheap to continue and costly to start.

    `start(step)` yields (position, item) from `step` or earlier. `worth_restarting(position, step)` says whether
    starting again is faster than reading on.
    """

    def __init__(
        self,
        count: int,
        start: Callable[[int], Iterator[tuple[int, Any]]],
        worth_restarting: Callable[[int, int], bool] = lambda position, step: False,
    ) -> None:
        self._count, self._start, self._worth_restarting = count, start, worth_restarting
        self._stream: Iterator[tuple[int, Any]] | None = None
        self._position = -1

    def take(self, step: int) -> Any:
        stream, self._stream = self._stream, None  # a stream that fails is not used again
        if stream is None or step <= self._position or self._worth_restarting(self._position, step):
            stream = self._start(step)
        position, item = next(((position, item) for position, item in stream if position >= step), (None, None))
        if position != step:
            raise ValueError("the frame is missing from its file")
        stride, self._position = max(step - self._position, 1), step
        if step + stride < self._count:  # after the last frame of a pass, let go of the file and the decoder
            self._stream = stream
        return item


def view(frames: Frames, steps: Sequence[int], swap_red_blue: bool, what: str) -> Frames:
    """The chosen steps of a source's frames, checked, with errors that name `what`."""

    def read(step: int) -> np.ndarray:
        name = f"{what}, frame {steps[step]}"
        with reading(f"{name},", LEAVE_OUT):
            frame = check_frame(frames[steps[step]], f"{name},")
        return np.ascontiguousarray(frame[..., ::-1] if swap_red_blue else frame)

    return LazyFrames(len(steps), read)


def check_size(height: int, width: int) -> None:
    """Call this before decoding."""
    if max(height, width) > MAX_IMAGE_SIDE:
        raise ValueError(f"the image is {width} x {height}; the limit is {MAX_IMAGE_SIDE} pixels a side")


def decode_image(content: bytes) -> np.ndarray:
    """An image file, such as a PNG or a JPEG, as RGB."""
    try:
        image = Image.open(io.BytesIO(content), formats=_IMAGE_FORMATS)
    except Image.UnidentifiedImageError:
        kinds = (kind for start, kind in _OTHER_FORMATS.items() if content.startswith(start))
        if kind := next(kinds, "AVIF" if content[4:11] == b"ftypavi" else None):
            raise DataError(f"The frames are {kind}, for which ravla has no codec. Convert them to PNG.") from None
        raise ValueError(f"its {len(content)} bytes are none of {', '.join(_IMAGE_FORMATS)}") from None
    with image:
        check_size(image.height, image.width)
        if image.mode.startswith(("I", "F")):
            raise ValueError("it is a depth image; choose the colour cameras with data.cameras")
        return np.array(image.convert("RGB"))


def holds_images(shape: Sequence[int]) -> bool:
    """Whether an array of this shape is colour frames, with the channels last or first."""
    return len(shape) == 4 and (shape[3] in (3, 4) or shape[1] == 3) and sorted(shape[1:])[1] > 4


def array_frames(array: Any, read: Callable[[slice], np.ndarray], first: int, count: int) -> Frames:
    """`count` frames of an HDF5 or zarr array from row `first` on. `read` gets rows, a stored chunk at a time."""
    check_size(*sorted(array.shape[1:])[1:])
    check_chunks(array)
    rows = array.chunks[0] if array.chunks else 1
    block = max(min(rows, _BLOCK_BYTES // (math.prod(array.shape[1:]) * array.dtype.itemsize)), 1)

    def block_end(step: int) -> int:
        return min((first + step) // block * block + block - first, count)

    def start(step: int) -> Iterator[tuple[int, np.ndarray]]:
        return enumerate(read(slice(first + step, first + block_end(step))), step)

    cursor = Cursor(count, start, lambda position, step: step >= block_end(position))
    return LazyFrames(count, lambda step: _as_rgb(cursor.take(step)))


def _as_rgb(frame: np.ndarray) -> np.ndarray:
    frame = frame[..., :3] if frame.shape[2] in (3, 4) else frame.transpose(1, 2, 0)
    if frame.dtype == np.uint8:
        return frame.copy()  # a view would keep the whole block in memory
    low, high = frame.min(), frame.max()
    if not 0 <= low <= high <= 255:
        raise ValueError(f"its values run from {low} to {high}; expected 0 to 255, or 0 to 1")
    return np.rint(frame * (255.0 if frame.dtype.kind == "f" and high <= 1 else 1.0)).astype(np.uint8)
