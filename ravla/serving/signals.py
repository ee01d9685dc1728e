"""Signals as requests to stop. An exception, an exit or a suspension could come between a robot and its stop."""

import signal
from typing import Any, Self

KEYS = ("SIGINT", "SIGQUIT", "SIGTSTP", "SIGBREAK")  # Ctrl-C, Ctrl-\, Ctrl-Z and Ctrl-Break
ENDINGS = ("SIGTERM", "SIGHUP")


class StopSignals:
    """Inside a `with` block on the main thread, signals are noted and do nothing else."""

    def __init__(self) -> None:
        self.stop = False  # whether any has come
        self.leave = False  # whether one has asked the process to end
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        handlers: dict[str, Any] = dict.fromkeys(KEYS + ENDINGS, self._note)
        handlers["SIGTTIN"] = signal.SIG_IGN  # a background job's read of the terminal fails, and does not suspend it
        for name, handler in handlers.items():
            number = getattr(signal, name, None)  # each system lacks some
            if number and not (name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN):  # as under nohup
                self._previous[number] = signal.signal(number, handler)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: object) -> None:
        self.stop = True
        self.leave |= signal.Signals(number).name in ENDINGS
