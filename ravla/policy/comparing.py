"""The live scene against the demonstrations that an episode follows."""

import numpy as np
import torch
from torch import Tensor

from ravla.backbones import Features, join
from ravla.buffer.caches import Caches
from ravla.buffer.stored import StoredEpisode
from ravla.config import PolicyConfig
from ravla.core.threads import one_thread
from ravla.models.comparer import Comparison, compare
from ravla.policy.playback import Playback
from ravla.robots.aiming import Match, segment_at

FAST_COMPARISONS = 2  # at a look, under `policy.fast`


class Comparisons:
    """Those of one course."""

    def __init__(self, playback: Playback, caches: Caches, settings: PolicyConfig) -> None:
        self.playback, self.caches, self.settings = playback, caches, settings
        self._latest: dict[StoredEpisode, Comparison] = {}  # oldest first

    @one_thread()
    def follow(self, now: Features, state: np.ndarray) -> tuple[list[Match], Features]:
        """Move the course to where its places fit the scene. Returns their matches and frames, the surest first."""
        model, playback, places = self.caches.encoder.networks.model, self.playback, self.playback.places
        frames = [self.caches.segment(episode, segment_at(episode, step, model.spec)) for episode, step in places]
        states = np.tile(state, (len(places), 1))
        found = compare(self._in_turn, now, frames, states, places, model.stats, model.spec)  # type: ignore[arg-type]
        nearest = sorted(range(len(places)), key=lambda row: found[row].distance)
        playback.places = [places[row] for row in nearest]
        order = sorted(nearest[: self.settings.k], key=lambda row: found[row].uncertainty)
        matches = [found[row] for row in order]
        playback.follow([(places[row][0], found[row].step) for row in order], matches)
        return matches, join([frames[row] for row in order])

    def _in_turn(self, now: Features, then: list[Features], numbers: Tensor) -> Comparison:
        """Compare all demonstrations; or under `policy.fast`, new ones and those that have waited longest."""
        shown = [episode for episode, _ in self.playback.places]
        rows = [row for row, episode in enumerate(shown) if episode not in self._latest]
        waiting = [shown.index(episode) for episode in self._latest if episode in shown]
        rows += waiting[: max(FAST_COMPARISONS - len(rows), 0)] if self.settings.fast else waiting
        found = self.caches.encoder.networks.compare(now, [(then[row], numbers[row : row + 1]) for row in rows])
        for row, comparison in zip(rows, found, strict=True):
            self._latest.pop(shown[row], None)
            self._latest[shown[row]] = comparison
        return Comparison(*map(torch.cat, zip(*(self._latest[episode] for episode in shown), strict=True)))
