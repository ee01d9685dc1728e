"""Recognising a data set from its path."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path

from ravla.data.dataset import Dataset
from ravla.data.hdf5 import SUFFIXES, open_hdf5
from ravla.data.hub import Snapshot, find_on_hub
from ravla.data.lerobot import LeRobot
from ravla.data.options import ReadOptions
from ravla.data.replay_buffer import ENDS, ReplayBuffer
from ravla.data.rlds import Rlds
from ravla.data.source import Source, by_number, reading
from ravla.errors import ConfigError, DataError

_EXPECTED = (
    "expected a LeRobot folder (with meta/info.json) or hub id; a LIBERO, robomimic or ALOHA HDF5 file, or a folder "
    "of them; an RLDS folder (with dataset_info.json and features.json); or a Diffusion Policy zarr folder or zip"
)
_SEARCH_DEPTH = 3
_SEARCH_WIDTH = 500
Opener = Callable[[str | None], Source]  # takes the split


def open_dataset(source: str | Path, options: ReadOptions = ReadOptions()) -> Dataset:  # noqa: B008
    """Open the data set at a path, in a folder just below it, or with a hub id. Only its metadata is read."""
    with reading(source, "Check the path and its permissions."):
        path = Path(source).expanduser()
        if path.exists():
            opener = _recognise(path.resolve()) or _search(path.resolve())
        elif hub := find_on_hub(path.as_posix()):
            opener = _lerobot(hub.root, hub)
        else:
            raise DataError(f"{source} does not exist; {_EXPECTED}.")
        return Dataset(opener(options.split), options)


def _recognise(path: Path) -> Opener | None:
    if (path / "meta/info.json").is_file():
        return _lerobot(path, None)
    if (path / "dataset_info.json").is_file() and (path / "features.json").is_file():
        return lambda split: Rlds(path, split)
    if (path / ENDS).is_dir() or (path.is_file() and path.suffix.lower() == ".zip"):
        return _without_splits(path, lambda: ReplayBuffer(path))
    candidates = _children(path) if path.is_dir() else [path]
    if files := [file for file in candidates if file.suffix.lower() in SUFFIXES and not file.is_dir()]:
        return lambda split: open_hdf5(path, files, split)
    return None


def _lerobot(path: Path, hub: Snapshot | None) -> Opener:
    return _without_splits(path, lambda: LeRobot(path, hub))  # the splits that LeRobot stores are often wrong


def _without_splits(path: Path, read: Callable[[], Source]) -> Opener:
    def opener(split: str | None) -> Source:
        if split is not None:
            raise ConfigError(f"data.split is {split!r}, but the format of {path} has no splits. Use --episodes.")
        return read()

    return opener


def _search(path: Path) -> Opener:
    """The one data set below a folder that is not a data set itself."""
    for parent in islice(path.parents, 4):
        if (parent / "meta/info.json").is_file() or (parent / "features.json").is_file() or (parent / ENDS).is_dir():
            raise DataError(f"{path} is only a part of a data set. Give its folder, {parent}.")
    found: dict[Path, Opener] = {}
    level = [path] if path.is_dir() else []
    for _ in range(_SEARCH_DEPTH):
        below = (child for folder in level for child in _children(folder) if child.is_dir())
        openers = {folder: _recognise(folder) for folder in islice(below, _SEARCH_WIDTH)}
        found |= {folder: opener for folder, opener in openers.items() if opener}
        level = [folder for folder in openers if folder not in found]
    if len(found) > 1:
        names = ", ".join(str(folder) for folder in islice(found, 10)) + ", ..." * (len(found) > 10)
        raise DataError(f"{path} holds {len(found)} data sets; give one or more of them: {names}.")
    if not found:
        raise DataError(f"{path} is not a data set that ravla reads; {_EXPECTED}.")
    return found.popitem()[1]


def _children(folder: Path) -> list[Path]:
    return sorted((child for child in folder.iterdir() if not child.name.startswith(".")), key=by_number)
