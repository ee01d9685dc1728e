"""Video files: frames read by position, and H.264 written."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from ravla.core.errors import ConfigError, DataError, StoreError
from ravla.core.files import PARTIAL
from ravla.data.frames import Cursor, LazyFrames, check_size
from ravla.data.options import is_rate
from ravla.data.reader import CutShortError, require_content
from ravla.robots.episode import Frames, check_frame

_SEEK_COST = 12  # in decoded frames
_BT601 = 6  # FFmpeg's code for the colour matrix that its RGB conversion uses


@dataclass(frozen=True)
class _Index:
    """A file's frames in the order shown, found without decoding any."""

    stamps: np.ndarray  # presentation times, in the stream's ticks
    times: np.ndarray  # the same in seconds from the first
    keys: np.ndarray  # positions of the keyframes
    seeks: np.ndarray  # the time to seek to for each keyframe

    def position(self, seconds: float) -> int:
        """The number of frames shown before `seconds` from the first."""
        return int(np.searchsorted(self.times, seconds))

    def key_before(self, position: int) -> int:
        return max(int(np.searchsorted(self.keys, position, side="right")) - 1, 0)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    # The list keeps out playlists, which would make FFmpeg open other files or addresses.
    with av.open(str(path), options={"format_whitelist": "mov,matroska,avi"}) as container:
        if not container.streams.video:
            raise CutShortError(f"{path} holds no video")
        stream = container.streams.video[0]
        if stream.codec_context is None:
            raise DataError(f"{path} uses a codec that PyAV cannot decode. Encode it again as H.264 or AV1.")
        check_size(stream.codec_context.height, stream.codec_context.width)
        yield container, stream


def _index(path: Path) -> _Index:
    status = path.stat()
    try:
        return _scan(path, (status.st_mtime_ns, status.st_size))
    except (av.InvalidDataError, av.EOFError) as error:
        raise CutShortError(f"{path} is not a whole video ({error.strerror})") from error


@lru_cache(maxsize=32)
def _scan(path: Path, version: tuple[int, int]) -> _Index:
    """Cached, as many episodes can share a file; `version` changes when the file does."""
    stamps, keys = [], []
    with _opened(require_content(path)) as (container, stream):
        tick = float(stream.time_base)
        for packet in container.demux(stream):
            if packet.pts is None or not packet.size or packet.is_corrupt:
                continue
            if packet.is_keyframe:
                keys.append((packet.pts, packet.pts if packet.dts is None else packet.dts))
            if not packet.is_discard:
                stamps.append(packet.pts)
    if not stamps or not keys:
        raise CutShortError(f"{path} holds no frames")
    ordered, (key_stamps, seeks) = np.sort(stamps), np.array(sorted(keys)).T
    return _Index(ordered, (ordered - ordered[0]) * tick, np.asarray(np.searchsorted(ordered, key_stamps)), seeks)


def declared_frames(path: Path) -> int:
    """The number of frames by the file's header, or 0."""
    with _opened(path) as (_, stream):
        return int(stream.frames)


class Clip:
    """The frames that `path` shows from `start` until `end` seconds, counted without decoding any."""

    def __init__(self, path: Path, start: float = 0.0, end: float = np.inf) -> None:
        self._path, self._index = path, _index(path)
        self._first = self._index.position(start)
        self.count = self._index.position(end) - self._first

    @property
    def period(self) -> float:
        """The mean time between frames, in seconds."""
        return float(np.diff(self._index.times[self._first : self._first + self.count]).mean())

    def frames(self, steps: int) -> Frames:
        """Frame k for step k."""
        if self.count < steps:
            raise CutShortError(f"{self._path} has {self.count} frames for its {steps} steps; expected one for each")
        return _decoded(self._path, self._index, self._first, steps)


def timed_frames(path: Path, times: np.ndarray) -> Frames:
    """The frame nearest to each of `times`, in seconds from the first, of a video that runs at a rate of its own."""
    index = _index(path)
    half = float(np.median(np.diff(index.times))) / 2 if len(index.times) > 1 else 0.0
    positions = [index.position(time - half) for time in times]
    if max(positions) >= len(index.stamps):
        raise CutShortError(f"{path} ends before its last step, at {times.max():.2f} s")
    frames = _decoded(path, index, 0, max(positions) + 1)
    return LazyFrames(len(times), lambda step: frames[positions[step]])


