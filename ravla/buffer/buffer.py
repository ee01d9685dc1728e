"""Episodes in, segments out."""

import logging
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ravla.buffer.caches import Caches, Encoder
from ravla.buffer.observation import live_frames, live_state
from ravla.buffer.store import Store
from ravla.buffer.stored import Packed, StoredEpisode
from ravla.buffer.task import Task
from ravla.buffer.tasks import resolve
from ravla.checkpoint import Checkpoint, load_models
from ravla.config import BackboneConfig
from ravla.episode import Episode
from ravla.errors import ConfigError, DataError, RobotError
from ravla.expert.motion import Trajectory, far_outside
from ravla.features import choose_device
from ravla.model import Model
from ravla.spec import RobotSpec

RECHECK_S = 0.2  # how long other writers' changes may go unnoticed
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """A retrieved segment."""

    episode: str  # its episode's id
    frame: int  # the step at which it starts
    similarity: float  # the cosine between its key and the observation's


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
            model.spec.require_same(spec, "the checkpoint", str(self.store))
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
        spec, ids = None, []
        if isinstance(episodes, Sequence):
            for episode in episodes:
                spec = self.check(episode, robot, spec)
        for episode in episodes:
            spec = self.check(episode, robot, spec)
            ids.append(self.put(Packed(episode, spec)))
        return ids

    def put(self, packed: Packed) -> str:
        """Store a checked episode. Its caches come first, so that a running policy does not stop to build them."""
        self.store.put(packed, lambda episode: self.caches.build(episode))
        self.forget()
        return packed.id

    def check(self, episode: Episode, robot: Mapping[str, Any] | None, planned: RobotSpec | None) -> RobotSpec:
        """The spec under which `episode` would be stored. Raises if it does not fit the buffer or the checkpoint."""
        spec = self.store.spec_for(episode, robot, planned, [model.spec for model in self._models.values()])
        self._require_in_range(episode, episode.name, spec)
        return spec

    def remove(self, ids: Iterable[str]) -> None:
        self.store.remove(ids)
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
            if not isinstance(instruction, str | None) or instruction not in self._resolved:
                wordings = tuple(known if instruction is None else resolve(instruction, known))
                if wordings not in self._tasks:
                    self._tasks[wordings] = self._new_task(wordings)
                if instruction not in (None, *wordings):
                    log.info("Taking %r to mean %r.", instruction, wordings[0])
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
        except BaseException:
            self.forget()
            raise
        if by_wording != self._by_wording:
            same = {wording for wording, episodes in by_wording.items() if self._by_wording.get(wording) == episodes}
            self._tasks = {wordings: task for wordings, task in self._tasks.items() if same >= set(wordings)}
            self._by_wording, self._resolved = by_wording, {}

    def _require_in_range(self, episode: Trajectory, name: str, spec: RobotSpec) -> None:
        if (model := self.model_for(spec)) is None:
            return
        tables = {
            "state": (episode.states, model.motion.state_range),
            "action": (episode.actions, model.motion.action_range),
        }
        for what, (values, known) in tables.items():
            if (i := far_outside(values, known)) is not None:
                raise RobotError(
                    f"{name} has {spec.state_name(i) if what == 'state' else f'action[{i}]'} from "
                    f"{values[:, i].min():.4g} to {values[:, i].max():.4g}, but the checkpoint knows the robot "
                    f"{spec.name!r} from {known[0, i]:.4g} to {known[1, i]:.4g}. Check its units and conventions."
                )
