"""Writing a file whole or not at all, and reading what users name: presets, YAML files and functions."""

import difflib
import json
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from ravla.core.errors import ConfigError, StoreError

PARTIAL = ".partial"
RUN_FILE = "run.json"
MAX_SETTINGS_BYTES = 1 << 20
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the presets inside the package; a checkout keeps them beside it.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def write_atomically(
    path: Path, content: bytes | Iterable[bytes], *, durable: bool = True, replace: bool = True
) -> None:
    """Put `content` at `path`.

    With `durable`, the bytes reach the disk before the name does. Without `replace`, the first of several writers wins.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            if not replace:
                with suppress(OSError):  # it exists by now, or this file system has no hard links
                    path.hardlink_to(partial)
            if replace or not path.exists():
                partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}. Fix that and run the command again.") from error


def claim(folder: Path, run: Mapping[str, Any]) -> None:
    """Mark `folder` as that of the resumable job which `run` describes, or raise if it holds anything else."""
    content, path = json.dumps(run, indent=1).encode(), folder / RUN_FILE
    if not (folder.is_file() or any(not entry.name.startswith(".") for entry in folder.glob("*"))):
        write_atomically(path, content)
    elif not (path.is_file() and path.read_bytes() == content):
        found = "a run with other settings or data" if path.is_file() else "something other than this run"
        raise ConfigError(f"{folder} holds {found}. Give a new folder with -o, or delete that one.")


def once(file: Path, work: Callable[[], Any]) -> Any:
    """What `work` returns, as JSON gives it back. It is kept in `file`, so a run that resumes does not work again."""
    if not file.is_file():
        write_atomically(file, json.dumps(work()).encode())
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise ConfigError(f"{file} is not a saved result ({error}). Delete it.") from error


def suggest(word: str, valid: list[str]) -> str:
    """The end of a message about an unknown name."""
    close = difflib.get_close_matches(word, valid, n=1)
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Expected one of: {', '.join(valid)}."


def preset_names(kind: str) -> list[str]:
    return sorted(path.stem for path in (PRESETS / kind).glob("*.yaml"))


def read_settings(kind: str, name_or_file: str | Path) -> dict[str, Any]:
    """The mapping in a preset of `kind`, or in the user's YAML file."""
    import yaml

    names = preset_names(kind)
    path = PRESETS / kind / f"{name_or_file}.yaml" if name_or_file in names else Path(name_or_file)
    if not path.is_file():
        raise ConfigError(f"{str(name_or_file)!r} is neither a file nor a preset. {suggest(str(name_or_file), names)}")
    if path.stat().st_size > MAX_SETTINGS_BYTES:
        raise ConfigError(f"{path} is larger than 1 MB; expected a short YAML file of settings.")
    try:
        settings = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(settings, dict | None):
        raise ConfigError(f"{path} holds a {type(settings).__name__}; expected 'key: value' lines.")
    return settings or {}


def load_function(name: str) -> Callable[..., Any]:
    """The function `module:function`, from the working folder or an installed package.

    This runs the module, so `name` must come from the user's own command or config, never from a stored file.
    """
    module, _, function = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(import_module(module), function)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ConfigError(f"Cannot load {name!r}: {error}. Expected module:function, importable from here.") from error
