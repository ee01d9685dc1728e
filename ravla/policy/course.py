"""How far one episode has come along its demonstrations, and when it must go back."""

from collections.abc import Sequence

import numpy as np

from ravla.buffer.buffer import Task
from ravla.buffer.stored import StoredEpisode
from ravla.expert.guidance import Match, weights
from ravla.expert.motion import Motion
from ravla.policy.places import Place, back_at_start, speed

OVERRUN = 1.0  # windows past a demonstration's end before it counts as followed
JUMP = 3.0  # an arm that moves this many times faster than was demonstrated was put there by someone
NEAR = 0.5  # the way back ends this share of the fastest segment from the start
SLIP_LOOKS = 4  # looks over which the belief in a slip is averaged
SLIP_NOW, SLIP_AT_END = 0.9, 0.5  # the belief at which to start again at once, and on reaching the end
STUCK = 3  # windows without a segment of progress


class Course:
    def __init__(self, task: Task, state: np.ndarray, places: list[Place], retries: int) -> None:
        self.task, self.state, self.places, self.retries = task, state, places, retries
        self.held: np.ndarray | None = None  # once the end is reached, the action that keeps the robot still
        self._slips: list[float] = []
        self._others: list[StoredEpisode] = []  # not followed now, but in the next try
        self.returning = 0  # looks spent on the way back to the start
        self._farthest, self._waited = 0.0, 0  # the best progress, and the steps run since it last grew

    @property
    def at_end(self) -> bool:
        episode, step = self.places[0]
        return self.held is not None or step >= len(episode) + OVERRUN * episode.spec.window

    @property
    def stuck(self) -> bool:
        return self._waited > STUCK * self.places[0][0].spec.window

    def way_back(self, motion: Motion) -> np.ndarray:
        """A chunk towards where the demonstration began. No network has a say: none has learned this move."""
        episode, spec = self.places[0][0], self.places[0][0].spec
        still = np.tile(motion.hold(episode.states[0], episode.actions[0], spec), (spec.window, 1))
        return motion.re_aim(still, np.zeros(len(spec.positions)), episode.states[0] - self.state, spec)

    def advance(self, task: Task, state: np.ndarray, motion: Motion, executed: int) -> bool:
        """Move on by the steps that were run. False for another task or episode, or with no demonstration left."""
        places = [(episode, step) for episode, step in self.places if episode in task.keys]
        if not places or task.instruction != self.task.instruction:
            return False
        move = self.state, state, executed, task
        if speed(*move, motion) > JUMP or back_at_start(*move, places[0]):
            return False
        if self.returning:
            episode = places[0][0]
            arrived = speed(state, episode.states[0], episode.spec.stride, task, task.motion) < NEAR
            self.returning = 0 if arrived or self.returning > episode.segments else self.returning + 1
        steps = executed if self.held is None and not self.returning else 0
        self.task, self.state, self._waited = task, state, self._waited + steps
        self.places = [(episode, step + steps) for episode, step in places]
        self._others = [episode for episode in self._others if episode in task.keys]
        return True

    def replay(self, key: np.ndarray) -> None:
        """Go to the nearest segment, wherever it is; only the last one is played out."""
        episode, segment, _ = self.task.search(key, 1)[0]
        followed, step = self.places[0]
        if segment < episode.segments - 1 or step < len(followed):
            self.places, self.held = [(episode, segment * episode.spec.stride)], None

    def follow(self, places: list[Place], matches: Sequence[Match]) -> None:
        """Take the `places` that `matches` settled on; or start again, if the object is lost or the arm is stuck."""
        followed = [episode for episode, _ in places]
        self._others += [episode for episode, _ in self.places if episode not in followed]
        self.places, spec = places, followed[0].spec
        if not (places[0][1] >= len(followed[0]) and _lets_go(followed[0])):  # a hand that leaves has lost nothing
            self._slips = [*self._slips[1 - SLIP_LOOKS :], float(weights(matches) @ [m.slipped for m in matches])]
        if (progress := float(np.mean([step for _, step in places]))) >= self._farthest + spec.stride:
            self._farthest, self._waited = progress, 0
        slipped = sum(self._slips) / SLIP_LOOKS > (SLIP_AT_END if self.at_end else SLIP_NOW)
        if (slipped or self.stuck) and self.retries and self.held is None:
            self.retries, self.returning = self.retries - 1, 1
            queue = self._others + followed
            followed, self._others = queue[: len(followed)], queue[len(followed) :]
        if self.returning:
            self.places, self._slips, self._farthest, self._waited = [(e, 0) for e in followed], [], 0.0, 0


def _lets_go(episode: StoredEpisode) -> bool:
    """Whether a gripper's command goes one way and, by the end, comes back."""
    commands = episode.actions[:, episode.spec.gripper_actions]
    away = np.abs(commands - commands[-1]).max(0)
    return bool((np.abs(commands[0] - commands[-1]) < away / 2).any())
