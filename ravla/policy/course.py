"""How far one episode has come along its demonstrations, and when it must go back."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ravla.buffer.buffer import Task
from ravla.buffer.stored import StoredEpisode
from ravla.expert.guidance import GoalMemory, Match, weights
from ravla.expert.motion import Motion
from ravla.policy.places import Place, back_at_start, find_places, jumped

OVERRUN = 1.0  # windows past a demonstration's end before it counts as followed
SLIP_LOOKS = 4  # looks over which the belief in a slip is averaged
SLIP_NOW, SLIP_AT_END = 0.9, 0.5  # the belief at which to start again at once, and on reaching the end
RETRIES = 2


class Course:
    def __init__(self, task: Task, state: np.ndarray, places: list[Place]) -> None:
        self.task, self.state, self.places = task, state, places
        self.goals: dict[StoredEpisode, GoalMemory] = defaultdict(GoalMemory)
        self.held: np.ndarray | None = None  # once the end is reached, the action that keeps the robot still
        self._slips: list[float] = []
        self._retries = 0

    @classmethod
    def begin(cls, task: Task, key: np.ndarray, state: np.ndarray, motion: Motion, count: int) -> "Course":
        return cls(task, state, find_places(task, key, state, motion, count))

    @property
    def at_end(self) -> bool:
        episode, step = self.places[0]
        return self.held is not None or step >= len(episode) + OVERRUN * episode.spec.window

    def advance(self, task: Task, state: np.ndarray, motion: Motion, executed: int) -> bool:
        """Move on by the steps that were run. False for another task or episode, or with no demonstration left."""
        places = [(episode, step) for episode, step in self.places if episode in task.keys]
        if not places or task.instruction != self.task.instruction or jumped(self.state, state, executed, task, motion):
            return False
        if back_at_start(self.state, state, executed, task, places[0]):
            return False
        self.task, self.state = task, state
        self.places = [(episode, step + executed * (self.held is None)) for episode, step in places]
        return True

    def replay(self, key: np.ndarray) -> None:
        """Go to the nearest segment, wherever it is; only the last one is played out."""
        episode, segment, _ = self.task.search(key, 1)[0]
        followed, step = self.places[0]
        if segment < episode.segments - 1 or step < len(followed):
            self.places, self.held = [(episode, segment * episode.spec.stride)], None

    def follow(self, places: list[Place], matches: Sequence[Match]) -> None:
        """Take the `places` that `matches` settled on; or, if the object has been missed or lost, start again."""
        self.places = places
        self._slips = [*self._slips[1 - SLIP_LOOKS :], float(weights(matches) @ [match.slipped for match in matches])]
        belief = sum(self._slips) / SLIP_LOOKS
        if belief > (SLIP_AT_END if self.at_end else SLIP_NOW) and self._retries < RETRIES and self.held is None:
            self.places, self._slips, self._retries = [(episode, 0) for episode, _ in places], [], self._retries + 1
