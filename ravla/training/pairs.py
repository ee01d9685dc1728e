"""Who may retrieve from whom in training, and at which segment."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ravla.buffer.caches import Caches
from ravla.buffer.stored import StoredEpisode
from ravla.core.errors import DataError
from ravla.core.progress import track
from ravla.robots.statistics import Statistics, chunk_at
from ravla.training.dtw import align, behaviour

PARTNERS = 6  # demonstrations that an episode is aligned with; in use, too, there are only a few
MOVED = 0.1  # in units of the state's spread: an object that has gone this far is being moved


@dataclass(eq=False)
class Item:
    """A training episode, with each partner's lowest and highest aligned segment for each segment of its own."""

    episode: StoredEpisode
    caches: Caches
    partners: dict["Item", np.ndarray] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        spec = self.episode.spec
        places = (len(spec.positions),)
        expected = {"chunk": (spec.window, spec.action_dim), "object": places, "goal": places}
        for name, rows in self.episode.labels.items():
            if name in expected and (rows.shape[1:] != expected[name] or not np.isfinite(rows).all()):
                raise DataError(
                    f"Episode {self.episode.id} has the label {name!r} with rows of shape {rows.shape[1:]}; "
                    f"expected finite rows of shape {expected[name]}."
                )

    @property
    def located(self) -> bool:
        """Whether labels say where the object and the goal are."""
        return {"object", "goal"} <= self.episode.labels.keys()

    def state(self, segment: int) -> np.ndarray:
        return self.episode.states[segment * self.episode.spec.stride]

    def chunk(self, segment: int) -> np.ndarray:
        """What the robot should do from this segment on."""
        episode, spec = self.episode, self.episode.spec
        if "chunk" in episode.labels:
            return episode.labels["chunk"][segment]
        return chunk_at(episode.actions, segment * spec.stride, spec.window)

    def phases(self, stats: Statistics, with_labels: bool) -> np.ndarray:
        """The sequence that DTW aligns: the actions, and with labels also how hand, object and goal stand."""
        episode, spec = self.episode, self.episode.spec
        actions = np.concatenate([self.chunk(segment)[: spec.stride] for segment in range(episode.segments)])
        done = behaviour(actions, stats.action_scale, spec)
        if not with_labels:
            return done
        states, scale = episode.states[:: spec.stride] / stats.state_scale, stats.state_scale[list(spec.positions)]
        obj, goal = episode.labels["object"] / scale, episode.labels["goal"] / scale
        left = np.linalg.norm(goal - obj, axis=1, keepdims=True)
        reach = 3 * (states[:, spec.positions] - obj)
        return np.hstack([done / 2, reach, 4 * left / max(left[0, 0], MOVED), states[:, spec.grippers]])


Segment = tuple[Item, int]


class Sampler:
    """Draws segments evenly from episodes that have partners."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = [item for item in items if item.partners]
        self._ends = np.cumsum([item.episode.segments for item in self.items])
        self.segments = int(self._ends.max(initial=0))

    def segment(self, rng: np.random.Generator) -> Segment:
        item = self.items[np.searchsorted(self._ends, rng.integers(self.segments), "right")]
        return item, int(rng.integers(item.episode.segments))


def pair_up(queries: Sequence[Item], demonstrations: Sequence[Item], stats: Statistics, seed: int) -> None:
    """Give each query a few of the demonstrations of its task and variant, never itself or a copy of itself."""
    rng = np.random.default_rng(seed)
    groups: dict[tuple[str, str], list[Item]] = defaultdict(list)
    for item in demonstrations:
        if item.episode.retrievable:
            groups[item.episode.instruction, item.episode.variant].append(item)
    for item in track(queries, "Aligning episodes", len(queries)):
        group = groups[item.episode.instruction, item.episode.variant]
        drawn = (group[index] for index in rng.choice(len(group), min(len(group), PARTNERS + 1), replace=False))
        others = [other for other in drawn if other.episode.trajectory_hash != item.episode.trajectory_hash]
        for partner in others[:PARTNERS]:
            with_labels = item.located and partner.located
            item.partners[partner] = align(item.phases(stats, with_labels), partner.phases(stats, with_labels))
