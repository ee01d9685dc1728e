"""The table of formats, and recognising a data set from its path."""

from itertools import islice
from pathlib import Path

from ravla.core.errors import DataError
from ravla.data.dataset import Dataset
from ravla.data.hdf5 import Hdf5
from ravla.data.hub import find_on_hub
from ravla.data.lerobot import LeRobot
from ravla.data.options import ReadOptions
from ravla.data.reader import Reader, children, listing, reading
from ravla.data.replay_buffer import ReplayBuffer
from ravla.data.rlds import Rlds

# `Reader` says what a new format needs.
FORMATS: list[type[Reader]] = [
    LeRobot,
    Hdf5,  # type: ignore[type-abstract]  # its `open` chooses a subclass
    Rlds,
    ReplayBuffer,
]
_SEARCH_DEPTH = 3
_SEARCH_WIDTH = 500


def open_dataset(source: str | Path, options: ReadOptions = ReadOptions()) -> Dataset:  # noqa: B008
    """Open the data set at a path, in a folder just below it, or with a hub id. No frame is decoded."""
    with reading(source, "Check the path and its permissions."):
        path = Path(source).expanduser()
        if path.exists():
            path, reader = _find(path.resolve())
            return Dataset(reader.open(path, options), options)
        if hub := find_on_hub(path.as_posix()):
            return Dataset(LeRobot(hub.root, options, hub), options)
        raise DataError(f"{source} does not exist; {_expected()}.")


def _recognise(path: Path) -> type[Reader] | None:
    """Formats with a marker are asked first, as their folders may hold loose files of another."""
    return next((reader for reader in sorted(FORMATS, key=lambda r: not r.marker) if reader.recognises(path)), None)


def _find(path: Path) -> tuple[Path, type[Reader]]:
    """The data set at `path`, or else the only one below it."""
    if reader := _recognise(path):
        return path, reader
    for parent in islice(path.parents, 4):
        if any(reader.marker and (parent / reader.marker).exists() for reader in FORMATS):
            raise DataError(f"{path} is only a part of a data set. Give its folder, {parent}.")
    found: dict[Path, type[Reader]] = {}
    level = [path] if path.is_dir() else []
    for _ in range(_SEARCH_DEPTH):
        nested = (child for folder in level for child in children(folder))
        below = list(islice(filter(_may_hold_data, nested), _SEARCH_WIDTH))
        found |= {child: reader for child in below if (reader := _recognise(child))}
        level = [child for child in below if child not in found and child.is_dir()]
    if len(found) > 1:
        names = ", ".join(str(folder) for folder in islice(found, 10)) + ", ..." * (len(found) > 10)
        raise DataError(f"{path} holds {len(found)} data sets; give one or more of them: {names}.")
    if not found:
        inside = children(path) if path.is_dir() else []
        lance = " Lance tables are not read." * any(file.suffix == ".lance" for file in [path, *inside])
        holds = f" It holds {listing(inside, path, 8) or 'nothing'}." * path.is_dir()
        raise DataError(f"{path} is not a data set that ravla reads; {_expected()}.{holds}{lance}")
    return found.popitem()


def _expected() -> str:
    *others, last = (reader.description for reader in FORMATS)
    return f"expected {'; '.join(others)}; or {last}"


def _may_hold_data(path: Path) -> bool:
    return path.is_dir() or any(reader.suffix and path.name.lower().endswith(reader.suffix) for reader in FORMATS)
