"""Recognising a data set from its path."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path

from ravla.core.errors import ConfigError, DataError
from ravla.data.dataset import Dataset
from ravla.data.hdf5 import SUFFIXES, open_hdf5
from ravla.data.hub import Snapshot, find_on_hub
from ravla.data.lerobot import LeRobot
from ravla.data.options import ReadOptions
from ravla.data.replay_buffer import ReplayBuffer
from ravla.data.rlds import Rlds
from ravla.data.source import Source, by_number, listing, reading
from ravla.data.zarr_arrays import ENDS

_EXPECTED = (
    "expected a LeRobot folder (with meta/info.json) or hub id; a LIBERO, robomimic or ALOHA HDF5 file, or a folder "
    "of them; an RLDS folder (with dataset_info.json and features.json); or a Diffusion Policy zarr folder or zip"
)
_SEARCH_DEPTH = 3
_SEARCH_WIDTH = 500
Opener = Callable[[ReadOptions], Source]


def open_dataset(source: str | Path, options: ReadOptions = ReadOptions()) -> Dataset:  # noqa: B008
    """Open the data set at a path, in a folder just below it, or with a hub id. No frame is decoded."""
    with reading(source, "Check the path and its permissions."):
        path = Path(source).expanduser()
        if path.exists():
            opener = _recognise(path.resolve()) or _search(path.resolve())
        elif hub := find_on_hub(path.as_posix()):
            opener = _lerobot(hub.root, hub)
        else:
            raise DataError(f"{source} does not exist; {_EXPECTED}.")
        return Dataset(opener(options), options)


def _recognise(path: Path) -> Opener | None:
    if (path / "meta/info.json").is_file():
        return _lerobot(path, None)
    if (path / "dataset_info.json").is_file() and (path / "features.json").is_file():
        return lambda options: Rlds(path, options.split)
    if (path / ENDS).is_dir() or (path.is_file() and path.suffix.lower() == ".zip"):
        return _without_splits(path, lambda options: ReplayBuffer(path, options.empty_chunks or ()))
    candidates = _children(path) if path.is_dir() else [path]
    if files := [file for file in candidates if file.suffix.lower() in SUFFIXES and not file.is_dir()]:
        return lambda options: open_hdf5(path, files, options.split)
    return None


def _lerobot(path: Path, hub: Snapshot | None) -> Opener:
    # The splits that LeRobot stores are often wrong.
    return _without_splits(path, lambda options: LeRobot(path, hub, options.extra_frames == "drop"))


def _without_splits(path: Path, read: Opener) -> Opener:
    def opener(options: ReadOptions) -> Source:
        if (split := options.split) is not None:
            raise ConfigError(f"data.split is {split!r}, but the format of {path} has no splits. Use --episodes.")
        return read(options)

    return opener


def _search(path: Path) -> Opener:
    """The one data set below a folder that is not a data set itself."""
    for parent in islice(path.parents, 4):
        if (parent / "meta/info.json").is_file() or (parent / "features.json").is_file() or (parent / ENDS).is_dir():
            raise DataError(f"{path} is only a part of a data set. Give its folder, {parent}.")
    found: dict[Path, Opener] = {}
    level = [path] if path.is_dir() else []
    for _ in range(_SEARCH_DEPTH):
        below = (child for folder in level for child in _children(folder) if _may_hold_data(child))
        openers = {folder: _recognise(folder) for folder in islice(below, _SEARCH_WIDTH)}
        found |= {folder: opener for folder, opener in openers.items() if opener}
        level = [folder for folder in openers if folder not in found and folder.is_dir()]
    if len(found) > 1:
        names = ", ".join(str(folder) for folder in islice(found, 10)) + ", ..." * (len(found) > 10)
        raise DataError(f"{path} holds {len(found)} data sets; give one or more of them: {names}.")
    if not found:
        inside = _children(path) if path.is_dir() else []
        lance = " Lance tables are not read." * any(file.suffix == ".lance" for file in [path, *inside])
        holds = f" It holds {listing(inside, path, 8) or 'nothing'}." * path.is_dir()
        raise DataError(f"{path} is not a data set that ravla reads; {_EXPECTED}.{holds}{lance}")
    return found.popitem()[1]


def _may_hold_data(path: Path) -> bool:
    return path.is_dir() or path.name.lower().endswith(".zarr.zip")


def _children(folder: Path) -> list[Path]:
    return sorted((child for child in folder.iterdir() if not child.name.startswith(".")), key=by_number)
