"""Which taught task an instruction names. Nothing is guessed: no measure of meaning tells a task from its opposite."""

import difflib
import re
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

from ravla.core.errors import InstructionError
from ravla.robots.episode import MAX_INSTRUCTION

LISTED = 12
# A power, an index or a fraction is no plain digit: 10² is not 102.
_KEPT = ("<super>", "<sub>", "<fraction>", "<circle>")
_SAME = str.maketrans({"’": "'", "‘": "'", "“": '"', "”": '"', "。": ".", "।": ".", "\u200b": " ", "\ufeff": " "})
_UNSPACED = "[\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff]"  # scripts that put no space between words
_IDLE_SPACE = re.compile(rf"(?<={_UNSPACED}) | (?={_UNSPACED})| (?=[,.;:!?](?!\d))|(?<=[,;:]) (?!\d)")


@lru_cache(maxsize=1 << 16)
def normalised(wording: str) -> str:
    """What all ways of typing one wording share: case, spacing, Unicode form and a final full stop do not matter."""
    letters = (
        c if unicodedata.decomposition(c).startswith(_KEPT) else unicodedata.normalize("NFKD", c) for c in wording
    )
    text = unicodedata.normalize("NFC", "".join(letters).casefold()).translate(_SAME)
    return _IDLE_SPACE.sub("", " ".join(text.split())).removesuffix(".")


def check_wording(wording: str) -> str:
    if not isinstance(wording, str) or len(wording) > MAX_INSTRUCTION or not any(map(str.isalnum, wording)):
        raise InstructionError(
            f"Got the instruction {wording!r:.80}; expected text of up to {MAX_INSTRUCTION} characters."
        )
    return wording


def same_wording(instruction: str, tasks: Sequence[str]) -> list[str]:
    return [task for task in tasks if normalised(task) == normalised(instruction)]


def resolve(instruction: str, tasks: Sequence[str], aliases: Mapping[str, str]) -> list[str]:
    """The wordings among `tasks` of the one that `instruction` is, or is an alias of. Raises if there is none."""
    meant = [instruction, *(aliases[alias] for alias in same_wording(check_wording(instruction), list(aliases)))]
    if found := next(filter(None, (same_wording(wording, tasks) for wording in meant)), None):
        return found
    nearest = max(tasks[:1000], key=lambda task: _likeness(instruction, task))
    command = shlex.join(["ravla", "alias", "BUFFER", nearest, instruction])
    raise InstructionError(
        f"No demonstration shows {instruction!r}. The taught tasks are {listed(tasks)}. The nearest in spelling is "
        f"{nearest!r}; only if that is the same task, run: {command}"
    )


def _likeness(first: str, second: str) -> float:
    ours, theirs = normalised(first)[:200], normalised(second)[:200]
    return difflib.SequenceMatcher(None, ours, theirs, autojunk=False).ratio()


def listed(tasks: Sequence[str]) -> str:
    return ", ".join(map(repr, tasks[:LISTED])) + (f" and {len(tasks) - LISTED} more" if len(tasks) > LISTED else "")
