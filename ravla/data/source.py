"""What every format's reader provides, and the checks that they share."""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ravla.episode import Frames
from ravla.errors import DataError, RavlaError
from ravla.spec import MAX_DIMENSIONS

MAX_METADATA_BYTES = 256 << 20
MAX_CHUNK_BYTES = 1 << 30
RESTORE = "Repair it or download it again."
LEAVE_OUT = "Repair it, download it again, or leave it out with --episodes."


@dataclass(frozen=True)
class Entry:
    """One episode, as the metadata describes it."""

    path: Path  # the data set, or the episode's own file
    number: int
    length: int
    instruction: str = ""
    lacks: frozenset[str] = frozenset()  # keys of the cameras that it has no frames from

    @property
    def source(self) -> str:
        return f"{self.path}#{self.number}"


@dataclass(eq=False)
class Source(ABC):
    """A data set as it is stored. Opening one reads its metadata and fills these fields.

    Readers raise whatever their library raises, or ValueError; `reading` turns that into a DataError.
    """

    path: Path
    format: str
    entries: list[Entry] = field(default_factory=list)
    cameras: dict[str, str] = field(default_factory=dict)  # short name -> key
    columns: list[str] = field(default_factory=list)  # keys of the numeric columns
    names: dict[str, Sequence[str]] = field(default_factory=dict)  # column -> names of its dimensions
    problems: list[str] = field(default_factory=list)
    fps: float | None = None  # as stored
    robot: str | None = None
    # The format's conventions, each of which an option overrides.
    usual_fps: float | None = None
    usual_cameras: list[str] | None = None  # None is all of them
    state: Sequence[str] = ()  # empty if there is no one obvious choice
    action: Sequence[str] = ()
    action_offset: int = 0
    swap_red_blue: bool = False

    @abstractmethod
    def column(self, entry: Entry, key: str) -> np.ndarray:
        """One row of numbers for each step."""

    @abstractmethod
    def frames(self, entry: Entry, key: str) -> Frames:
        """One camera's frames, not yet decoded."""

    def instruction(self, entry: Entry) -> str:
        return entry.instruction

    def timestamps(self, entry: Entry) -> np.ndarray | None:
        """The time of each step in seconds, if the recorder kept it."""
        return None

    def first_present(self, *choices: Sequence[str]) -> Sequence[str]:
        """The first choice of columns that this data set has all of."""
        return next((choice for choice in choices if choice and set(choice) <= set(self.columns)), ())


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
    return path.read_text(encoding="utf-8-sig")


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


def spans(numbers: Iterable[int], most: int = 8) -> str:
    """Numbers for a message, such as "0, 3-99"."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    shown = [str(first) if first == last else f"{first}-{last}" for first, last in runs[:most]]
    return ", ".join(shown + ["..."] * (len(runs) > most))
