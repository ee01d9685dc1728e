"""Data sets in, a buffer with its caches out. Under a launcher, each process takes every n-th episode."""

import json
import logging
import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import torch

from ravla.buffer.frames import square
from ravla.buffer.store import Store
from ravla.buffer.stored import DamagedEpisodeError, EpisodeRemovedError, Packed, origin
from ravla.config import merge
from ravla.core.devices import choose_device
from ravla.core.errors import ConfigError, DataError, RobotError
from ravla.core.processes import rank_and_count
from ravla.core.progress import track
from ravla.data import Dataset, ReadOptions, open_dataset
from ravla.models.checkpoint import NONE, Checkpoint
from ravla.models.encoder import Encoder
from ravla.models.networks import Networks
from ravla.policy.buffer import Buffer, without_frames
from ravla.policy.estimate import announce
from ravla.policy.settings import Settings
from ravla.robots.episode import Episode
from ravla.robots.inference import Conventions
from ravla.robots.spec import RobotSpec

LONGEST_JOB = timedelta(days=14)
log = logging.getLogger(__name__)


@dataclass
class Indexed:
    """What one run did."""

    added: list[str] = field(default_factory=list)  # ids
    present: list[str] = field(default_factory=list)  # ids that were there already
    outdated: list[str] = field(default_factory=list)  # ids of earlier versions of episodes that have since changed
    damaged: list[str] = field(default_factory=list)  # a message for each episode that was left out


def index(
    sources: Sequence[str | Path], store: Store, settings: Settings, *, replace: bool = False, clear: bool = False
) -> Indexed | None:
    """Add the episodes of `sources` to `store`; with no sources, build the caches of those that it has.

    `replace` removes outdated episodes, and `clear` the caches of other models. A damaged episode is left out and the
    rest are indexed. Under torchrun the first process returns the work of all, and the others return None.
    """
    if not sources and (settings.reading != ReadOptions() or settings.robot or replace):
        raise ConfigError("Got options for reading a SOURCE, but no SOURCE. A stored buffer's robot cannot be changed.")
    datasets = [open_dataset(source, settings.reading) for source in sources]
    first_process = rank_and_count()[0] == 0
    for dataset in datasets:
        for problem in dataset.problems if first_process else ():
            log.warning("%s", problem)
    firsts = [_first_sound(dataset) for dataset in datasets]
    checkpoint = open_checkpoint(settings)
    buffer = Buffer(store, checkpoint)
    conventions = plan(buffer, datasets, firsts, settings) if datasets else None
    spec = conventions.spec if conventions else store.spec
    networks = checkpoint.networks(spec, store)
    encoder = networks.encoder
    current = [encoder.feature_cache, encoder.key_cache]  # loads the backbone, which may fail, before any write
    if first_process:
        _describe(store, networks, bool(checkpoint.models))
        store.shelf.sweep()
        if clear:
            store.clear_caches(keep=current)
    done = _gather(_add(buffer, datasets, firsts[0], conventions, encoder) if conventions else _build(buffer, encoder))
    if done:  # a run that indexes two versions of one source wants both
        done.outdated = sorted(set(done.outdated) - {*done.added, *done.present})
        if replace:
            buffer.remove(set(done.outdated) & set(store.ids()))
    return done


def open_checkpoint(settings: Settings) -> Checkpoint:
    """The one that makes the keys; or for none, the backbone alone."""
    device, asked = choose_device(settings.device), settings.backbone
    place = os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID"))
    if device.type == "cuda" and settings.device in (None, "auto") and place:  # a machine's processes share its GPUs
        device = torch.device("cuda", int(place) % torch.cuda.device_count())
    checkpoint = Checkpoint.open(settings.checkpoint, device, asked.get("name"))
    free = {key: value for key, value in asked.items() if key == "source" or settings.checkpoint == NONE}
    checkpoint.config = merge(checkpoint.config, {"backbone": free})
    trained = asdict(checkpoint.config.backbone)
    for key, value in asked.items():
        if key not in free and trained.get(key) != value:
            raise ConfigError(
                f"Got backbone.{key}={value}, but the checkpoint was trained with {trained}. "
                f"To index with another backbone, add --checkpoint {NONE}."
            )
    return checkpoint


def plan(buffer: Buffer, datasets: Sequence[Dataset], firsts: Sequence[Episode], settings: Settings) -> Conventions:
    """What the sources share with each other and the buffer. Raises before anything is stored if they do not fit."""
    episodes = list(firsts) if buffer.store.exists else [e for dataset in datasets for e in without_frames(dataset)]
    for episode in (*episodes, *firsts):
        episode.robot = settings.robot.get("name", episode.robot)
    conventions = buffer.plan(episodes, settings.robot)
    for episode in firsts:
        buffer.check(episode, conventions)
    return conventions


