"""What commands show. Results go to standard output; progress and notices go to standard error."""

import json
import logging
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

from ravla.core.progress import Status, shown

LINE_EVERY_S = 15  # between lines of progress, where there is no terminal to draw a bar on
_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(value: object) -> str:
    """Users' text with anything that a terminal would obey, or cannot encode, written as an escape."""
    text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(value))
    return text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)


def stdout(text: object) -> None:
    print(printable(text), flush=True)


def stderr(text: object) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_trained(folder: object, check: str) -> None:
    """The last line of training, from the first of its processes only."""
    from lightning.pytorch.utilities import rank_zero_only

    rank_zero_only(stdout)(f"Trained {folder}. Check it with `{check}`.")


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result))


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for column in columns:
        table.add_column(printable(column), overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    stdout(title)
    Console(markup=False, emoji=False, highlight=False).print(table)


def print_successes(title: str, tallies: Mapping[str, Mapping[str, Any]]) -> None:
    rows = [
        (method, f"{t['successes']} of {t['trials']}", f"{t['rate']:.0%}", "{:.0%} to {:.0%}".format(*t["interval"]))
        for method, t in tallies.items()
    ]
    print_table(title, ["method", "successes", "rate", "95% interval"], rows)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stderr(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


@contextmanager
def reporting() -> Iterator[None]:
    """Show the library's notices and progress."""
    logger, handler = logging.getLogger("ravla"), _Notices()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    first = os.environ.get("LOCAL_RANK", "0") == "0"  # a machine's processes share one terminal
    try:
        with shown(_bar if sys.stderr.isatty() else _lines) if first else nullcontext():
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _bar(items: Iterable[Any], label: str, total: int | None, status: Status) -> Iterator[Any]:
    name, state = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[status]}"))
    columns = name, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), state
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(printable(label), total=total, status="")
        for item in items:
            yield item
            progress.update(task, advance=1, status=status())


def _lines(items: Iterable[Any], label: str, total: int | None, status: Status) -> Iterator[Any]:
    stderr(f"{label}...")
    printed = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - printed > LINE_EVERY_S:
            way = f"{done / total:.0%} of the way" if total else f"{done} so far"
            stderr(f"{label}: {way}, {status()}".removesuffix(", "))
            printed = time.monotonic()
        yield item
