"""Align: how does this scene differ from the retrieved ones?"""

from dataclasses import replace

from ravla.buffer.stored import StoredEpisode
from ravla.policy.inputs import Inputs
from ravla.robots.aiming import Match, settle

FAST_COMPARISONS = 2  # at a look, under `policy.fast`
Matches = list[Match[StoredEpisode]]


class Aligner:
    """Takes the retrieved places as they are. One is made for each episode, so a subclass may remember."""

    compares = False  # whether it reads the scene, and so sets each match's `same_task` and `slipped`

    def align(self, inputs: Inputs, matches: Matches) -> Matches:
        """Of `matches`, which have no offset yet, those to act by, the surest first.

        To have the next step go on from them, give them to `inputs.playback.follow`.
        """
        return matches


class StateAligner(Aligner):
    """Follows one demonstration, at the step that fits the robot's state."""

    def align(self, inputs: Inputs, matches: Matches) -> Matches:
        return _settled(inputs, matches[:1])


class LearnedAligner(Aligner):
    """Follows the `policy.k` demonstrations whose scenes the comparer finds nearest, shifted by its offsets."""

    compares = True

    def __init__(self) -> None:
        self._latest: dict[StoredEpisode, Match[StoredEpisode]] = {}  # oldest first

    def align(self, inputs: Inputs, matches: Matches) -> Matches:
        self._compare(inputs, {match.demo: match for match in matches})
        found = [replace(self._latest[match.demo], step=match.step, segment=match.segment) for match in matches]
        found.sort(key=lambda match: match.distance)
        inputs.playback.places = [(match.demo, match.step) for match in found]  # a retry takes the next nearest
        return _settled(inputs, sorted(found[: inputs.settings.k], key=lambda match: match.uncertainty))

    def _compare(self, inputs: Inputs, matches: dict[StoredEpisode, Match[StoredEpisode]]) -> None:
        """All demonstrations; or under `policy.fast`, new ones and those that have waited longest."""
        due = [match for demo, match in matches.items() if demo not in self._latest]
        waiting = [matches[demo] for demo in self._latest if demo in matches]
        due += waiting[: max(FAST_COMPARISONS - len(due), 0)] if inputs.settings.fast else waiting
        features = [inputs.task.caches.segment(match.demo, match.segment) for match in due]
        for match in inputs.networks.compare(inputs, due, features):
            self._latest.pop(match.demo, None)
            self._latest[match.demo] = match


def _settled(inputs: Inputs, matches: Matches) -> Matches:
    """Each at the nearby step that fits the state, and followed from there."""
    matches = [settle(match, inputs.state, inputs.stats, inputs.spec) for match in matches]
    inputs.playback.follow(matches)
    return matches
