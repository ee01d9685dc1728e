"""Reading a data set, a buffer or a checkpoint through, an episode at a time."""

import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ravla.buffer.frames import is_blank
from ravla.buffer.records import file_intact
from ravla.buffer.shelf import show_bytes
from ravla.buffer.store import CACHES, HEADER, Store
from ravla.buffer.stored import DamagedEpisodeError, EpisodeRemovedError, StoredEpisode
from ravla.core.errors import ConfigError, DataError
from ravla.core.progress import track
from ravla.data import Dataset, ReadOptions, open_dataset
from ravla.inspection.problems import Digest, find_problems
from ravla.robots.episode import Episode
from ravla.robots.spec import RobotSpec

SAMPLED_FRAMES = 6
LISTED = 60
CHECKPOINT_FILES = ("model.safetensors", "run.json")
Stills = dict[str, list[np.ndarray]]  # camera -> frames at even steps from the first to the last
Watcher = Callable[[int, int, Digest, np.ndarray, Stills], None]  # an episode's place, how many there are, its actions


@dataclass
class Report:
    kind: str  # "data set", "buffer" or "checkpoint"
    path: str
    facts: dict[str, Any]
    problems: list[str] = field(default_factory=list)  # worth knowing; it can be used all the same
    damaged: list[str] = field(default_factory=list)  # what cannot be read
    subject: Dataset | Store | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "path": self.path, **self.facts, "problems": self.problems, "damaged": self.damaged}


def inspect(path: str, reading: ReadOptions, *, quick: bool = False, watch: Watcher | None = None) -> Report:
    """What is at `path`. `quick` reads only metadata; otherwise `watch` is shown each episode that can be read."""
    place = Path(os.path.expanduser(path))  # noqa: PTH111  it does not raise for an unknown user
    if place.name in (HEADER, *CHECKPOINT_FILES):
        place = place.parent
    is_buffer, is_checkpoint = _holds(place, HEADER), any(_holds(place, name) for name in CHECKPOINT_FILES)
    if not (is_buffer or is_checkpoint):
        dataset = open_dataset(path, reading)
        whole_download = not os.path.exists(place) and not (reading.episodes or reading.per_task)  # noqa: PTH110
        report = _dataset(dataset, quick or whole_download, watch)
        if whole_download and not quick:
            report.problems.append("Only its metadata was downloaded. Choose episodes to read with --episodes.")
        return report
    if reading != ReadOptions():
        raise ConfigError(f"Got options for reading a data set, but {path} is not one. Leave them out.")
    return _buffer(Store(place, create=False), quick, watch) if is_buffer else _checkpoint(place)


def _holds(folder: Path, name: str) -> bool:
    return os.path.isfile(folder / name)  # noqa: PTH113  it does not raise for a name that is too long


def _dataset(dataset: Dataset, quick: bool, watch: Watcher | None) -> Report:
    facts: dict[str, Any] = {"format": dataset.format, "robot": dataset.robot}
    facts |= {"episodes": len(dataset), "frames": sum(dataset.lengths)}
    facts |= {"fps": dataset.fps, "cameras": dataset.cameras, "columns": dataset.columns, "tasks": dataset.tasks}
    report = Report("data set", str(dataset.path), facts, [*dataset.needs, *dataset.problems], subject=dataset)
    if quick or dataset.needs:
        return report
    digests, rates, known = [], list[str](), len(dataset.problems)
    for number in track(range(len(dataset)), "Reading episodes", len(dataset)):
        try:
            episode = dataset.load(number)
            stills = {camera: [frames[i] for i in _evenly(len(episode))] for camera, frames in episode.images.items()}
        except DataError as error:
            report.damaged.append(str(error))
            continue
        blank = [camera for camera, frames in stills.items() if all(map(is_blank, frames))]
        name = episode.source.removeprefix(str(dataset.path)).lstrip(os.sep)
        digests.append(_digest(name, episode, episode.fps, blank))
        rates += filter(None, [dataset.rate_problem(number)])
        if watch:
            watch(number, len(dataset), digests[-1], episode.actions, stills)
    report.problems += dataset.problems[known:]
    if rates:
        report.problems.append(rates[0] + (f" The same goes for {len(rates) - 1} more episode(s)." * (len(rates) > 1)))
    report.problems += find_problems(digests, dataset.fps or 1)
    return report


