"""Retrieve: which moment of which demonstration is this? Each gives places, best first.

The playback judges the arm by the places that it follows. A retrieval that searches anew moves it with `jump`.
"""

from collections.abc import Callable

from ravla.buffer.stored import StoredEpisode
from ravla.policy.inputs import Inputs

Places = list[tuple[StoredEpisode, int]]  # demonstrations, and a step in each
Retrieval = Callable[[Inputs], Places]


def places_of(hits: list[tuple[StoredEpisode, int, float]]) -> Places:
    """A search finds segments, which begin every `stride` steps."""
    return [(episode, segment * episode.spec.stride) for episode, segment, _ in hits]


def followed(inputs: Inputs) -> Places:
    """Those that were retrieved as the episode began, moved on by the steps that have been run since."""
    return inputs.playback.places


def nearest(inputs: Inputs) -> Places:
    """The segment with the nearest key. A demonstration's last one is played out."""
    inputs.playback.jump(inputs.task.search(inputs.key, 1)[0], ends=True)
    return inputs.playback.places[:1]


def top_k(inputs: Inputs) -> Places:
    """The `policy.k` segments with the nearest keys."""
    hits = inputs.task.search(inputs.key, inputs.settings.k)
    inputs.playback.jump(hits[0], ends=False)
    return places_of(hits)


def nothing(inputs: Inputs) -> Places:
    """The nearest segment only tells the playback what to expect of the arm."""
    inputs.playback.jump(inputs.task.search(inputs.key, 1)[0], ends=False)
    return []
