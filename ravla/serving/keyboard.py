"""The operator's keyboard, read without holding up the control loop."""

import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress

EMPTY_READS = 1000  # in a row from a terminal, which then has ended: Windows calls its NUL device a terminal
POLL_S = 0.05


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

    def wait_for(self, word: str, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Whether `word` is entered before the input ends or `give_up()`. A key hit in a hurry does not count."""
        while not give_up():
            with suppress(queue.Empty):
                if not (line := self._lines.get(timeout=POLL_S)):
                    break
                if word.encode() in line.lower().split():
                    return True
        return False

    def _read(self, descriptor: int) -> None:
        """A terminal also reads empty for Ctrl-D, and on Windows for Ctrl-C. Neither ends its input."""
        empty = 0
        with suppress(OSError):
            while empty < (EMPTY_READS if os.isatty(descriptor) else 1):
                line = os.read(descriptor, 1024)  # sys.stdin's lock would block the interpreter's exit
                empty = 0 if line else empty + 1
                if line:
                    self._pressed.set()
                    self._lines.put(line)
        self._lines.put(b"")
