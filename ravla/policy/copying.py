"""The methods that need no training: `replay` and `track`."""

import numpy as np

from ravla.policy.playback import Playback
from ravla.robots.aiming import Match, aimed_chunk, demo_chunk, settle
from ravla.robots.statistics import Statistics


def replayed(playback: Playback, key: np.ndarray) -> np.ndarray:
    """The actions of the segment that is nearest to `key`."""
    playback.jump(playback.task.search(key, 1)[0], ends=True)
    return demo_chunk(*playback.places[0], playback.state, playback.task.stats, playback.task.spec)


def tracked(playback: Playback, stats: Statistics) -> np.ndarray:
    """The followed demonstration's actions, steered onto its path."""
    episode, step = playback.places[0]
    match = Match(episode, step, offset=np.zeros(len(episode.spec.positions), np.float32))
    settle(match, playback.state, stats, episode.spec)
    playback.follow([(episode, match.step)], [match])
    return aimed_chunk(match, playback.state, stats, episode.spec)
