"""`ravla.Buffer`: a store, joined with the encoder that makes its keys."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ravla.buffer.caches import Caches
from ravla.buffer.observation import live_frames, live_state
from ravla.buffer.store import Store
from ravla.buffer.stored import Packed, StoredEpisode
from ravla.buffer.task import Source, Task
from ravla.buffer.tasks import Tasks
from ravla.core.errors import ConfigError, DataError, RobotError
from ravla.core.progress import track
from ravla.data import Dataset
from ravla.models.checkpoint import Checkpoint
from ravla.models.networks import Networks
from ravla.robots.episode import Episode
from ravla.robots.inference import Conventions, moves, require_fit
from ravla.robots.spec import RobotSpec
from ravla.robots.statistics import Trajectory, far_outside
from ravla.robots.units import likely_cause, unit_ratio

MOST_READ = 1000  # episodes of a data set, evenly spread, that a new robot is inferred from
FIRST = 8  # episodes of an iterator that are read before any is stored, to infer a new robot from


class Buffer:
    """Demonstrations of one robot, on disk or in memory. Safe to share between threads and processes."""

    def __init__(self, store: Store, checkpoint: Checkpoint) -> None:
        self.store, self._checkpoint = store, checkpoint
        self.tasks = Tasks(store, self._new_task)

    @classmethod
    def open(
        cls,
        path: str | Path | None,
        checkpoint: str | Path | None = None,
        *,
        device: str | torch.device | None = None,
        backbone: str | None = None,
    ) -> "Buffer":
        """The buffer at `path`, which its first `add` creates if need be; None keeps it in memory.

        `checkpoint` makes the keys; by default the bundled one. `backbone` confirms a checkpoint's `module:function`.
        """
        return cls(Store(path), Checkpoint.open(checkpoint, device, backbone))

    @property
    def spec(self) -> RobotSpec:
        return self.store.spec

    @property
    def episodes(self) -> list[StoredEpisode]:
        """What the buffer holds now, oldest first."""
        return self.store.episodes

    @cached_property
    def caches(self) -> Caches:
        return Caches(self.store, self._networks(self.spec).encoder)

    def add(self, episodes: Iterable[Episode], robot: Mapping[str, Any] | None = None) -> list[str]:
        """Store and index `episodes`, and return their ids. One that is already there is not added again.

        A list is checked whole before anything is stored. `robot` corrects fields of a new buffer's inferred spec.
        """
        episodes = [episodes] if isinstance(episodes, Episode) else episodes
        if isinstance(episodes, str | Path):
            raise DataError(f"Got the path {episodes}; expected episodes. Use policy.teach(path) or `ravla index`.")
        rest = iter(episodes)
        first = list(rest if isinstance(episodes, Sequence) else islice(rest, 1 if self.store.exists else FIRST))
        if not first:
            return []
        whole = isinstance(episodes, Dataset) and not self.store.exists
        conventions = self.plan(without_frames(episodes) if whole else first, robot)  # type: ignore[arg-type]
        for episode in first:
            self.check(episode, conventions)
        coming = track(chain(first, rest), "Indexing", len(episodes) if isinstance(episodes, Dataset) else 0)
        return [self.put(Packed(episode, self.check(episode, conventions))) for episode in coming]

    def put(self, packed: Packed) -> str:
        """Store a checked episode. Its caches come first, so that a running policy does not stop to build them."""
        self.store.put(packed, lambda episode: self.caches.build(episode))
        self.tasks.forget()
        return packed.id

    def plan(self, episodes: Sequence[Episode], robot: Mapping[str, Any] | None = None) -> Conventions:
        """The spec and the units that new episodes must have: the buffer's, or for a new one those of `episodes`."""
        spec = self.store.spec_for(episodes, robot, [model.spec for model in self._checkpoint.models.values()])
        if stored := self.store.sample(spec):
            return Conventions(stored, spec, str(self.store))
        sizes = episodes[0].states.shape[1], episodes[0].actions.shape[1]
        first = [e for e in episodes if (e.states.shape[1], e.actions.shape[1]) == sizes and moves(e)][:1]
        return Conventions(first, spec, "the first episode")

    def check(self, episode: Episode, conventions: Conventions) -> RobotSpec:
        """The spec under which `episode` would be stored. Raises if it does not fit the buffer or the checkpoint."""
        if not isinstance(episode, Episode):
            raise DataError(f"Got a {type(episode).__name__}; expected a ravla.Episode.")
        require_fit(episode, conventions.spec, str(self.store))
        self._require_in_range(episode, episode.name, conventions.spec)
        conventions.require(episode)
        return conventions.spec

    def remove(self, ids: Iterable[str]) -> None:
        self.store.remove(ids)
        self.tasks.forget()

    def alias(self, task: str, wording: str) -> None:
        """Let `wording` name the taught `task` too. It is stored with the buffer."""
        self.store.alias(task, wording)
        self.tasks.forget()

    def search(
        self, images: Mapping[str, np.ndarray], state: np.ndarray, instruction: str | None = None, k: int = 1
    ) -> list[Source]:
        """The `k` segments whose keys are nearest the observation's, within the task meant; None searches all."""
        if not isinstance(k, int | np.integer) or k < 1:
            raise ConfigError(f"k is {k!r}; expected a whole number from 1.")
        task, encoder = self.task(instruction), self.caches.encoder
        live_state(state, self.spec)
        features = encoder.encode(live_frames(images, self.spec)[None], task.instruction)
        hits = task.search(encoder.keys(features)[0], int(k))
        return [Source(episode.id, segment * self.spec.stride, similarity) for episode, segment, similarity in hits]

    def task(self, instruction: str | None) -> Task:
        return self.tasks[instruction]

    def _new_task(self, episodes: list[StoredEpisode]) -> Task:
        task = Task(episodes, self.caches, self._networks(self.spec).stats)
        for episode in task.sample:
            self._require_in_range(episode, f"Episode {episode.id}", self.spec)
        return task

    def _networks(self, spec: RobotSpec) -> Networks:
        return self._checkpoint.networks(spec, self.store)

    def _require_in_range(self, episode: Trajectory, name: str, spec: RobotSpec) -> None:
        if (trained := self._networks(spec).stats) is None:
            return
        tables = {
            "state": (spec.state_space.near(episode.states, trained.state_mean), trained.state_range),
            "action": (spec.action_space.near(episode.actions, trained.action_mean), trained.action_range),
        }
        columns = spec.state_space.plain(spec.positions)
        placed = episode.states[:, columns]
        if moves(episode) and (ratio := unit_ratio(placed, trained.state_range[:, columns])):
            raise RobotError(
                f"{name} has its state from {placed.min():.4g} to {placed.max():.4g}, which beside what the "
                f"checkpoint knows of the robot {spec.name!r} is {likely_cause(ratio)}. Convert its units."
            )
        for what, (values, known) in tables.items():
            if (i := far_outside(values, known)) is not None:
                raise RobotError(
                    f"{name} has {spec.state_name(i) if what == 'state' else f'action[{i}]'} from "
                    f"{values[:, i].min():.4g} to {values[:, i].max():.4g}, but the checkpoint knows the robot "
                    f"{spec.name!r} from {known[0, i]:.4g} to {known[1, i]:.4g}. Check its units and conventions."
                )


def without_frames(dataset: Dataset) -> list[Episode]:
    """The sound episodes of `dataset`, small enough to be held all at once."""
    episodes = []
    for number in range(0, len(dataset), -(-len(dataset) // MOST_READ)):
        with suppress(DataError):
            episode = dataset.load(number)
            episodes.append(replace(episode, images=dict.fromkeys(episode.images, range(len(episode)))))  # type: ignore[arg-type]
    return episodes
