"""The operator's keyboard, read without holding up the control loop."""

import os
import queue
import threading
from contextlib import suppress


class Keyboard:
    """The lines typed on the file `descriptor` from now on."""

    def __init__(self, descriptor: int = 0) -> None:
        self.is_terminal = os.isatty(descriptor)
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._pressed = threading.Event()
        threading.Thread(target=self._read, args=[descriptor], daemon=True).start()

    def pressed(self) -> bool:
        """Whether Enter has been pressed."""
        return self._pressed.is_set()

    def wait_for(self, word: str) -> None:
        """Block until `word` is entered, or the input ends. A key that was hit in a hurry does not count."""
        while (line := self._lines.get()) and word.encode() not in line.lower().split():
            pass

    def _read(self, descriptor: int) -> None:
        with suppress(OSError):
            while line := os.read(descriptor, 1024):  # sys.stdin's lock would block the interpreter's exit
                self._pressed.set()
                self._lines.put(line)
        self._lines.put(b"")
