"""Episodes in, segments out."""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ravla.buffer.caches import Caches, Encoder
from ravla.buffer.instructions import check_wording, resolve
from ravla.buffer.observation import live_frames, live_state
from ravla.buffer.store import Store
from ravla.buffer.stored import Packed, StoredEpisode
from ravla.buffer.task import Source, Task
from ravla.config import BackboneConfig
from ravla.core.devices import choose_device
from ravla.core.errors import ConfigError, DataError, RobotError
from ravla.core.progress import track
from ravla.data import Dataset
from ravla.models.checkpoint import Checkpoint, load_models
from ravla.models.model import Model
from ravla.robots.episode import Episode
from ravla.robots.inference import Conventions, moves, require_fit
from ravla.robots.spec import RobotSpec
from ravla.robots.statistics import Trajectory, far_outside
from ravla.robots.units import likely_cause, unit_ratio

RECHECK_S = 0.2  # how long other writers' changes may go unnoticed
MOST_READ = 1000  # episodes of a data set, evenly spread, that a new robot is inferred from
FIRST = 8  # episodes of an iterator that are read before any is stored, to infer a new robot from


class Buffer:
    """Demonstrations of one robot, on disk or in memory. Safe to share between threads and processes."""

    def __init__(
        self, store: Store, checkpoint: Checkpoint | None, backbone: BackboneConfig, device: torch.device
    ) -> None:
        self.store, self.checkpoint, self.backbone, self.device = store, checkpoint, backbone, device
        self._models = checkpoint.models if checkpoint else {}
        self._lock = threading.RLock()
        self._checked = -np.inf
        self._by_wording: dict[str, list[StoredEpisode]] = {}
        self._aliases: dict[str, str] = {}
        self._tasks: dict[tuple[str, ...], Task] = {}
        self._resolved: dict[str | None, Task] = {}

    @classmethod
    def open(
        cls,
        path: str | Path | Store | None,
        checkpoint: str | Path | None = None,
        *,
        device: str | torch.device | None = None,
        backbone: str | None = None,
    ) -> "Buffer":
        """The buffer at `path`, which its first `add` creates if need be; None keeps it in memory.

        `checkpoint` makes the keys; by default the bundled one. `backbone` confirms a checkpoint's `module:function`.
        """
        store = path if isinstance(path, Store) else Store(path)
        (model, config), chosen = load_models(checkpoint, backbone), choose_device(device)
        return cls(store, model.to(chosen) if model else None, config, chosen)

    @property
    def spec(self) -> RobotSpec:
        return self.store.spec

    @property
    def episodes(self) -> list[StoredEpisode]:
        """What the buffer holds now, oldest first."""
        return self.store.episodes

    def model_for(self, spec: RobotSpec) -> Model | None:
        """The checkpoint's model for this robot, if it was trained for it."""
        if model := self._models.get(spec.name):
            model.adopt(spec, str(self.store))
        return model

    @cached_property
    def caches(self) -> Caches:
        return Caches(self.store, Encoder(self.backbone, self.device, self.model_for(self.spec)))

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
        self.forget()
        return packed.id

    def plan(self, episodes: Sequence[Episode], robot: Mapping[str, Any] | None = None) -> Conventions:
        """The spec and the units that new episodes must have: the buffer's, or for a new one those of `episodes`."""
        spec = self.store.spec_for(episodes, robot, [model.spec for model in self._models.values()])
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
        self.forget()

    def alias(self, task: str, wording: str) -> None:
        """Let `wording` name the taught `task` too. It is stored with the buffer."""
        self.store.alias(task, wording)
        self.forget()

    def search(
        self, images: Mapping[str, np.ndarray], state: np.ndarray, instruction: str | None = None, k: int = 1
    ) -> list[Source]:
        """The `k` segments whose keys are nearest the observation's, within the task meant; None searches all."""
        if not isinstance(k, int | np.integer) or k < 1:
            raise ConfigError(f"k is {k!r}; expected a whole number from 1.")
        task, encoder = self.task(instruction), self.caches.encoder
        live_state(state, self.spec)
        features = encoder.backbone.encode(live_frames(images, self.spec)[None], task.instruction)
        hits = task.search(encoder.keys(features)[0], int(k))
        return [Source(episode.id, segment * self.spec.stride, similarity) for episode, segment, similarity in hits]

    def wordings(self) -> list[str]:
        """The instructions of the episodes that can be retrieved. Raises if there is none."""
        with self._lock:
            self._refresh()
            if not self._by_wording:
                raise self.store.empty_error()
            return list(self._by_wording)

    def scratch(self) -> "Buffer":
        """An empty buffer in memory, for the same robot, that shares this one's loaded models."""
        other = Buffer(Store(None), self.checkpoint, self.backbone, self.device)
        other.caches = Caches(other.store, self.caches.encoder)
        return other

    def task(self, instruction: str | None) -> Task:
        """The task that `instruction` means. It is the same object until its demonstrations change."""
        with self._lock:
            known = self.wordings()
            if (instruction if instruction is None else check_wording(instruction)) not in self._resolved:
                wordings = tuple(known if instruction is None else resolve(instruction, known, self._aliases))
                if wordings not in self._tasks:
                    self._tasks[wordings] = self._new_task(wordings)
                if len(self._resolved) > 1000:
                    self._resolved.clear()
                self._resolved[instruction] = self._tasks[wordings]
            return self._resolved[instruction]

    def forget(self) -> None:
        """Read the list of episodes again at the next search."""
        self._checked = -np.inf

    def _new_task(self, wordings: tuple[str, ...]) -> Task:
        task = Task([episode for wording in wordings for episode in self._by_wording[wording]], self.caches)
        for episode in task.sample:
            self._require_in_range(episode, f"Episode {episode.id}", self.spec)
        return task

    def _refresh(self) -> None:
        if time.monotonic() - self._checked < RECHECK_S:
            return
        self._checked = time.monotonic()
        try:
            by_wording: dict[str, list[StoredEpisode]] = {}
            for episode in self.episodes:
                if episode.retrievable:
                    by_wording.setdefault(episode.instruction, []).append(episode)
            aliases = self.store.aliases()
        except BaseException:
            self.forget()
            raise
        if (by_wording, aliases) != (self._by_wording, self._aliases):
            same = {wording for wording, episodes in by_wording.items() if self._by_wording.get(wording) == episodes}
            self._tasks = {wordings: task for wordings, task in self._tasks.items() if same >= set(wordings)}
            self._by_wording, self._aliases, self._resolved = by_wording, aliases, {}

    def _require_in_range(self, episode: Trajectory, name: str, spec: RobotSpec) -> None:
        if (model := self.model_for(spec)) is None:
            return
        tables = {
            "state": (spec.state_space.near(episode.states, model.stats.state_mean), model.stats.state_range),
            "action": (spec.action_space.near(episode.actions, model.stats.action_mean), model.stats.action_range),
        }
        columns = spec.state_space.plain(spec.positions)
        placed = episode.states[:, columns]
        if moves(episode) and (ratio := unit_ratio(placed, model.stats.state_range[:, columns])):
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
