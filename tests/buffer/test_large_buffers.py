"""The catalogue and the stored search index, with their thresholds lowered to fit a test."""

import numpy as np
import pytest
import safetensors.numpy
from toy_arm import TASKS, bare, demonstration, flip_byte, look, open_buffer

from ravla import Policy
from ravla.buffer import records, search, shelf, store
from ravla.buffer.store import Store
from ravla.core.errors import StoreError

EPISODES, STEPS = 60, 40


@pytest.fixture
def large(tmp_path, monkeypatch):
    """A buffer of one task that has been searched once."""
    for name, value in {"APPROXIMATE_ABOVE": 100, "AXES": 24, "UNSAVED": 0.1}.items():
        monkeypatch.setattr(search, name, value)
    monkeypatch.setattr(store, "UNCATALOGUED", 10)
    monkeypatch.setattr("ravla.buffer.task.SAMPLE", 4)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    open_buffer(tmp_path).add([shown(seed) for seed in range(EPISODES)], {"image_size": 16})
    nearest(open_buffer(tmp_path), 0)
    return tmp_path


@pytest.fixture
def opened(monkeypatch):
    names, real = [], shelf.Folder.open
    monkeypatch.setattr(shelf.Folder, "open", lambda self, name: names.append(name) or real(self, name))
    return names


def shown(seed, **changes):
    return demonstration(seed, STEPS, instruction=TASKS[0], **changes)


def nearest(buffer, seed):
    [hit] = buffer.search(*look(shown(seed), 8))
    return hit


def index_file(path):
    [file] = path.glob("caches/keys-*/index-*")
    return file


def test_the_best_hit_and_its_similarity_are_those_of_brute_force(large):
    buffer, rng = open_buffer(large), np.random.default_rng(0)
    task, agreeing = buffer.task(None), 0
    keys = np.concatenate([buffer.caches.keys(episode) for episode in task.episodes])
    for query in keys[::6] + rng.normal(0, 0.01, keys[::6].shape).astype(np.float32):
        episode, segment, similarity = task.search(query, 1)[0]
        assert similarity == pytest.approx(task.keys[episode][segment] @ query)
        agreeing += similarity >= (keys @ query).max() - 1e-6
    assert agreeing >= 0.95 * len(keys[::6])


def test_opening_again_reads_few_episodes_and_finds_those_added_and_not_those_removed(large, opened):
    writer, saved = open_buffer(large), index_file(large).read_bytes()
    gone, kept = nearest(writer, 1).episode, nearest(writer, 50).episode
    writer.remove([gone])
    [new] = writer.add([shown(EPISODES)])
    opened.clear()
    reader = open_buffer(large)
    assert (nearest(reader, EPISODES).episode, nearest(reader, EPISODES).frame) == (new, 8)
    assert len({name for name in opened if name.startswith("episodes/")}) <= 5
    assert nearest(reader, 1).episode != gone and nearest(reader, 50).episode == kept
    assert index_file(large).read_bytes() == saved


def test_the_index_is_saved_again_after_some_growth_and_fitted_again_after_more(large):
    def saved():
        arrays = safetensors.numpy.load(index_file(large).read_bytes()[4:])
        return len(arrays["ids"]), len(arrays["centroids"])

    buffer, sizes = open_buffer(large), [saved()]
    for seeds in (range(60, 70), range(70, 125)):
        buffer.add(list(map(shown, seeds)))
        assert nearest(buffer, seeds[-1]).frame == 8
        sizes.append(saved())
    assert sizes == [(60, 24), (70, 24), (125, 35)]


@pytest.mark.parametrize("harm", ["flipped", "unknown list"])
def test_damaged_summaries_are_built_again(large, harm):
    expected, files = nearest(open_buffer(large), 7), [index_file(large), large / store.CATALOGUE]
    sound = [file.read_bytes() for file in files]
    if harm == "flipped":
        for file in files:
            flip_byte(file)
    else:
        arrays = safetensors.numpy.load(sound[0][4:])
        arrays["codes"] = np.full_like(arrays["codes"], 255)
        records.write_summary(shelf.Folder(files[0].parent), files[0].name, safetensors.numpy.save(arrays))
    assert nearest(open_buffer(large), 7) == expected
    assert [file.read_bytes() for file in files] == sound


def test_a_buffer_that_cannot_be_written_is_still_searched(large, monkeypatch):
    def refuse(*_, **__):
        raise StoreError("read-only")

    store.Store(large).clear_caches(keep=store.Store(large).cached())
    (large / store.CATALOGUE).unlink()
    monkeypatch.setattr(shelf.Folder, "write", refuse)
    assert nearest(open_buffer(large), 3).frame == 8 and not list(large.glob("caches/*/index-*"))


def test_an_episode_that_comes_back_from_another_source_is_listed_with_that_source(large):
    buffer = open_buffer(large)
    buffer.remove([buffer.episodes[0].id])
    buffer.add([shown(0, source="elsewhere")])
    assert store.Store(large).episodes[-1].source == "elsewhere"


def test_a_policy_follows_a_demonstration_of_a_large_task(large):
    policy, episode = Policy(Store(large), bare()), shown(33)
    out = policy.act(*look(episode, 0), TASKS[0])
    assert out.sources[0].episode == policy.buffer.episodes[33].id
    assert out.actions == pytest.approx(episode.actions[:4], abs=0.02)


def test_no_reader_sees_an_episode_before_its_caches(tmp_path, monkeypatch):
    written, real = [], shelf.Folder.write
    monkeypatch.setattr(
        shelf.Folder, "write", lambda self, name, *a, **k: written.append(name) or real(self, name, *a, **k)
    )
    open_buffer(tmp_path).add([shown(0)])
    assert [name.split("/")[0] for name in written] == ["buffer.json", "caches", "caches", "episodes"]
