"""Which dimensions are rotations, and whether two sets of values are in the same units."""

import re
from collections.abc import Sequence

import numpy as np

from ravla.geometry.rotations import AXIS_ANGLE, PERIODS, QUATERNION, SIZES, WRAPPED_DEG, WRAPPED_RAD, nearest

NAMED = {
    QUATERNION: re.compile(r"quat|(^|[\W_])q[xyzw]$", re.IGNORECASE),
    AXIS_ANGLE: re.compile(r"axis.?angle|rot.?vec", re.IGNORECASE),
}
# A limited joint, such as wrist_roll.pos, does not wrap.
EULER = re.compile(r"euler|rpy|^((left|right|robot\d?|hand|tcp|eef?|base)[\W_])*(roll|pitch|yaw)$", re.IGNORECASE)
FACTORS = {57.3: "degrees and radians", 1000.0: "millimetres and metres", 100.0: "percent and fractions, or cm and m"}
OTHER_UNITS = 15.0  # values this many times larger or smaller are taken to be in other units


def find_rotations(rows: np.ndarray, names: Sequence[str]) -> list[str]:
    """The unit of each column of `rows` that is a rotation, by its name or because it jumps as only a rotation does.

    `rows` may join several episodes: one that lies at π and the next at -π count as a jump too.
    """
    units = [""] * rows.shape[1]
    names = names or units.copy()
    for named_only in (True, False):
        for unit in (QUATERNION, AXIS_ANGLE):
            for first in range(len(units) - SIZES[unit] + 1):
                part = slice(first, first + SIZES[unit])
                named = all(map(NAMED[unit].search, names[part]))
                if not any(units[part]) and named >= named_only and _is_rotation(unit, rows[:, part], named):
                    units[part] = [unit] * SIZES[unit]
    euler = [i for i, name in enumerate(names) if EULER.search(name)]
    for i in range(len(units)):
        for unit in (WRAPPED_RAD, WRAPPED_DEG):
            one_turn = _within_a_turn(rows[:, euler if i in euler else [i]], PERIODS[unit])
            if not units[i] and one_turn and (i in euler or _jumps(unit, rows[:, [i]])):
                units[i] = unit
    return units


def _is_rotation(unit: str, rows: np.ndarray, named: bool) -> bool:
    lengths = np.linalg.norm(rows, axis=1)
    if unit == QUATERNION:  # three small values and a gripper's ±1 have nearly unit length too
        return bool(np.abs(lengths - 1).max() < 0.01 and (named or not np.isin(np.abs(rows), (0, 1)).all(0)[-1]))
    if lengths.max() > 2 * np.pi:
        return False
    if named or not (jumps := _jumps(unit, rows)):
        return named
    # Where one angle wraps, its neighbours keep their signs.
    return _remainder(AXIS_ANGLE, rows, jumps) < 0.5 * _remainder(WRAPPED_RAD, rows, jumps)


def _within_a_turn(rows: np.ndarray, period: float) -> bool:
    low, high = rows.min() / period, rows.max() / period
    return bool(max(-low, high) < 0.501 or (low > -0.001 and high < 1.001))


def _jumps(unit: str, rows: np.ndarray) -> list[int]:
    """The steps over which `rows` change by nearly a whole turn, and so hardly at all."""
    period = PERIODS.get(unit, 2 * np.pi)
    far = np.linalg.norm(np.diff(rows, axis=0), axis=1) > 0.8 * period
    close = np.linalg.norm(nearest(unit, rows[1:], rows[:-1]) - rows[:-1], axis=1) < 0.08 * period
    switch = len(np.unique(rows)) == 2 and abs(np.ptp(rows) / period - 1) > 1e-3  # as a gripper's -3 and 3
    return np.flatnonzero(far & close & (not switch)).tolist()


def _remainder(unit: str, rows: np.ndarray, steps: list[int]) -> float:
    """What is left of the jumps at `steps`, if the values are in this unit."""
    return float(np.abs(nearest(unit, rows[1:][steps], rows[steps]) - rows[steps]).sum())


def likely_cause(ratio: float) -> str:
    """For values that are `ratio` times as large as they should be."""
    factor = min(FACTORS, key=lambda factor: abs(abs(np.log(ratio)) - np.log(factor)))
    size = f"{ratio:.0f} times as large" if ratio > 1 else f"1/{1 / ratio:.0f} as large"
    return f"about {size}, as when {FACTORS[factor]} are mixed up"


def unit_ratio(values: np.ndarray, known: np.ndarray) -> float | None:
    """How many times as large the columns of `values` are as those of `known`, if that means other units."""
    ours, theirs = np.abs(values).max(0), np.abs(known).max(0)
    used = (ours > 0.02 * ours.max(initial=0)) & (theirs > 0.02 * theirs.max(initial=0))
    if not used.any():
        return None
    ratio = float(np.median(ours[used] / theirs[used]))
    return None if 1 / OTHER_UNITS < ratio < OTHER_UNITS else ratio
