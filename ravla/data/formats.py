"""Recognising a data set from its path."""

from pathlib import Path

from ravla.data.dataset import Dataset
from ravla.data.lerobot import LeRobot
from ravla.data.options import ReadOptions
from ravla.errors import DataError


def open_dataset(source: str | Path, options: ReadOptions = ReadOptions()) -> Dataset:  # noqa: B008
    """Open the data set at a path. Only its metadata is read."""
    path = Path(source).expanduser().resolve()
    if not (path / "meta/info.json").is_file():
        raise DataError(f"{source} is not a data set; expected a LeRobot folder, which has meta/info.json.")
    return Dataset(LeRobot(path), options)
