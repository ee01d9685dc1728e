"""What every format's reader provides, and the checks that they share."""

import codecs
import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ravla.core.errors import ConfigError, DataError, RavlaError
from ravla.data.labels import Claims
from ravla.data.options import ReadOptions
from ravla.robots.episode import Frames
from ravla.robots.spec import MAX_DIMENSIONS

MAX_METADATA_BYTES = 256 << 20
MAX_CHUNK_BYTES = 1 << 30
RESTORE = "Repair it or download it again."
LEAVE_OUT = "Repair it, download it again, or leave it out with --episodes."
_LEAST_SIDE = 16  # of a picture; a smaller table may be a pose or a list of keypoints
_COLOUR = {"rgb", "rgba", "color", "colour"}
_OTHER = {"depth", "depths", "depthmap", "disparity", "distance", "normals", "flow", "vectors", "xyz"}
_OTHER |= {"mask", "masks", "seg", "segmentation", "semantic", "pointcloud", "pointmap", "cloud", "pcd"}


class CutShortError(ValueError):
    """A part of an episode is absent or ends early, as when its recorder was stopped."""


@dataclass(frozen=True)
class Entry:
    """One episode, as the metadata describes it."""

    path: Path  # the data set, or the episode's own file
    number: int
    length: int
    instruction: str = ""
    lacks: frozenset[str] = frozenset()  # keys of the cameras that it has no frames from
    swap_red_blue: bool = False  # whether its recorder stores them reversed
    padding: int = 0  # last steps whose actions are placeholders

    @property
    def source(self) -> str:
        return f"{self.path}#{self.number}"


class Reader(ABC):
    """A data set as it is stored. For a new format, subclass this and add the class to `FORMATS` in formats.py.

    1. Set `description`, and `marker` for a folder or `suffix` for one file. Override `recognises` for any other test.
    2. In `__init__(path, options)`, call this class's and then read the metadata alone. Set `format` and `fps`, fill
       `entries`, `cameras` and `columns`, and name the usual columns in `state` and `action`.
    3. Implement `column` and `frames`. `frames.LazyFrames` decodes a frame when it is asked for.

    `Dataset` applies the user's options and checks what is read. On damage, raise ValueError or let the library's error
    through: it becomes a DataError that names the episode. What is odd but can be read past goes to `note`.
    """

    description: ClassVar[str]  # for the list of formats in messages, as in "an RLDS folder"
    marker: ClassVar[str] = ""  # a path that each such folder holds
    suffix: ClassVar[str] = ""  # how the name ends, in lower case, if one file is a whole data set
    has_splits: ClassVar[bool] = False  # whether it reads `options.split`, which is otherwise refused

    format = "unnamed"  # its name in reports
    searched = "its files"  # where cameras were looked for
    fps: float | None = None  # as stored
    robot: str | None = None
    # The format's conventions, each of which an option overrides.
    usual_fps: float | None = None
    optional_cameras = False  # whether it is usual for an episode to lack some
    state: Sequence[str] = ()  # empty if there is no one obvious choice
    action: Sequence[str] = ()
    action_offset = 0

    def __init__(self, path: Path, options: ReadOptions) -> None:
        if (split := options.split) is not None and not self.has_splits:
            raise ConfigError(f"data.split is {split!r}, but the format of {path} has no splits. Use --episodes.")
        self.path, self.options = path, options
        self.entries: list[Entry] = []
        self.cameras: dict[str, str] = {}  # short name -> key
        self.columns: list[str] = []  # keys of the numeric columns
        self.names: dict[str, Sequence[str]] = {}  # column -> names of its dimensions
        self.problems: list[str] = []
        self.camera_notes: list[str] = []  # the problems that may explain why none was found

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """Whether `path` is a data set of this format, by the names of its files."""
        marked = cls.marker and (path / cls.marker).exists()
        return bool(marked or (cls.suffix and path.is_file() and path.name.lower().endswith(cls.suffix)))

    @classmethod
    def open(cls, path: Path, options: ReadOptions) -> "Reader":
        """Override this if the files decide which subclass reads them."""
        return cls(path, options)

    @abstractmethod
    def column(self, entry: Entry, key: str) -> np.ndarray:
        """One row of numbers for each step."""

    @abstractmethod
    def frames(self, entry: Entry, key: str) -> Frames:
        """One camera's frames, not yet decoded."""

    def claims(self, entry: Entry, fetch: bool) -> Claims:
        """What the data set says the episode's task is. Without `fetch`, nothing is downloaded or raised."""
        return {"metadata": [entry.instruction]}

    def is_local(self, entry: Entry) -> bool:
        """Whether the episode can be read without a download."""
        return True

    def survey(self, entries: Sequence[Entry], cameras: Sequence[str]) -> None:  # noqa: B027
        """Note what is odd about the chosen episodes and can be found cheaply."""

    def timestamps(self, entry: Entry) -> np.ndarray | None:
        """The time of each step in seconds, if the recorder kept it."""
        return None

    def periods(self, entry: Entry) -> np.ndarray:
        """The seconds between the recorded steps; empty if they are not known."""
        with suppress(DataError), reading(entry.source):
            if (times := self.timestamps(entry)) is not None:
                return np.diff(times.ravel().astype(float))
        return np.empty(0)

    def note(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)

    def note_camera(self, problem: str) -> None:
        if problem not in self.camera_notes:
            self.camera_notes.append(problem)
            self.problems.append(problem)

    def leave_out_if_stream(self, key: str, row_shape: Sequence[int]) -> bool:
        """Whether rows of this shape are pictures or point clouds, which is noted. Call it for what is no camera."""
        if len(row_shape) < 2:
            return False
        if stream := math.prod(row_shape) > MAX_DIMENSIONS or sorted(row_shape)[-2] >= _LEAST_SIDE:
            self.note_camera(f"{key}, of shape {tuple(row_shape)} a step, is not stored as a camera and is left out.")
        return stream

    def first_present(self, *choices: Sequence[str]) -> Sequence[str]:
        """The first choice of columns that this data set has all of."""
        return next((choice for choice in choices if choice and set(choice) <= set(self.columns)), ())