def _first_sound(dataset: Dataset) -> Episode:
    """It is the same one in every process."""
    errors = []
    for number in range(len(dataset)):
        try:
            episode = dataset.load(number)
        except DataError as error:
            errors.append(str(error))
            continue
        if rank_and_count()[0] == 0 and (problem := dataset.rate_problem(number)):
            log.warning("%s", problem)
        return episode
    raise DataError("\n".join([f"None of the {len(dataset)} episode(s) in {dataset.path} can be read.", *errors[:10]]))


def _describe(store: Store, networks: Networks, has_checkpoint: bool) -> None:
    spec = networks.spec
    if networks.model:
        return
    if not store.exists:
        log.info("The robot is %s. To correct that, index into a new buffer with robot.KEY=value.", spec.describe())
    if networks.trainings:  # a pretrained expert acts as it is
        return
    log.info(
        "%s, so the keys are the backbone's own and the policy acts by track. Next: `ravla train %s -o CHECKPOINT`.",
        f"The checkpoint has not met the robot {spec.name!r}" if has_checkpoint else "There is no checkpoint",
        shlex.quote(str(store.shelf)),
    )


def _add(
    buffer: Buffer, datasets: Sequence[Dataset], first: Episode, conventions: Conventions, encoder: Encoder
) -> Indexed:
    spec = conventions.spec
    done, there, earlier = Indexed(), set[str](), defaultdict(list)
    for stored in buffer.store.survey()[0]:
        there.add(stored.id)
        earlier[stored.origin].append(stored.id)
    work = [(dataset, number) for dataset in datasets for number in range(len(dataset))]
    segments = sum(
        -(-d.lengths[number] // spec.stride) for d, number in work if origin(d.sources[number]) not in earlier
    )
    with suppress(DataError):  # the loop below names it
        announce(segments, _frames(first, spec), encoder, buffer.store.path, stores_frames=True)
    rank, processes = rank_and_count()
    share = work[rank::processes]

    def pack(dataset: Dataset, number: int) -> tuple[Episode, Packed]:
        episode = dataset.load(number)
        episode.robot = spec
        return episode, Packed(episode, buffer.check(episode, conventions))

    for packing in track(_one_ahead(pack, share), "Indexing", len(share)):
        try:
            episode, packed = packing.result()
            episode_id = buffer.put(packed)
        except (DataError, RobotError) as error:
            log.warning("%s", error)
            done.damaged.append(str(error))
            continue
        (done.present if episode_id in there else done.added).append(episode_id)
        there.add(episode_id)
        for old in earlier[origin(episode.source)]:
            if old != episode_id:
                log.warning("%s has changed since it was indexed as %s; it is now %s.", episode.name, old, episode_id)
                done.outdated.append(old)
    return done


def _one_ahead[Result](work: Callable[..., Result], jobs: Iterable[tuple]) -> Iterator[Future[Result]]:
    """Each job's outcome, while a thread works on the next: video is decoded as the backbone runs."""
    pool = ThreadPoolExecutor(1, "ravla-reader")
    try:
        yield from (this for this, _ in pairwise(chain((pool.submit(work, *job) for job in jobs), [None])) if this)
    finally:
        pool.shutdown(cancel_futures=True)


def _frames(episode: Episode, spec: RobotSpec) -> Iterator[np.ndarray]:
    for step in range(0, len(episode), spec.stride):
        yield np.stack([square(episode.images[camera][step], spec) for camera in spec.cameras])


def _build(buffer: Buffer, encoder: Encoder) -> Indexed:
    episodes, errors = buffer.store.survey()
    rank, processes = rank_and_count()
    done = Indexed(damaged=[] if rank else list(map(str, errors)))
    if missing := [episode for episode in episodes if not buffer.caches.has_features(episode)]:
        segments = sum(episode.segments for episode in missing)
        with suppress(DamagedEpisodeError, EpisodeRemovedError):
            announce(segments, missing[0].frames(), encoder, buffer.store.path, stores_frames=False)
    share = episodes[rank::processes]
    for episode in track(share, "Building caches", len(share)):
        try:
            buffer.caches.build(episode)
            done.present.append(episode.id)
        except EpisodeRemovedError:
            continue
        except DamagedEpisodeError as error:
            done.damaged.append(str(error))
    for message in done.damaged:
        log.warning("%s", message)
    return done


def _gather(done: Indexed) -> Indexed | None:
    """Join the processes' results in the first one. It must end last: torchrun stops all when one fails."""
    rank, processes = rank_and_count()
    if processes == 1 or "TORCHELASTIC_RUN_ID" not in os.environ:
        return done
    from torch.distributed import rendezvous

    exchange = next(rendezvous("env://", timeout=LONGEST_JOB))[0]
    prefix = f"ravla-index/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}"
    if rank:
        exchange.set(f"{prefix}/{rank}", json.dumps(asdict(done)))
        return None
    for other in range(1, processes):
        for name, values in json.loads(exchange.get(f"{prefix}/{other}")).items():
            getattr(done, name).extend(values)
    return done
