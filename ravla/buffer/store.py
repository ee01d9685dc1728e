"""A buffer's truth: one robot spec and one file for each episode.

No file is ever changed in place and there is no shared list of episodes, so writers need no lock,
readers never wait, and a kill at any moment leaves every finished episode.
"""

import json
import logging
import os
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ravla.buffer.aliases import delete_alias, read_aliases, write_alias
from ravla.buffer.instructions import check_wording, listed, normalised, same_wording
from ravla.buffer.records import read_summary, write_summary
from ravla.buffer.shelf import Folder, InMemory, Shelf
from ravla.buffer.stored import EpisodeRemovedError, Packed, StoredEpisode, episode_file
from ravla.core.errors import ConfigError, DataError, EmptyBufferError, InstructionError, StoreError
from ravla.robots.episode import Episode
from ravla.robots.inference import infer_spec, reconsidered, require_fit
from ravla.robots.spec import RobotSpec

FORMAT_VERSION = 2
HEADER = "buffer.json"
CACHES = "caches"
CATALOGUE = f"{CACHES}/catalogue"  # the episodes' headers, so that a large buffer opens without reading each
UNCATALOGUED = 200  # episodes that may be read singly before it is written again
INDEX = "index-"  # the start of a search index's name, in a key cache
SAMPLE = 16  # episodes that stand for the buffer
_ID = "[0-9a-f]{16}"
log = logging.getLogger(__name__)


def is_buffer(path: Path) -> bool:
    return (path / HEADER).is_file()


