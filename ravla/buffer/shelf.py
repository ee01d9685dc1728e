"""Named byte strings, in a folder or in memory. Each appears and disappears whole."""

import io
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ravla.core.errors import StoreError
from ravla.core.files import PARTIAL, write_atomically

ABANDONED_AFTER_S = 600


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def open(self, name: str) -> BinaryIO:
        return (self.path / name).open("rb")

    def has(self, name: str) -> bool:
        return os.path.isfile(self.path / name)  # noqa: PTH113  it never raises

    def write(self, name: str, content: bytes | Iterable[bytes], *, durable: bool = True, replace: bool = True) -> None:
        write_atomically(self.path / name, content, durable=durable, replace=replace)

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.path / folder) if not name.startswith("."))  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise StoreError(f"Cannot list {self.path / folder}: {error.strerror}.") from error

    def delete(self, name: str) -> None:
        try:
            (self.path / name).unlink()
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise StoreError(f"Cannot delete {self.path / name}: {error.strerror}.") from error

    def sweep(self) -> None:
        """Delete what killed writers left behind. A recent file may belong to a live writer, and stays."""
        for path in self.path.rglob(f".*{PARTIAL}"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > ABANDONED_AFTER_S:
                    path.unlink()

    def size(self, folder: str = "") -> int:
        total = 0
        for path in (self.path / folder).rglob("*"):
            with suppress(FileNotFoundError):  # removed meanwhile
                total += path.stat().st_size if path.is_file() else 0
        return total


class InMemory:
    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}

    def __str__(self) -> str:
        return "memory"

    def open(self, name: str) -> BinaryIO:
        if name not in self._files:
            raise FileNotFoundError(name)
        return io.BytesIO(self._files[name])

    def has(self, name: str) -> bool:
        return name in self._files

    def write(self, name: str, content: bytes | Iterable[bytes], *, durable: bool = True, replace: bool = True) -> None:
        if replace or name not in self._files:
            self._files[name] = content if isinstance(content, bytes) else b"".join(content)

    def names(self, folder: str) -> list[str]:
        inside = (name.removeprefix(f"{folder}/") for name in list(self._files) if name.startswith(f"{folder}/"))
        return sorted({name.split("/")[0] for name in inside})

    def delete(self, name: str) -> None:
        self._files.pop(name, None)

    def sweep(self) -> None:
        """Nothing is ever half-written in memory."""

    def size(self, folder: str = "") -> int:
        return sum(len(content) for name, content in self._files.items() if name.startswith(folder))


Shelf = Folder | InMemory


def show_bytes(count: int) -> str:
    unit, size = next(((unit, size) for unit, size in (("GB", 1e9), ("MB", 1e6)) if count >= size), ("kB", 1e3))
    return f"{count / size:.1f} {unit}"
