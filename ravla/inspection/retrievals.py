"""Sample queries, each beside the segments that it retrieves from other demonstrations of its task."""

from dataclasses import dataclass

from ravla.buffer.store import Store
from ravla.buffer.stored import StoredEpisode
from ravla.buffer.task import Task
from ravla.core.progress import track
from ravla.data import Dataset
from ravla.inspection.plots import thumbnail
from ravla.inspection.problems import Digest
from ravla.models.checkpoint import Checkpoint
from ravla.policy.buffer import Buffer
from ravla.policy.indexing import open_checkpoint, plan
from ravla.policy.settings import Settings

TASKS = 4
DEMONSTRATIONS = 4  # of each task, the first of which asks
PHASES = (0.15, 0.5, 0.85)  # how far through its episode each query is
RETRIEVED = 3


@dataclass(frozen=True)
class Shown:
    episode: str
    step: int
    images: list[str]  # one for each camera
    similarity: float = 1.0


@dataclass(frozen=True)
class Retrieval:
    instruction: str
    query: Shown
    found: list[Shown]


def sample_groups(instructions: list[str]) -> list[list[int]]:
    """The places of a few episodes of each of a few tasks that have more than one."""
    tasks: dict[str, list[int]] = {}
    for place, instruction in enumerate(instructions):
        tasks.setdefault(instruction, []).append(place)
    return [places[:DEMONSTRATIONS] for places in tasks.values() if len(places) > 1][:TASKS]


def from_buffer(store: Store, sound: set[str], settings: Settings) -> tuple[list[Retrieval], bool]:
    """Samples among the episodes whose ids are in `sound`, and whether a trained retriever made the keys."""
    episodes = [episode for episode in store.survey()[0] if episode.retrievable and episode.id in sound]
    groups = [[episodes[place] for place in group] for group in sample_groups([e.instruction for e in episodes])]
    return _retrieve(store, open_checkpoint(settings), groups, {}) if groups else ([], False)


def from_dataset(dataset: Dataset, sound: dict[int, Digest], settings: Settings) -> tuple[list[Retrieval], bool]:
    """The same for the episodes at the places in `sound`, a few of which are indexed in memory."""
    places = list(sound)
    chosen = [places[i] for group in sample_groups([d.instruction for d in sound.values()]) for i in group]
    if not chosen:
        return [], False
    checkpoint = open_checkpoint(settings)
    buffer, names = Buffer(Store(None), checkpoint), {}
    spec = plan(buffer, [dataset], [dataset.load(chosen[0])], settings).spec
    for place in track(chosen, "Indexing samples", len(chosen)):
        episode = dataset.load(place)
        episode.robot = spec
        names[buffer.add([episode])[0]] = sound[place].name
    episodes = buffer.episodes
    groups = [[episodes[place] for place in group] for group in sample_groups([e.instruction for e in episodes])]
    return _retrieve(buffer.store, checkpoint, groups, names)


def _retrieve(
    store: Store, checkpoint: Checkpoint, groups: list[list[StoredEpisode]], names: dict[str, str]
) -> tuple[list[Retrieval], bool]:
    def show(episode: StoredEpisode, segment: int, similarity: float = 1.0) -> Shown:
        images = [thumbnail(frame) for frame in next(episode.frames(segment, segment + 1))]
        return Shown(names.get(episode.id, episode.id), segment * episode.spec.stride, images, similarity)

    samples, caches = [], Buffer(store, checkpoint).caches
    for asking, *others in track(groups, "Retrieving samples", len(groups)):
        task, keys = Task(others, caches), caches.keys(asking)
        for segment in sorted({int(phase * asking.segments) for phase in PHASES}):
            found = [show(*hit) for hit in task.search(keys[segment], RETRIEVED)]
            samples.append(Retrieval(asking.instruction, show(asking, segment), found))
    return samples, store.spec.name in checkpoint.models
