"""Other wordings of taught tasks. Each is a file of its own, so writers need no lock."""

import hashlib
import json
import re
from contextlib import suppress

from ravla.buffer.instructions import check_wording, normalised
from ravla.buffer.shelf import Shelf
from ravla.core.errors import InstructionError, StoreError

FOLDER = "aliases"


def read_aliases(shelf: Shelf) -> dict[str, str]:
    """Each alias with the taught wording that it stands for."""
    aliases = {}
    for name in filter(re.compile(r"[0-9a-f]{16}\.json").fullmatch, shelf.names(FOLDER)):
        try:
            with suppress(FileNotFoundError), shelf.open(f"{FOLDER}/{name}") as file:
                entry = json.loads(file.read())
                aliases[check_wording(entry["alias"])] = check_wording(entry["task"])
        except (OSError, ValueError, KeyError, TypeError, RecursionError, InstructionError) as error:
            raise StoreError(f"{shelf}/{FOLDER}/{name} is damaged ({error}). Delete it, and add it again.") from error
    return aliases


def write_alias(shelf: Shelf, task: str, alias: str) -> None:
    shelf.write(_file(alias), json.dumps({"alias": alias, "task": task}).encode())


def delete_alias(shelf: Shelf, alias: str) -> None:
    if not shelf.has(_file(alias)):
        raise InstructionError(f"There is no alias {alias!r:.200} in {shelf}. `ravla inspect` lists them.")
    shelf.delete(_file(alias))


def _file(alias: str) -> str:
    return f"{FOLDER}/{hashlib.sha256(ascii(normalised(alias)).encode()).hexdigest()[:16]}.json"