def _buffer(store: Store, quick: bool, watch: Watcher | None) -> Report:
    spec, (episodes, errors), cached = store.spec, store.survey(), store.cached()
    facts: dict[str, Any] = {
        "robot": spec.to_dict(),
        "episodes": len(episodes),
        "frames": sum(map(len, episodes)),
        "segments": sum(episode.segments for episode in episodes),
        "bytes": store.shelf.size(),
        "fps": spec.fps,
        "cameras": list(spec.cameras),
        "tasks": list(dict.fromkeys(episode.instruction for episode in episodes)),
        "aliases": store.aliases(),
        "caches": {c: {"episodes": len(ids), "bytes": store.shelf.size(f"{CACHES}/{c}")} for c, ids in cached.items()},
        "contents": [{"id": e.id, "steps": e.steps, "task": e.instruction, "source": e.source} for e in episodes],
    }
    report = Report("buffer", str(store.path), facts, damaged=list(map(str, errors)), subject=store)
    if lost := sorted({entry for ids in cached.values() for entry in ids} - set(store.ids())):
        report.problems.append(
            f"There are caches but no episode files for {', '.join(lost[:10])}. If the files were lost, or "
            "indexing was cut short, index their source again; otherwise `ravla index --clear-caches` frees the space."
        )
    digests = []
    for number, listed in enumerate(() if quick else track(episodes, "Reading episodes", len(episodes))):
        try:
            episode = StoredEpisode(store.shelf, listed.id, spec)  # a copy, whose arrays are let go afterwards
            episode.verify()
            digests.append(_digest(episode.id, episode, spec.fps, episode.blank_cameras))
            if watch:
                watch(number, len(episodes), digests[-1], episode.actions, _stored_stills(episode, spec))
        except EpisodeRemovedError:
            continue
        except DamagedEpisodeError as error:
            report.damaged.append(str(error))
        report.damaged += _damaged_caches(store, listed, list(cached))
    report.problems += find_problems(digests, spec.fps)
    return report


def _stored_stills(episode: StoredEpisode, spec: RobotSpec) -> Stills:
    frames = [next(episode.frames(segment, segment + 1)) for segment in _evenly(episode.segments)]
    return {camera: [both[number] for both in frames] for number, camera in enumerate(spec.cameras)}


def _damaged_caches(store: Store, episode: StoredEpisode, caches: Sequence[str]) -> list[str]:
    found = []
    for name in (f"{CACHES}/{cache}/{episode.id}" for cache in caches):
        with suppress(FileNotFoundError), store.shelf.open(name) as file:
            if not file_intact(file, episode.segments):
                found.append(
                    f"{store.shelf}/{name} is damaged. It is only a cache, and is built again when it is used, or by "
                    f"`ravla index -o {shlex.quote(str(store.shelf))} --clear-caches`."
                )
    return found


def _checkpoint(folder: Path) -> Report:
    from ravla.models.checkpoint import WEIGHTS, Checkpoint, find_published  # loads torch

    if published := find_published(folder):
        return Report("checkpoint", str(folder), published.facts())
    checkpoint = Checkpoint.load(folder)
    facts = {
        "robots": [model.spec.to_dict() for model in checkpoint.models.values()],
        "backbone": asdict(checkpoint.config.backbone),
        "parameters": sum(tensor.numel() for tensor in checkpoint.weights().values()),
        "trained_on": len(checkpoint.trained_on),
        "bytes": (folder / WEIGHTS).stat().st_size,
    }
    return Report("checkpoint", str(folder), facts | {"config": asdict(checkpoint.config)})


def _digest(name: str, episode: Episode | StoredEpisode, fps: float, blank: list[str]) -> Digest:
    return Digest.of(name, episode.instruction, episode.states, episode.actions, fps, blank)


def _evenly(count: int) -> list[int]:
    return np.unique(np.linspace(0, count - 1, SAMPLED_FRAMES).round()).astype(int).tolist()


def overview(report: Report) -> dict[str, str]:
    """The facts that fit on a line each, as text."""
    lines = {}
    for name, value in report.facts.items():
        if name == "robot" and isinstance(value, dict):
            lines[name] = RobotSpec.from_dict(value).describe()
        elif name == "robots":
            lines |= {f"robot {n}": RobotSpec.from_dict(robot).describe() for n, robot in enumerate(value, 1)}
        elif name == "caches":
            sizes = (f"{cache} ({c['episodes']} episodes, {show_bytes(c['bytes'])})" for cache, c in value.items())
            lines[name] = ", ".join(sizes) or "none"
        elif name == "aliases":
            lines[name] = ", ".join(f"{alias!r} for {task!r}" for alias, task in value.items()) or "none"
        elif name == "bytes":
            lines["size"] = show_bytes(value)
        elif name == "trained_on":
            lines["trained on"] = f"{value} episodes"
        elif name == "backbone":
            lines[name] = ", ".join(f"{key} {setting}" for key, setting in value.items())
        elif isinstance(value, list) and name != "contents":
            more = f" and {len(value) - LISTED} more" if len(value) > LISTED else ""
            lines[name] = (", ".join(map(repr, value[:LISTED])) or "none") + more
        elif name not in ("contents", "config"):
            lines[name] = "not stored" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
    return lines