def _decoded(path: Path, index: _Index, first: int, count: int) -> Frames:
    def decode(step: int) -> Iterator[tuple[int, Any]]:
        with _opened(path) as (container, stream):
            stream.codec_context.options = {"err_detect": "explode"}  # fail on damage; do not paint over it
            if key := index.key_before(first + step):
                container.seek(int(index.seeks[key]), stream=stream)
            for frame in container.decode(stream):
                if frame.is_corrupt:
                    raise ValueError(f"{path} is damaged at {frame.time:.2f} s")
                yield int(np.searchsorted(index.stamps, frame.pts)) - first, frame

    def worth_seeking(position: int, step: int) -> bool:
        return bool(index.keys[index.key_before(first + step)] > first + position + _SEEK_COST)

    cursor = Cursor(count, decode, worth_seeking)
    converter = VideoReformatter()  # a frame would set up one of its own, which costs more than the conversion
    return LazyFrames(count, lambda step: converter.reformat(cursor.take(step), format="rgb24").to_ndarray())


class VideoWriter(AbstractContextManager["VideoWriter"]):
    """Writes uint8 (H, W, 3) frames to an mp4 file, which appears when the `with` block ends without an error.

    Browsers play the default; a frame with an odd side gains a row or a column. With `faithful`, the video is nearly
    lossless and keeps its size and full colour resolution. The same frames always give the same bytes.
    """

    def __init__(self, path: str | Path, fps: float, *, faithful: bool = False) -> None:
        if not is_rate(fps):
            raise ConfigError(f"The video's rate is {fps!r}; expected a positive number of frames a second.")
        self.path = Path(path)
        self.pixel_format = "yuv444p" if faithful else "yuv420p"
        self.shape: tuple[int, ...] = ()  # of the frames; known after the first
        self._faithful = faithful
        self._rate = Fraction(float(fps)).limit_denominator(1001)
        self._partial = self.path.with_name(f".{self.path.name}{PARTIAL}")
        self._container: Any = None
        self._stream: Any = None
        self._count = 0

    def add(self, rgb: np.ndarray) -> None:
        what = f"Frame {self._count} of {self.path.name}"
        rgb = check_frame(rgb, what)
        self.shape = self.shape or rgb.shape
        if rgb.shape != self.shape:
            raise DataError(f"{what} has shape {rgb.shape}; expected {self.shape}, like the first. Resize it.")
        if not self._faithful:
            rgb = np.pad(rgb, ((0, rgb.shape[0] % 2), (0, rgb.shape[1] % 2), (0, 0)), mode="edge")
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")
        frame = frame.reformat(format=self.pixel_format)
        frame.pts = self._count
        with writing(self.path):
            if self._container is None:
                self._start(frame.width, frame.height)
            self._container.mux(self._stream.encode(frame))
        self._count += 1

    def _start(self, width: int, height: int) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(str(self._partial), "w", format="mp4", options={"movflags": "+faststart"})
        # Training loaders seek to single frames, so a faithful video has frequent keyframes and no reordering.
        quality = {"crf": "12", "g": "16", "bf": "0"} if self._faithful else {"crf": "20"}
        self._stream = self._container.add_stream("libx264", self._rate, options={"preset": "veryfast", **quality})
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, self.pixel_format
        codec.colorspace = _BT601
        codec.thread_count = 1  # the bytes would otherwise depend on the number of cores

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._container is None:
            return
        try:
            if kind is None:
                with writing(self.path):
                    self._container.mux(self._stream.encode(None))
                    self._container.close()
                    self._partial.replace(self.path)
        finally:
            with suppress(OSError, av.FFmpegError):
                self._container.close()
            self._partial.unlink(missing_ok=True)


def write_video(path: Path, pictures: Iterable[np.ndarray], fps: float) -> None:
    with VideoWriter(path, fps) as video:
        for picture in pictures:
            video.add(picture)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a full disk, or any other failure of a write inside the block."""
    try:
        yield
    except (OSError, av.FFmpegError) as error:
        reason = error.strerror or error
        raise StoreError(f"Cannot write {path}: {reason}. Fix that and run the command again.") from error
