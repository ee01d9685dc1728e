"""The methods that need no training: `replay` and `track`."""

import numpy as np

from ravla.expert.guidance import Match, aimed_chunk, settle
from ravla.expert.motion import Motion, chunk_at
from ravla.policy.course import Course


def replayed(course: Course, key: np.ndarray) -> np.ndarray:
    """The actions of the segment that is nearest to `key`."""
    course.replay(key)
    episode, step = course.places[0]
    return chunk_at(episode.actions, step, episode.spec.window)


def tracked(course: Course, motion: Motion) -> np.ndarray:
    """The followed demonstration's actions, steered onto its path."""
    episode, step = course.places[0]
    match = Match(episode, step, offset=np.zeros(len(episode.spec.positions), np.float32))
    settle(match, course.state, motion, episode.spec)
    course.places = [(episode, match.step)]
    return aimed_chunk(match, course.state, motion, episode.spec)
