"""Which task an instruction means, while other writers change the store."""

import threading
import time
from collections.abc import Callable

import numpy as np

from ravla.buffer.instructions import check_wording, resolve
from ravla.buffer.store import Store
from ravla.buffer.stored import StoredEpisode
from ravla.buffer.task import Task

RECHECK_S = 0.2  # how long other writers' changes may go unnoticed


class Tasks:
    def __init__(self, store: Store, new_task: Callable[[list[StoredEpisode]], Task]) -> None:
        self._store, self._new_task, self._lock = store, new_task, threading.RLock()
        self._checked = -np.inf
        self._by_wording: dict[str, list[StoredEpisode]] = {}
        self._aliases: dict[str, str] = {}
        self._tasks: dict[tuple[str, ...], Task] = {}
        self._resolved: dict[str | None, Task] = {}

    def __getitem__(self, instruction: str | None) -> Task:
        """The task that `instruction` means, or for None all. It is the same object until its demonstrations change."""
        with self._lock:
            known = self.wordings()
            if (instruction if instruction is None else check_wording(instruction)) not in self._resolved:
                wordings = tuple(known if instruction is None else resolve(instruction, known, self._aliases))
                if wordings not in self._tasks:
                    self._tasks[wordings] = self._new_task([e for text in wordings for e in self._by_wording[text]])
                if len(self._resolved) > 1000:
                    self._resolved.clear()
                self._resolved[instruction] = self._tasks[wordings]
            return self._resolved[instruction]

    def wordings(self) -> list[str]:
        """The instructions of the episodes that can be retrieved. Raises if there is none."""
        with self._lock:
            self._refresh()
            if not self._by_wording:
                raise self._store.empty_error()
            return list(self._by_wording)

    def forget(self) -> None:
        """Read the list of episodes again at the next use."""
        self._checked = -np.inf

    def _refresh(self) -> None:
        if time.monotonic() - self._checked < RECHECK_S:
            return
        self._checked = time.monotonic()
        try:
            by_wording: dict[str, list[StoredEpisode]] = {}
            for episode in self._store.episodes:
                if episode.retrievable:
                    by_wording.setdefault(episode.instruction, []).append(episode)
            aliases = self._store.aliases()
        except BaseException:
            self.forget()
            raise
        if (by_wording, aliases) != (self._by_wording, self._aliases):
            same = {wording for wording, episodes in by_wording.items() if self._by_wording.get(wording) == episodes}
            self._tasks = {wordings: task for wordings, task in self._tasks.items() if same >= set(wordings)}
            self._by_wording, self._aliases, self._resolved = by_wording, aliases, {}
