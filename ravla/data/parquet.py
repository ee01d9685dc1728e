"""A run of rows in a Parquet file, read a little at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ravla.data.reader import CutShortError, check_width, require_content

MAX_FILE_ROWS = 50_000_000


def open_parquet(path: Path) -> Any:
    try:
        file = pq.ParquetFile(require_content(path), buffer_size=1 << 20, pre_buffer=False)
    except pa.ArrowException as error:
        raise CutShortError(f"{path} is not a whole Parquet file, as when its writer or a copy was stopped") from error
    if file.metadata.num_rows > MAX_FILE_ROWS:
        raise ValueError(f"{path} has {file.metadata.num_rows} rows; the limit is {MAX_FILE_ROWS} a file")
    return file


@dataclass(frozen=True)
class RowRange:
    """`count` rows of a file, from row `first` on."""

    path: Path
    first: int
    count: int
    columns: tuple[str, ...]

    @classmethod
    def whole(cls, path: Path) -> "RowRange":
        with open_parquet(path) as file:
            return cls(path, 0, file.metadata.num_rows, tuple(file.schema_arrow.names))

    def numbers(self, key: str) -> np.ndarray:
        """A column of numbers or of lists of them, as (count, width). A null number becomes NaN."""
        parts = []
        for _, values in self._batches(key, 0, 4096, numeric=True):
            count = len(values)
            values = values.storage if isinstance(values, pa.ExtensionArray) else values
            while hasattr(values, "value_lengths"):
                if values.null_count or len(values.value_lengths().unique()) > 1:
                    raise ValueError(f"the rows of {key} differ in length; expected the same at every step")
                values = values.flatten()
            parts.append(values.to_numpy(zero_copy_only=False).reshape(count, -1))
        return np.concatenate(parts) if parts else np.empty((0, 1))

    def cells(self, key: str, step: int) -> Iterator[tuple[int, Any]]:
        """Each step's value from `step` on, for columns as large as images."""
        for start, values in self._batches(key, step, 8):
            yield from enumerate(values, start)

    def _batches(self, key: str, step: int, size: int, numeric: bool = False) -> Iterator[tuple[int, Any]]:
        if key not in self.columns:
            raise ValueError(f"{self.path} has no column {key!r}, only {', '.join(self.columns)}")
        low, high = self.first + step, self.first + self.count
        with open_parquet(self.path) as file:
            end = 0
            for number in range(file.num_row_groups):
                group = file.metadata.row_group(number)
                row, end = end, end + group.num_rows
                if end <= low or row == end:
                    continue
                if numeric:
                    check_width(key, [_values(group, key) // group.num_rows])
                for batch in file.iter_batches(size, row_groups=[number], columns=[key], use_threads=False):
                    skip = max(low - row, 0)
                    if len(values := batch.column(key)[skip : max(high - row, 0)]):
                        yield row + skip - self.first, values
                    if (row := row + len(batch)) >= high:
                        return


def _values(group: Any, key: str) -> int:
    """How many numbers a row group holds in one column, from its footer."""
    chunks = (group.column(i) for i in range(group.num_columns))
    return sum(chunk.num_values for chunk in chunks if f"{chunk.path_in_schema}.list.".startswith(f"{key}.list."))
