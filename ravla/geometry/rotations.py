"""Arithmetic on vectors that hold rotations, which can be written in several ways: π is -π, and q is -q."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

WRAPPED_RAD, WRAPPED_DEG, QUATERNION, AXIS_ANGLE = "wrapped-rad", "wrapped-deg", "quaternion", "axis-angle"
SIZES = {WRAPPED_RAD: 1, WRAPPED_DEG: 1, QUATERNION: 4, AXIS_ANGLE: 3}  # dimensions in a row that make one rotation
PERIODS = {WRAPPED_RAD: 2 * np.pi, WRAPPED_DEG: 360.0}


class Space:
    """States or actions, given each dimension's unit. Where none is a rotation, this is plain arithmetic."""

    def __init__(self, units: Sequence[str]) -> None:
        self.rotations = list(_rotations(units))

    def plain(self, dimensions: Sequence[int]) -> list[int]:
        """Those of `dimensions` that are no part of a rotation."""
        return [i for i in dimensions if not any(part.start <= i < part.stop for _, part in self.rotations)]

    def near(self, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """`values` (..., D), with each rotation written in the way that lies nearest to `reference`."""
        if not self.rotations:
            return values
        values, reference = np.broadcast_arrays(values, reference)
        values = values.copy()
        for unit, part in self.rotations:
            values[..., part] = nearest(unit, values[..., part], reference[..., part])
        return values

    def difference(self, values: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """`values - origin`, the short way round."""
        return self.near(values, origin) - origin

    def blend(self, values: np.ndarray, others: np.ndarray, share: np.ndarray | float) -> np.ndarray:
        """`values`, moved by `share` of the short way to `others`."""
        return self.valid(values + share * self.difference(others, values))

    def unwrap(self, rows: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
        """The path `rows` (T, D) without jumps, beginning near `reference`."""
        if not self.rotations:
            return rows
        rows = rows.copy()
        rows[0] = rows[0] if reference is None else self.near(rows[0], reference)
        for unit, part in self.rotations:
            if unit in PERIODS:
                rows[:, part] = np.unwrap(rows[:, part], period=PERIODS[unit], axis=0)
            elif unit == QUATERNION:
                rows[1:, part] *= np.cumprod(np.where((rows[1:, part] * rows[:-1, part]).sum(1) < 0, -1, 1))[:, None]
            else:
                for step in range(1, len(rows)):
                    rows[step, part] = nearest(unit, rows[step, part], rows[step - 1, part])
        return rows

    def valid(self, values: np.ndarray) -> np.ndarray:
        """`values`, whose quaternions are given unit length in place."""
        for unit, part in self.rotations:
            if unit == QUATERNION:
                values[..., part] /= np.linalg.norm(values[..., part], axis=-1, keepdims=True).clip(1e-9)
        return values


def nearest(unit: str, rotation: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Of the ways to write one `rotation` (..., size), the nearest to `reference`."""
    if unit in PERIODS:
        return rotation + PERIODS[unit] * np.round((reference - rotation) / PERIODS[unit])
    if unit == QUATERNION:
        return np.where((rotation * reference).sum(-1, keepdims=True) < 0, -rotation, rotation)
    angle = np.linalg.norm(rotation, axis=-1, keepdims=True)
    axis = rotation / angle.clip(1e-9)
    return axis * nearest(WRAPPED_RAD, angle, (axis * reference).sum(-1, keepdims=True))


def _rotations(units: Sequence[str]) -> Iterator[tuple[str, slice]]:
    start = 0
    for unit, run in groupby(units):
        count = len(list(run))
        if size := SIZES.get(unit):
            if count % size:
                raise ValueError(f"{size} dimensions in a row for each {unit}")
            yield from ((unit, slice(first, first + size)) for first in range(start, start + count, size))
        start += count
