"""One episode as a buffer keeps it: a zip file, named by a hash of its content (docs/formats.md)."""

import hashlib
import io
import json
import time
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property
from pathlib import PureWindowsPath
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np

from ravla.buffer.frames import compress, decompress, is_blank, square
from ravla.buffer.shelf import Shelf
from ravla.core.errors import DataError, RavlaError, StoreError
from ravla.robots.episode import Episode, check_frame
from ravla.robots.spec import RobotSpec

IN_MEMORY = 8 << 20  # bytes


def episode_file(episode_id: str) -> str:
    return f"episodes/{episode_id}.zip"


def origin(source: str) -> str:
    """Tells a source from others of its name, without giving its folders away."""
    return hashlib.sha256(ascii(source).encode()).hexdigest()[:16]


def _without_folders(source: str) -> str:
    path = PureWindowsPath(source)  # which knows both kinds of separator
    return path.name if path.root else source


class Packed:
    """An episode's file before it is in a buffer. A long one waits on disk, as its name depends on all of it."""

    def __init__(self, episode: Episode, spec: RobotSpec) -> None:
        self.name, self.spec = episode.name, spec
        with ExitStack() as stack:
            self._file = stack.enter_context(SpooledTemporaryFile(IN_MEMORY))
            try:
                self.id = _write(episode, spec, self._file)
            except OSError as error:
                raise StoreError(f"Cannot pack {self.name}: {error}. If TMPDIR is full, point it elsewhere.") from error
            weakref.finalize(self, stack.pop_all().close)

    def open(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """As a shelf that holds only this episode would."""
        return nullcontext(self._file)

    def content(self) -> Iterator[bytes]:
        self._file.seek(0)
        return iter(lambda: self._file.read(1 << 20), b"")


def _write(episode: Episode, spec: RobotSpec, file: IO[bytes]) -> str:
    """Only the frames that start a segment are read and kept."""
    starts = range(0, len(episode), spec.stride)
    if wrong := [name for name, rows in episode.labels.items() if len(rows) != len(starts)]:
        raise DataError(f"{episode.name} has labels {wrong} without one row for each of its {len(starts)} segments.")
    arrays = {"states": episode.states, "actions": episode.actions}
    arrays |= {f"labels/{name}": np.asarray(rows, np.float32) for name, rows in sorted(episode.labels.items())}
    digest = hashlib.sha256(episode.states.tobytes() + episode.actions.tobytes())
    header = {"motion": digest.hexdigest()[:16], "steps": len(episode), "instruction": episode.instruction}
    header |= {"retrievable": episode.retrievable, "variant": episode.variant}
    digest.update(json.dumps(header).encode())
    blank = []
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            digest.update(array.tobytes())
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
        for number, camera in enumerate(spec.cameras):
            shows_something = False
            for step in starts:
                frame = check_frame(episode.images[camera][step], f"{episode.name}, frame {step} of {camera!r},")
                shows_something = shows_something or not is_blank(frame)
                frame = square(frame, spec)
                digest.update(frame.tobytes())
                archive.writestr(f"frames/{number}/{step}.jpg", compress(frame))
            if not shows_something:
                blank.append(camera)
        header |= {"id": digest.hexdigest()[:16], "blank": blank, "added": time.time_ns()}
        header |= {"source": _without_folders(episode.source), "origin": origin(episode.source)}
        archive.writestr("episode.json", json.dumps(header))
    return str(header["id"])


class StoredEpisode:
    """An episode in a buffer. Its arrays and frames are read when asked for."""

    def __init__(
        self, shelf: Shelf | Packed, episode_id: str, spec: RobotSpec, header: dict[str, Any] | None = None
    ) -> None:
        """With its `header` given, the file is not opened yet."""
        self._shelf, self.id, self.spec = shelf, episode_id, spec
        if header is None:
            with self._archive() as archive:
                self._take(json.loads(archive.read("episode.json")))
        else:
            self._take(header)

    def _take(self, header: dict[str, Any]) -> None:
        if header["id"] != self.id:
            raise ValueError(f"it holds the episode {header['id']}")
        self.header = header
        self.instruction: str = header["instruction"]
        self.source: str = header["source"]
        self.origin: str = header.get("origin") or origin(self.source)  # format 1 kept the whole path
        self.steps: int = header["steps"]
        self.retrievable: bool = header["retrievable"]
        self.variant: str = header["variant"]
        self.trajectory_hash: str = header["motion"]  # of states and actions, whatever the wording and cameras
        self.blank_cameras: list[str] = header["blank"]
        self.added: int = header["added"]

    def __len__(self) -> int:
        return self.steps

    def __repr__(self) -> str:
        return f"StoredEpisode({self.id!r}, {self.instruction!r}, {self.steps} steps)"

    @property
    def segments(self) -> int:
        """Segment i starts at step i * stride."""
        return -(-self.steps // self.spec.stride)

    @cached_property
    def states(self) -> np.ndarray:
        with self._archive() as archive:
            return _array(archive, "states.npy")

    @cached_property
    def actions(self) -> np.ndarray:
        with self._archive() as archive:
            return _array(archive, "actions.npy")

    @cached_property
    def labels(self) -> dict[str, np.ndarray]:
        with self._archive() as archive:
            members = [name for name in archive.namelist() if name.startswith("labels/")]
            return {name.removeprefix("labels/").removesuffix(".npy"): _array(archive, name) for name in members}

    def frames(self, start: int = 0, stop: int | None = None, every: int = 1) -> Iterator[np.ndarray]:
        """The first frame of each segment from `start` to `stop`: uint8 (cameras, size, size, 3)."""
        with self._archive() as archive:
            for segment in range(self.segments)[start:stop:every]:
                names = (f"frames/{c}/{segment * self.spec.stride}.jpg" for c in range(len(self.spec.cameras)))
                yield np.stack([decompress(archive.read(name)) for name in names])

    def verify(self) -> None:
        """Read every byte, and raise if any has changed."""
        with self._archive() as archive:
            if damaged := archive.testzip():
                raise ValueError(f"{damaged} fails its checksum")

    @contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        name = episode_file(self.id)
        try:
            with self._shelf.open(name) as file, zipfile.ZipFile(file) as archive:
                yield archive
        except FileNotFoundError as error:
            raise EpisodeRemovedError(f"Episode {self.id} has been removed from {self._shelf}.") from error
        except RavlaError:
            raise
        except Exception as error:  # zipfile, JSON, NumPy and Pillow each have their own ways to fail
            raise DamagedEpisodeError(
                f"{self._shelf}/{name} is damaged ({error}). Restore it, or run "
                f"`ravla remove {self._shelf} --episode {self.id}` and index its source again."
            ) from error


class DamagedEpisodeError(StoreError):
    """An episode's file is not as it was written."""


class EpisodeRemovedError(StoreError):
    """Another writer removed an episode while it was being read."""


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
