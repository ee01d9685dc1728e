"""Pictures and charts as text, so that a page needs no other file and no script."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from ravla.core.files import write_atomically

WIDTH, HEIGHT = 240, 64  # of a chart, in pixels
THUMBNAIL = 112
MOST_CHARTS = 16
COLOURS = ("#1b1f24", "#0969da", "#d55e00", "#009e73", "#cc79a7", "#8c959f")  # told apart by colour-blind readers


@dataclass(frozen=True)
class Chart:
    """One action dimension over time."""

    title: str
    low: float
    high: float
    lines: list[tuple[str, str]]  # colour, SVG points
    shaded: list[tuple[float, float]]  # left edge, width


def action_charts(series: Sequence[np.ndarray], shaded: Sequence[tuple[int, int]] = ()) -> list[Chart]:
    """A chart for each dimension of the (T, A) `series`; of many, those that move most in the first one."""
    scale = WIDTH / (len(series[0]) - 1)
    bands = [(round(first * scale, 1), round((last - first) * scale, 1)) for first, last in shaded]
    charts = []
    for dimension in sorted(np.argsort(-np.ptp(series[0], axis=0), kind="stable")[:MOST_CHARTS]):
        columns = np.stack([table[:, dimension] for table in series]).astype(float)
        low, high = columns.min(), columns.max()
        heights = (high - columns) / (high - low) if high > low else np.full_like(columns, 0.5)
        lines = [(colour, _points(row, scale)) for colour, row in zip(COLOURS, heights, strict=False)]
        charts.append(Chart(f"action[{dimension}]", low, high, lines, bands))
    return charts


def _points(heights: np.ndarray, scale: float) -> str:
    """Each few pixels keep their lowest and highest step, so that no spike is lost."""
    groups = np.array_split(np.arange(len(heights)), min(len(heights), WIDTH // 3))
    steps = sorted({int(group[pick(heights[group])]) for group in groups for pick in (np.argmin, np.argmax)})
    return " ".join(f"{step * scale:.1f},{2 + heights[step] * (HEIGHT - 4):.1f}" for step in steps)


def thumbnail(frame: np.ndarray) -> str:
    """A frame as a data URI."""
    image, file = Image.fromarray(frame), io.BytesIO()
    image.thumbnail((2 * THUMBNAIL, THUMBNAIL))
    image.save(file, "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def write_page(template: str, path: Path, values: Mapping[str, Any]) -> None:
    """Fill a template. Every value is escaped, so users' text stays text."""
    loader = jinja2.PackageLoader("ravla.inspection")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.globals |= {"WIDTH": WIDTH, "HEIGHT": HEIGHT, "COLOURS": COLOURS, "MOST_CHARTS": MOST_CHARTS}
    write_atomically(path, pages.get_template(template).render(values).encode(errors="backslashreplace"))
