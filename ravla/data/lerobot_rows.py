"""Finding an episode's rows in LeRobot's data files, which may also hold takes that were discarded."""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from ravla.data.parquet import RowRange
from ravla.data.reader import CutShortError


@dataclass(frozen=True)
class EpisodeRows:
    """An unbroken run of one episode's rows, with the bookkeeping columns that the file has."""

    rows: RowRange
    frame_index: np.ndarray | None
    task_index: np.ndarray | None

    def part(self, start: int, stop: int) -> "EpisodeRows":
        columns = (None if column is None else column[start:stop] for column in (self.frame_index, self.task_index))
        return EpisodeRows(replace(self.rows, first=self.rows.first + start, count=stop - start), *columns)

    def restarts(self) -> list["EpisodeRows"]:
        """The run, split wherever its frames are counted from 0 again."""
        starts = [] if self.frame_index is None else (np.flatnonzero(self.frame_index[1:] == 0) + 1).tolist()
        return [self.part(start, stop) for start, stop in pairwise([0, *starts, self.rows.count])]


def whole_file(path: Path) -> EpisodeRows:
    rows = RowRange.whole(path)
    columns = (rows.numbers(key)[:, 0] if key in rows.columns else None for key in ("frame_index", "task_index"))
    return EpisodeRows(rows, *columns)


def takes_in(path: Path) -> dict[int, list[EpisodeRows]]:
    """The runs that a file of several episodes has for each."""
    whole = whole_file(path)
    numbers = whole.rows.numbers("episode_index")[:, 0]
    starts = (np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()
    takes: dict[int, list[EpisodeRows]] = {}
    for start, stop in pairwise([0, *starts, len(numbers)] if len(numbers) else []):
        takes.setdefault(int(numbers[start]), []).append(whole.part(start, stop))
    return takes


def choose_take(takes: list[EpisodeRows], length: int) -> EpisodeRows:
    """The one take of `length` rows."""
    path, count = takes[0].rows.path, sum(take.rows.count for take in takes)
    fitting = [take for take in takes if take.rows.count == length] or [
        part for take in takes for part in take.restarts() if part.rows.count == length
    ]
    if len(fitting) != 1:
        error = CutShortError if count < length else ValueError
        raise error(f"{path} has {count} rows for it; the metadata says {length}")
    if (steps := fitting[0].frame_index) is not None and len(jumps := np.flatnonzero(np.diff(steps) != 1)):
        raise ValueError(f"frame_index jumps after row {jumps[0]}; expected every row, in order")
    return fitting[0]