def is_other_stream(key: str) -> bool:
    """Whether a key names depth, a mask or the like. Its last telling word decides: depth_cam_rgb is colour."""
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", key)]
    return next((word in _OTHER for word in reversed(words) if word in _OTHER | _COLOUR), False)


@contextmanager
def reading(what: object, fix: str = RESTORE) -> Iterator[None]:
    """Report a failure inside the block as damage to `what`. Decoders raise all kinds of errors on bad bytes."""
    try:
        yield
    except (RavlaError, MemoryError):
        raise
    except Exception as error:
        found = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(". ") or repr(error)
        raise DataError(f"{what} cannot be read: {found}. {fix}") from error


@contextmanager
def leaving_out(what: object, problems: list[str]) -> Iterator[None]:
    """Note a failure inside the block as a problem, and carry on without `what`."""
    try:
        with reading(what, f"It is left out. {RESTORE}"):
            yield
    except DataError as error:
        problems.append(str(error))


def require_content(path: Path) -> Path:
    """`path`, unless a clone without Git LFS left a pointer in its place."""
    with path.open("rb") as file:
        if file.read(24) == b"version https://git-lfs.":
            raise ValueError(f"{path} is a Git LFS pointer; `git lfs pull` fetches the file itself")
    return path


def read_text(path: Path) -> str:
    if require_content(path).stat().st_size > MAX_METADATA_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_METADATA_BYTES >> 20} MB for metadata")
    content = path.read_bytes()
    try:  # incrementally, as a file that was cut short can end inside a character
        return codecs.getincrementaldecoder(json.detect_encoding(content))().decode(content)
    except UnicodeDecodeError as error:
        raise ValueError(f"its byte {error.start} is not UTF-8; save it as UTF-8") from error


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        if not isinstance(content := json.loads(read_text(path)), dict):
            raise ValueError(f"it holds a {type(content).__name__}; expected a JSON object")
        return content


def check_width(key: str, row_shape: Sequence[int]) -> None:
    """Call this before reading a column."""
    if (width := math.prod(row_shape)) > MAX_DIMENSIONS:
        raise ValueError(f"{key} has {width} numbers a step; the limit is {MAX_DIMENSIONS}")


def check_chunks(array: Any) -> None:
    """Call this before reading an HDF5 or zarr array: any read unpacks at least one whole chunk."""
    if (size := math.prod(array.chunks or ()) * array.dtype.itemsize) > MAX_CHUNK_BYTES:
        raise ValueError(f"{array.name} has chunks of {size >> 20} MB; the limit is {MAX_CHUNK_BYTES >> 20} MB")


def short_names(keys: Iterable[str], prefix: str) -> dict[str, str]:
    """Short name -> key. If two keys would share a short name, all keep their full ones."""
    keys = list(keys)
    names = {re.sub(f"^{prefix}(?=.)", "", key): key for key in keys}
    return names if len(names) == len(keys) else {key: key for key in keys}


def by_number(name: object) -> list[int | str]:
    """A sort key under which demo_2 comes before demo_10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(name)))]


def children(folder: Path) -> list[Path]:
    return sorted((child for child in folder.iterdir() if not child.name.startswith(".")), key=by_number)


def listing(paths: Sequence[Path], folder: Path, most: int = 3) -> str:
    """Paths below `folder` for a message."""
    return ", ".join([path.relative_to(folder).as_posix() for path in paths[:most]] + ["..."] * (len(paths) > most))


def spans(numbers: Iterable[int], most: int = 8) -> str:
    """Numbers for a message, such as "0, 3-99"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])]
    texts = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:most]]
    return ", ".join(texts + ["..."] * (len(runs) > most))