class Store:
    def __init__(self, path: str | Path | None, *, create: bool = True) -> None:
        """With no path the episodes stay in memory. A new buffer is written when its first episode is added."""
        self.path = None if path is None else Path(os.path.expanduser(path)).absolute()  # noqa: PTH111
        self.shelf: Shelf = InMemory() if self.path is None else Folder(self.path)
        self._spec: RobotSpec | None = None
        self._header = b""  # as it was when the spec was read
        self._known: dict[str, StoredEpisode] = {}
        if self.path is not None:
            occupied = self.shelf.names(".") or self.shelf.has(".")
            if occupied and not self.exists:
                raise StoreError(
                    f"{path} exists and is not a buffer (it has no {HEADER}). Give a buffer or a new path."
                )
            if not (create or self.exists):
                raise StoreError(f"There is no buffer at {path}. Make one with `ravla index SOURCE -o {path}`.")

    def __str__(self) -> str:
        return f"the buffer in {self.shelf}"

    @property
    def exists(self) -> bool:
        if self._spec is None and self.shelf.has(HEADER):
            self._spec = self._read_header()
        return self._spec is not None

    @property
    def spec(self) -> RobotSpec:
        if not self.exists or self._spec is None:
            raise self.empty_error()
        return self._spec

    def empty_error(self) -> EmptyBufferError:
        found = f"There is no demonstration in {self}" if self.exists else f"Nothing has been taught ({self} is new)"
        return EmptyBufferError(f"{found}. Add some with `ravla index` or policy.teach().")

    def ids(self) -> list[str]:
        return self._ids_in("episodes", r"\.zip")

    def sample(self, spec: RobotSpec) -> list[StoredEpisode]:
        """A few sound episodes, with their states and actions read."""
        episodes = []
        for episode_id in self.ids()[:SAMPLE]:
            with suppress(StoreError):
                episode = StoredEpisode(self.shelf, episode_id, spec)
                episode.states, episode.actions  # noqa: B018
                episodes.append(episode)
        return episodes

    def _ids_in(self, folder: str, suffix: str = "") -> list[str]:
        """Other files, such as those that a file manager leaves, are neither read nor deleted."""
        return [match[1] for match in map(re.compile(f"({_ID}){suffix}").fullmatch, self.shelf.names(folder)) if match]

    @property
    def episodes(self) -> list[StoredEpisode]:
        """What the buffer holds now, oldest first."""
        episodes, damaged = self.survey()
        if damaged:
            raise damaged[0]
        return episodes

    def survey(self) -> tuple[list[StoredEpisode], list[StoreError]]:
        """The episodes that open, oldest first, and an error for each one that does not."""
        self._require_same_buffer()
        found, damaged, opened = {}, [], 0
        known = self._known or self._catalogued()
        for episode_id in self.ids():
            if episode := known.get(episode_id):
                found[episode_id] = episode
                continue
            spec, opened = self.spec, opened + 1
            try:
                found[episode_id] = StoredEpisode(self.shelf, episode_id, spec)
            except EpisodeRemovedError:
                continue
            except StoreError as error:
                damaged.append(error)
        self._known = found
        if opened - len(damaged) > UNCATALOGUED:
            self._catalogue(found.values())
        return sorted(found.values(), key=lambda episode: (episode.added, episode.id)), damaged

    def _catalogued(self) -> dict[str, StoredEpisode]:
        if (content := read_summary(self.shelf, CATALOGUE)) is not None:
            spec = self.spec
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                return {row["id"]: StoredEpisode(self.shelf, row["id"], spec, row) for row in json.loads(content)}
        return {}

    def _catalogue(self, episodes: Iterable[StoredEpisode]) -> None:
        write_summary(self.shelf, CATALOGUE, json.dumps([episode.header for episode in episodes]).encode())

    def spec_for(
        self,
        episodes: Sequence[Episode],
        corrections: Mapping[str, Any] | None = None,
        known: Iterable[RobotSpec] = (),
    ) -> RobotSpec:
        """The spec under which `episodes` would be stored: the buffer's, or else their own.

        Raises if the first of them, or the user's corrections, do not fit that spec.
        """
        for episode in episodes:
            if not isinstance(episode, Episode):
                raise DataError(f"Got a {type(episode).__name__}; expected a ravla.Episode.")
        self._require_same_buffer()
        spec = self.spec if self.exists else infer_spec(episodes, corrections, known)
        if corrections:
            spec.require_same(RobotSpec.from_dict(spec.to_dict() | dict(corrections)), str(self), "The robot given")
        require_fit(episodes[0], spec, str(self))
        return spec

    def add(self, episode: Episode, spec: RobotSpec | None = None) -> str:
        """Store one episode, unless it is there already, and return its id."""
        return self.put(Packed(episode, spec or self.spec_for([episode])))

    def put(self, packed: Packed, prepare: Callable[[StoredEpisode], None] = lambda episode: None) -> str:
        """`add`, for an episode that is packed. `prepare` can read it before any other reader does."""
        self._require_same_buffer()
        if not self.shelf.has(HEADER):
            self._write_header(packed.spec)
        self.spec.require_same(packed.spec, str(self), packed.name)  # another writer may have made the buffer first
        prepare(episode := StoredEpisode(packed, packed.id, packed.spec))
        if not self._holds_intact(packed.id):
            self.shelf.write(episode_file(packed.id), packed.content())
            for camera in episode.blank_cameras:
                log.warning("%s: the camera %r is blank in every frame.", packed.name, camera)
        return packed.id

    def remove(self, ids: Iterable[str]) -> None:
        """Delete episodes and their caches. If any id is unknown, nothing is deleted."""
        ids = [ids] if isinstance(ids, str) else list(ids)
        if unknown := sorted(set(ids) - set(self.ids())):
            raise StoreError(f"There is no episode {unknown[0]!r} in {self}. `ravla inspect` lists the ids.")
        if known := self._catalogued():  # the same episode may come back from another source
            self._catalogue(known[episode_id] for episode_id in known.keys() - set(ids))
        for episode_id in ids:
            for cache in self.shelf.names(CACHES):  # first, so that a kill leaves nothing without an owner
                self.shelf.delete(f"{CACHES}/{cache}/{episode_id}")
            self.shelf.delete(episode_file(episode_id))
        if aliases := self.aliases():  # a task that is taught again may not be the same
            taught = {normalised(episode.instruction) for episode in self.survey()[0]}
            for alias in [alias for alias, task in aliases.items() if normalised(task) not in taught]:
                self.remove_alias(alias)

    def ids_of_task(self, instruction: str) -> list[str]:
        """The episodes that were taught with this wording."""
        if not (episodes := self.episodes):
            raise self.empty_error()
        tasks = list(dict.fromkeys(episode.instruction for episode in episodes))
        if not (wordings := same_wording(check_wording(instruction), tasks)):
            raise InstructionError(f"No task is worded {instruction!r:.200}. The taught tasks are {listed(tasks)}.")
        return [episode.id for episode in episodes if episode.instruction in wordings]

    def aliases(self) -> dict[str, str]:
        """Each alias with the taught wording that it stands for."""
        return read_aliases(self.shelf)

    def alias(self, task: str, wording: str) -> None:
        """Let `wording` name the taught `task` too. Raises if it names another."""
        self.ids_of_task(task)
        aliases = self.aliases()
        named = same_wording(check_wording(wording), [episode.instruction for episode in self.episodes])
        named += [aliases[alias] for alias in same_wording(wording, list(aliases))]
        if not named:
            write_alias(self.shelf, task, wording)
        elif not same_wording(task, named[:1]):
            raise InstructionError(
                f"{wording!r} already names the task {named[0]!r}. Choose another wording, or remove that one first."
            )

    def remove_alias(self, wording: str) -> None:
        delete_alias(self.shelf, wording)

    def cached(self) -> dict[str, list[str]]:
        """Each cache's name, with the ids of the episodes that it has entries for."""
        entries = {cache: self._ids_in(f"{CACHES}/{cache}") for cache in self.shelf.names(CACHES)}
        return {cache: ids for cache, ids in entries.items() if ids}

    def clear_caches(self, keep: Iterable[str] = ()) -> None:
        """Delete every cache but those named, search indexes, and whatever lost episodes or killed writers left."""
        keep, cached, ids = set(keep), self.cached(), set(self.ids())
        for cache, entries in cached.items():
            for entry in set(entries) - ids if cache in keep else entries:
                self.shelf.delete(f"{CACHES}/{cache}/{entry}")
        for cache in self.shelf.names(CACHES):
            for name in self.shelf.names(f"{CACHES}/{cache}"):
                if name.startswith(INDEX):
                    self.shelf.delete(f"{CACHES}/{cache}/{name}")
        self.shelf.sweep()

    def _holds_intact(self, episode_id: str) -> bool:
        try:
            StoredEpisode(self.shelf, episode_id, self.spec).verify()
        except StoreError:
            return False
        return True

    def _write_header(self, spec: RobotSpec) -> None:
        robot = spec.to_dict()
        header = {"format": "ravla-buffer", "version": FORMAT_VERSION, "robot": robot, "crc32": _checksum(robot)}
        self.shelf.write(HEADER, json.dumps(header, indent=1).encode(), replace=False)

    def _read_header(self) -> RobotSpec:
        try:
            with self.shelf.open(HEADER) as file:
                header = json.loads(content := file.read())
            if header["format"] != "ravla-buffer":
                raise ValueError("it is not a ravla buffer's header")
            if header["version"] not in range(1, FORMAT_VERSION + 1):
                raise StoreError(
                    f"{self.shelf} has buffer format {header['version']}; this ravla reads up to {FORMAT_VERSION}. "
                    "Upgrade ravla."
                )
            if header["crc32"] != _checksum(header["robot"]):
                raise ValueError("the robot spec fails its checksum")
            spec, self._header = RobotSpec.from_dict(header["robot"]), content
        except (OSError, ValueError, KeyError, TypeError, RecursionError, ConfigError) as error:
            raise StoreError(
                f"{self.shelf}/{HEADER} is damaged or was edited ({error}). Restore it, or index into a new buffer."
            ) from error
        return reconsidered(spec, self.sample(spec)) if header["version"] == 1 else spec

    def _require_same_buffer(self) -> None:
        with suppress(OSError), self.shelf.open(HEADER) as file:
            if self._header and file.read() != self._header:
                raise StoreError(
                    f"{self.shelf} has been replaced by a buffer with another robot spec. Load the policy again, or "
                    "start the server again."
                )


def _checksum(robot: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(robot, sort_keys=True).encode())
