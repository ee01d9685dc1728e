"""An episode's task, from the places where its data set states it."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ravla.data.options import TASK_ORIGINS, has_words

Claims = Mapping[str, Sequence[str]]  # one of TASK_ORIGINS -> the tasks that it gives
_SAYS = {"rows": "its rows say", "filename": "its file's name says", "metadata": "the metadata says"}


@dataclass(frozen=True)
class Label:
    task: str = ""  # empty if there is none, or if the places disagree
    conflict: str = ""  # what disagrees, and how to settle it


def settle(claims: Claims, trusted: str | None) -> Label:
    """The one task that all places allow, or the first that the `trusted` place gives."""
    said = {origin: tasks for origin in TASK_ORIGINS if (tasks := _distinct(claims.get(origin, ())))}
    if not said:
        return Label()
    if trusted in said:
        return Label(next(iter(said[trusted].values())))
    nearest, *others = said.values()
    if len(nearest) == 1 and all(nearest.keys() <= other.keys() for other in others):
        return Label(*nearest.values())
    found = ", but ".join(
        f"{_SAYS[origin]} {' and '.join(f'{task!r:.200}' for task in list(tasks.values())[:3])}"
        for origin, tasks in said.items()
    )
    choices = " or ".join(f"data.task_from={origin}" for origin in said)
    first = ", which takes the first task there" * any(len(tasks) > 1 for tasks in said.values())
    return Label(
        conflict=f"{found}; expected one task. Say what is right with {choices}{first}; "
        "or give the task with --episodes and --instruction."
    )


def wording(task: str) -> str:
    """What is left of a task without its case, spacing, Unicode form and final full stop."""
    return unicodedata.normalize("NFKC", plain(task)).casefold().rstrip(".。 ")


def plain(text: str) -> str:
    """`text` without padding and control characters, which fixed-width exports leave."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())


def _distinct(tasks: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for task in filter(has_words, tasks):
        found.setdefault(wording(task), plain(task))
    return found
