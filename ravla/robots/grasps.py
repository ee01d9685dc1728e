"""Whether a gripper has closed on air: further than it did, at this point, in any demonstration."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ravla.robots.spec import RobotSpec
from ravla.robots.statistics import Statistics, Trajectory

# As shares of the gripper's demonstrated travel:
REVERSAL = 0.2  # a way back this long begins another stroke
STEADY = 0.05  # a stroke has ended once the opening stays this near its level
THINNEST = 0.04  # the least gap to the shut gripper that shows an object between the fingers
MARGIN = 0.1  # past the tightest grasp, where the shut gripper's opening is not known
STEADY_S = 0.2  # fingers may squeeze or slip past a level for less than this


@dataclass
class Stroke:
    """A gripper's move one way, and its rest there."""

    steps: range
    direction: float  # 1 or -1
    level: float  # the furthest opening that it kept for STEADY_S
    steady: bool
    brief: bool  # a miss may show only after the demonstration's end. Otherwise nothing says what is right by then


class Grasps:
    def __init__(
        self, demos: Sequence[Trajectory], stats: Statistics, spec: RobotSpec, trained: Statistics | None
    ) -> None:
        """`stats` are those of the `demos`. The `trained` one may know how far a gripper shuts."""
        self._spec, self._stats, self._trained, self._demos = spec, stats, trained, demos
        self.steady_steps = max(1, round(STEADY_S * spec.fps))
        self._limits: dict[int, list[tuple[int, Stroke, float]]] = {}

    def missed(self, episode: Trajectory, step: int, state: np.ndarray, seen: np.ndarray) -> bool:
        """For `state` at this step of a demonstration. `seen` (2, S) is the range of the states on the way there."""
        if id(episode) not in self._limits:
            self._limits[id(episode)] = [found for i in self._spec.grippers for found in self._find(episode, i)]
        return any(
            (min(step, len(episode.states) - 1) if stroke.brief else step) in stroke.steps
            and stroke.direction * (state[i] - limit) > 0
            and (stroke.direction * (seen[:, i] - stroke.level) < 0).any()
            for i, stroke, limit in self._limits[id(episode)]
        )

    def _find(self, episode: Trajectory, i: int) -> Iterator[tuple[int, Stroke, float]]:
        """Each stroke of the gripper `i` that comes to rest, with the opening past which it holds nothing."""
        low, high = self._stats.state_range[:, i]
        if (travel := high - low) <= 0.1 * max(-low, high):
            return
        own, others = self._strokes(episode, i, travel), [self._strokes(other, i, travel) for other in self._demos[:8]]
        commands = [a for a in self._spec.gripper_actions if self._stats.gain[a, i] == 1]
        levels, holds = np.array([stroke.level for strokes in (own, *others) for stroke in strokes]), False
        for number, stroke in enumerate(own):
            sign, level = stroke.direction, stroke.direction * stroke.level  # from here on, further is more
            alike = [other[number] for other in others if len(other) == len(own) and other[number].direction == sign]
            tightest = max([level, *(sign * other.level for other in alike)])
            shut = (sign * (self._trained.state_range[:, i] if self._trained else levels)).max()
            if commands:  # on air, the opening goes where it is told
                tightest, shut = level, (sign * episode.actions[stroke.steps, commands[0]]).max()
            elif not self._trained and shut < 0 and -tightest < 2 * MARGIN * travel:  # a thin object: 0 is shut
                shut = 0.0
            releases, holds = holds, stroke.steady and not holds and shut - tightest > THINNEST * travel
            if holds:
                yield i, stroke, sign * (tightest + shut) / 2
            elif stroke.steady and not (releases or commands):
                yield i, stroke, sign * (tightest + MARGIN * travel)

    def _strokes(self, episode: Trajectory, i: int, travel: float) -> list[Stroke]:
        opening, turns, direction, furthest = episode.states[:, i], [0], 0.0, 0
        for step, value in enumerate(opening):
            if direction * (value - opening[furthest]) > 0:
                furthest = step
            elif abs(value - opening[furthest]) > REVERSAL * travel:
                turns += [step] if direction else []
                direction, furthest = np.sign(value - opening[furthest]), step
        strokes = []
        for start, stop in zip(turns[::-1], [len(opening), *turns[::-1]], strict=False) if direction else ():
            windows = sliding_window_view(direction * opening[start:stop], min(self.steady_steps, stop - start))
            level = direction * windows.min(1).max()
            resting = int(np.count_nonzero(np.abs(opening[start:stop] - level) < STEADY * travel))
            arrived = start + int(np.argmax(direction * (opening[start:stop] - level) > -STEADY * travel))
            brief = stop - arrived < 3 * self.steady_steps
            strokes.append(Stroke(range(start, stop), direction, level, resting >= self.steady_steps, brief))
            direction = -direction
        return strokes[::-1]
