"""Which taught task an instruction means."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ravla.episode import MAX_INSTRUCTION
from ravla.errors import InstructionError

SIMILAR = 0.7  # the least cosine between sentence embeddings at which a rewording is accepted
AHEAD = 0.03  # and its least lead over the next task
LISTED = 12
# Sentence embeddings put opposites close together. The words of one group exclude each other; "/" joins synonyms.
CONTRASTS = [
    "open close/shut",
    "push/press pull",
    "left right",
    "up/raise/lift down/lower",
    "on/onto off",
    "in/into/inside/insert out/outside/remove/extract",
    "top/upper middle bottom",
    "clockwise anticlockwise/counterclockwise",
    "forward/forwards/front back/backward/backwards",
    "red green blue yellow black white orange purple pink brown grey/gray",
    "large/big small",
    "1/first 2/second 3/third 4/fourth",
]
# And they keep apart some words that are the same to a robot.
SYNONYMS = {"cube": "block", "brick": "block", "place": "put", "set": "put", "shut": "close", "raise": "lift"}
NEGATIONS = {"not", "don't", "dont", "never", "undo", "release", "disengage"}
ARTICLES = {"the", "a", "an", "that", "this"}


def words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.casefold().replace("’", "'").replace("_", " "))


def same_wording(instruction: str, tasks: Sequence[str]) -> list[str]:
    """The tasks that differ from `instruction` only in case, spacing and punctuation."""
    return [task for task in tasks if words(task) == words(instruction)]


def named_exactly(instruction: str, tasks: Sequence[str]) -> list[str]:
    """`same_wording`, or an error: for deleting, where a guess at the meaning could lose data."""
    if same := same_wording(instruction, tasks):
        return same
    raise InstructionError(f"No task is worded {instruction!r:.200}. The taught tasks are {_listed(tasks)}.")


def resolve(instruction: str, tasks: Sequence[str]) -> list[str]:
    """The wordings among `tasks` of the one task that `instruction` means. Raises if there is none, or several."""
    if not isinstance(instruction, str) or not 0 < len(instruction.strip()) <= MAX_INSTRUCTION:
        raise _unknown(f"Got the instruction {instruction!r:.80}; expected text", tasks)
    if same := same_wording(instruction, tasks):
        return same
    asked = _meaning(instruction)
    distinct = {tuple(words(task)): task for task in tasks if not contradicts(instruction, task)}
    ranked = sorted(((float(asked @ _meaning(task)), task) for task in distinct.values()), reverse=True)
    if not ranked or ranked[0][0] < SIMILAR or other_thing(instruction, ranked[0][1]):
        raise _unknown(f"No demonstration shows {instruction!r}", tasks)
    if len(ranked) > 1 and ranked[0][0] - ranked[1][0] < AHEAD:
        raise _unknown(f"{instruction!r} could mean {ranked[0][1]!r} or {ranked[1][1]!r}", tasks)
    return same_wording(ranked[0][1], tasks)


def _meaning(text: str) -> np.ndarray:
    from ravla.backbones.text import embed_text  # loads torch

    return embed_text(" ".join(_plain_words(text))).numpy()


def _plain_words(text: str) -> list[str]:
    return [SYNONYMS.get(word, word) for word in words(text)]


def other_thing(first: str, second: str) -> bool:
    """Whether each instruction names a thing that the other does not, as "the window" and "the door" do."""
    ours, theirs = _plain_words(first), _plain_words(second)
    return all(
        any(article in ARTICLES and thing not in b for article, thing in pairwise(a))
        for a, b in ((ours, theirs), (theirs, ours))
    )


def contradicts(first: str, second: str) -> bool:
    """Whether two instructions ask for opposite things, as "lock" and "unlock" or "left" and "right" do."""
    ours, theirs = words(first), words(second)
    if bool(NEGATIONS & set(ours)) != bool(NEGATIONS & set(theirs)):
        return True
    for a, b in ((set(ours), set(theirs)), (set(theirs), set(ours))):
        if any(prefix + word in b - a for word in a - b for prefix in ("un", "dis", "de")):
            return True
    numbers = " ".join(word for word in ours + theirs if word.isdecimal())
    for group in [*CONTRASTS, numbers]:
        sense = {word: synonyms for synonyms in group.split() for word in synonyms.split("/")}
        said, shown = ([sense[word] for word in text if word in sense] for text in (ours, theirs))
        swapped = set(said) == set(shown) and list(dict.fromkeys(said)) != list(dict.fromkeys(shown))
        if swapped or (set(said) - set(shown) and set(shown) - set(said)):
            return True
    return False


def _listed(tasks: Sequence[str]) -> str:
    return ", ".join(map(repr, tasks[:LISTED])) + (f" and {len(tasks) - LISTED} more" if len(tasks) > LISTED else "")


def _unknown(found: str, tasks: Sequence[str]) -> InstructionError:
    return InstructionError(f"{found}. The taught tasks are {_listed(tasks)}. Use one of these, or teach the new task.")
