"""The methods that need no training: `replay` and `track`."""

import numpy as np

from ravla.policy.playback import Course
from ravla.robots.aiming import Match, aimed_chunk, settle, shown_chunk
from ravla.robots.statistics import Motion


def replayed(course: Course, key: np.ndarray) -> np.ndarray:
    """The actions of the segment that is nearest to `key`."""
    course.jump(course.task.search(key, 1)[0], ends=True)
    return shown_chunk(*course.places[0], course.state, course.task.motion, course.task.spec)


def tracked(course: Course, motion: Motion) -> np.ndarray:
    """The followed demonstration's actions, steered onto its path."""
    episode, step = course.places[0]
    match = Match(episode, step, offset=np.zeros(len(episode.spec.positions), np.float32))
    settle(match, course.state, motion, episode.spec)
    course.follow([(episode, match.step)], [match])
    return aimed_chunk(match, course.state, motion, episode.spec)
