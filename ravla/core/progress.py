"""Progress of long loops. The library stays silent unless a caller, such as the command line, installs a display."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Status = Callable[[], str]  # a few words on how the work stands, such as the loss
Display = Callable[[Iterable[Any], str, int | None, Status], Iterable[Any]]
_display: ContextVar[Display | None] = ContextVar("display", default=None)


def track[T](items: Iterable[T], label: str, total: int | None = None, status: Status = str) -> Iterable[T]:
    """Yield `items`, showing progress if a display is installed."""
    display = _display.get()
    return items if display is None or total == 0 else display(items, label, total, status)


@contextmanager
def shown(display: Display) -> Iterator[None]:
    """Send every tracked loop in the block through `display(items, label, total, status)`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
