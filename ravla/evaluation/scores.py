"""Success counts with their uncertainty."""

from collections.abc import Sequence
from typing import Any

Z = 1.96


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson interval of a success rate."""
    centre = (successes + Z**2 / 2) / (trials + Z**2)
    half = Z / (trials + Z**2) * (successes * (trials - successes) / trials + Z**2 / 4) ** 0.5
    return max(0.0, centre - half), min(1.0, centre + half)


def tally(outcomes: Sequence[bool]) -> dict[str, Any]:
    successes, trials = sum(outcomes), len(outcomes)
    interval = [round(end, 3) for end in wilson(successes, trials)]
    return {"successes": successes, "trials": trials, "rate": round(successes / trials, 3), "interval": interval}
