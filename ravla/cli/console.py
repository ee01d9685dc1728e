"""What commands show. Results go to standard output; progress and notices go to standard error."""

import json
import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

from ravla.progress import shown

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
    try:
        with shown(_bar if sys.stderr.isatty() else _lines):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _bar(items: Iterable[Any], label: str, total: int | None) -> Iterator[Any]:
    bar = Progress.get_default_columns()[1]
    columns = TextColumn("{task.description}", markup=False), bar, TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        yield from progress.track(items, total, description=printable(label))


def _lines(items: Iterable[Any], label: str, total: int | None) -> Iterator[Any]:
    stderr(f"{label}...")
    printed = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - printed > LINE_EVERY_S:
            stderr(f"{label}: {done / total:.0%} of the way" if total else f"{label}: {done} so far")
            printed = time.monotonic()
        yield item
