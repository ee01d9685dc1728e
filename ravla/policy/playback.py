"""How far one episode has come along its demonstrations, and when it must go back or stop."""

from collections.abc import Sequence

import numpy as np

from ravla.buffer.search import Hit
from ravla.buffer.stored import StoredEpisode
from ravla.buffer.task import Task
from ravla.policy.places import Place, back_at_start, speed
from ravla.robots.aiming import Match, gaps, weights
from ravla.robots.stalls import Stall
from ravla.robots.statistics import Statistics

OVERRUN = 1.0  # windows past a demonstration's end before it counts as followed
JUMP = 3.0  # an arm that moves this many times faster than was demonstrated was put there by someone
NEAR = 0.5  # the way back ends this share of the fastest segment from the start
SLIP_LOOKS = 4  # looks over which the belief in a slip is averaged
SLIP_NOW, SLIP_AT_END = 0.9, 0.5  # the belief at which to start again at once, and on reaching the end
STUCK = 3  # windows without a segment of progress
SHORT = 0.4  # of the state's spread: an arm that stops this far from its path has not arrived
MISSED = "Nothing was grasped: the gripper closed further than in the demonstrations."
LOST = "The object was missed or dropped: it did not move with the hand as in the demonstrations."
BLOCKED = "The arm is blocked: it does not move as it is told to."


class Playback:
    def __init__(self, task: Task, state: np.ndarray, places: list[Place], retries: int) -> None:
        self.task, self.state, self.places = task, state, places
        self.retries = retries * task.stalls.reversible
        self.held: np.ndarray | None = None  # at the end or after a failure, the action that keeps the robot still
        self.failure: str | None = None
        self.returning = 0  # looks spent on the way back to the start
        self.sent = np.empty((0, task.spec.action_dim), np.float32)  # the latest chunk
        self._last_action = places[0][0].actions[min(places[0][1], len(places[0][0]) - 1)]
        self._others: list[StoredEpisode] = []  # not followed now, but in the next try
        self._begin()

    def _begin(self) -> None:
        self._slips: list[float] = []
        self._farthest, self._waited = 0.0, 0  # the best progress, and the steps run since it last grew
        self._arrived = False
        self._empty = 0  # steps for which a gripper has been closed too far
        self._stall, self._seen = Stall(self.state), np.stack([self.state, self.state])
        self._offset = np.zeros(len(self.task.spec.positions), np.float32)

    @property
    def done(self) -> bool:
        return self.held is not None and self.failure is None

    def way_back(self, stats: Statistics) -> np.ndarray:
        """A chunk towards where the demonstration began. No network has a say: none has learned this move."""
        episode, spec = self.places[0][0], self.task.spec
        still = np.tile(self.task.limits.hold(episode.states[0], episode.actions[0]), (spec.window, 1))
        error = spec.state_space.difference(episode.states[0], self.state)
        return stats.re_aim(still, np.zeros(len(spec.positions)), error, spec)

    def advance(self, task: Task, state: np.ndarray, stats: Statistics, executed: int) -> bool:
        """Move on by the steps that were run. False for another task or episode, or with no demonstration left."""
        places = [(episode, step) for episode, step in self.places if episode in task.keys]
        if not places or task.instruction != self.task.instruction:
            return False
        move = self.state, state, executed, task
        if speed(*move, stats) > JUMP or back_at_start(*move, places[0]):
            return False
        if self.returning:
            episode = places[0][0]
            arrived = speed(state, episode.states[0], episode.spec.stride, task, task.stats) < NEAR
            self.returning = 0 if arrived or self.returning > episode.segments else self.returning + 1
        if len(run := self.sent[:executed]):
            self._stall, self._last_action = task.stalls.follow(self._stall, run, state), run[-1]
        steps = executed if self.held is None and not self.returning else 0
        self.task, self.state, self._waited = task, state, self._waited + steps
        self._seen = np.stack([np.minimum(self._seen[0], state), np.maximum(self._seen[1], state)])
        self.places = [(episode, step + steps) for episode, step in places]
        self._others = [episode for episode in self._others if episode in task.keys]
        self._empty = (self._empty + steps) * task.grasps.missed(*self.places[0], state, self._seen)
        return True

    def jump(self, hit: Hit, *, ends: bool) -> None:
        """Go to a retrieved segment, wherever it is. If the method `ends`, the last one is played out."""
        (episode, segment, _), (followed, step) = hit, self.places[0]
        self._waited = 0
        if not (self.returning or self.failure or (ends and segment == episode.segments - 1 and step >= len(followed))):
            self.places, self.held = [(episode, segment * episode.spec.stride)], None

    def follow(self, matches: Sequence[Match]) -> None:
        """Go on from `matches` alone, the surest first."""
        places = [(match.demo, match.step) for match in matches]
        followed = [episode for episode, _ in places]
        self._others += [episode for episode, _ in self.places if episode not in followed]
        self.places, self._offset = places, matches[0].offset
        if places[0][1] < len(followed[0]):  # nothing shows what should become of the object after the end
            self._slips = [*self._slips[1 - SLIP_LOOKS :], float(weights(matches) @ [m.slipped for m in matches])]

    def judge(self, stats: Statistics, *, compares: bool) -> None:
        """Go on, start again, fail or finish. A blocked arm tries again only if its method `compares` the scenes."""
        if (progress := float(np.mean([step for _, step in self.places]))) >= self._farthest + self.task.spec.stride:
            self._farthest, self._waited = progress, 0
        if self.held is not None:
            return
        (episode, step), spec = self.places[0], self.task.spec
        stalled = self._stall.steps > self.task.stalls.limit
        if self.returning:
            self.places = [(demo, 0) for demo, _ in self.places]
            if stalled:
                self._hold(BLOCKED)
            return
        at_end, slip = step >= len(episode) + OVERRUN * spec.window, sum(self._slips) / SLIP_LOOKS
        gap = gaps(Match(episode, step, 0, self._offset), np.array([min(step, len(episode) - 1)]), self.state, spec)[0]
        far = np.linalg.norm((gap / stats.state_scale)[list(spec.positions)]) > SHORT
        self._arrived |= not far and step >= len(episode) - spec.stride
        empty = self._empty >= self.task.grasps.steady_steps
        missed, lost = empty and not far, slip > (SLIP_AT_END if at_end else SLIP_NOW)
        stuck = stalled or self._waited > STUCK * spec.window or (empty and far)
        # A demonstration may end against a stop, so an arm that has once been at its end is not blocked.
        blocked = not self._arrived and (stuck or (at_end and self._stall.steps >= 2 * spec.stride))
        if self.retries and (missed or lost or (stuck and blocked and compares)):
            self._retry()
        elif missed or (lost and (at_end or stuck)):
            self._hold(MISSED if missed else LOST)
        elif at_end or stuck:
            self._hold(BLOCKED if blocked else None)

    def _retry(self) -> None:
        queue = self._others + [episode for episode, _ in self.places]
        self.places, self._others = [(e, 0) for e in queue[: len(self.places)]], queue[len(self.places) :]
        self.retries, self.returning = self.retries - 1, 1
        self._begin()

    def _hold(self, failure: str | None) -> None:
        """At the end the grippers get their last demonstrated command, and after a failure they keep theirs."""
        last = self._last_action
        if failure is None:
            last = np.where(self.task.spec.grips, self.places[0][0].actions[-1], last)
        self.held, self.failure, self.returning = self.task.limits.hold(self.state, last), failure, 0
