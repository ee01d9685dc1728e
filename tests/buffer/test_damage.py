"""Damage to any file is detected and named, and what can be rebuilt is."""

import json
import shutil
import socket

import numpy as np
import pytest
from toy_arm import TINY, contents, demonstration, flip_byte, look, open_buffer, save_checkpoint

from ravla.buffer.store import Store
from ravla.buffer.stored import StoredEpisode
from ravla.core.errors import StoreError

HARMS = {
    "flipped": flip_byte,
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3]),
    "emptied": lambda path: path.write_bytes(b""),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("pattern", ["episodes/*", "caches/features*/*", "caches/keys*/*"])
def test_damage_is_named_and_indexing_again_repairs_it(ravla, recording, indexed, pattern, harm):
    caches = contents(indexed / "caches")
    HARMS[harm](path := min(indexed.glob(pattern)))
    result = ravla("inspect", indexed, "--json")
    [message] = result.json["damaged"]
    assert result.status == 2 and str(path) in message and str(path) in result.err
    assert ravla("index", recording, "-o", indexed, *TINY).status == 0
    assert ravla("inspect", indexed).status == 0 and contents(indexed / "caches") == caches


def test_no_changed_byte_of_an_episode_gives_other_data(tmp_path):
    buffer = open_buffer(tmp_path)
    [episode_id] = buffer.add([demonstration(0, steps=2, labels={"object": [[1, 2, 3]]})], {"image_size": 16})
    path = tmp_path / f"episodes/{episode_id}.zip"

    def read():
        episode = StoredEpisode(buffer.store.shelf, episode_id, buffer.spec)
        episode.verify()
        verified.append(True)
        arrays = episode.states, episode.actions, *episode.labels.values(), *episode.frames()
        return episode.instruction, list(episode.labels), [array.tobytes() for array in arrays]

    verified, original = [], path.read_bytes()
    truth = read()
    for place in range(len(original)):
        path.write_bytes(original[:place] + bytes([original[place] ^ 1]) + original[place + 1 :])
        verified.clear()
        try:
            assert read() == truth, place
        except StoreError as error:
            assert path.name in str(error) and not verified, place


def test_a_damaged_episode_stops_a_search_until_it_is_removed(ravla, indexed):
    HARMS["cut"](path := min(indexed.glob("episodes/*")))
    with pytest.raises(StoreError, match=f"--episode {path.stem}"):
        open_buffer(indexed).search(*look(demonstration(0), 0))
    assert ravla("remove", indexed, "--episode", path.stem).status == 0
    assert len(open_buffer(indexed).search(*look(demonstration(0), 0), k=99)) == 15


def test_an_episode_under_another_name_is_damage(ravla, indexed):
    first, second = sorted(indexed.glob("episodes/*"))[:2]
    shutil.copy(first, second)
    assert f"{second} is damaged (it holds the episode {first.stem})" in ravla("inspect", indexed).err


def test_a_lost_episode_file_is_noticed_by_its_caches(ravla, indexed):
    (path := min(indexed.glob("episodes/*"))).unlink()
    assert f"no episode files for {path.stem}" in ravla("inspect", indexed).out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header | {"robot": header["robot"] | {"fps": 21}}, "buffer.json is damaged or was edited"),
        (lambda header: header | {"version": 3}, "Upgrade ravla"),
        (lambda header: [header], "buffer.json is damaged"),
    ],
)
def test_a_changed_header_is_refused_and_left_alone(ravla, recording, indexed, change, message):
    header = indexed / "buffer.json"
    header.write_text(json.dumps(change(json.loads(header.read_text()))))
    before = contents(indexed)
    for command in (["inspect", indexed], ["index", recording, "-o", indexed, *TINY]):
        result = ravla(*command)
        assert result.status == 2 and message in result.err
    assert contents(indexed) == before


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_checkpoint_is_named(ravla, indexed, tmp_path, harm):
    model = save_checkpoint(tmp_path / "model", open_buffer(indexed))
    assert ravla("inspect", model, "--json").json["robots"][0]["name"] == "toy"
    HARMS[harm](model / "model.safetensors")
    result = ravla("inspect", model)
    assert result.status == 2 and "model.safetensors is damaged" in result.err


def test_a_copy_with_stray_files_works_offline_and_without_its_original(ravla, indexed, tmp_path, monkeypatch):
    expected = open_buffer(indexed).search(*look(demonstration(3), 8), k=5)
    copy = shutil.copytree(indexed, tmp_path / "elsewhere/a copy é", copy_function=shutil.copyfile)
    shutil.rmtree(indexed)
    for folder in [copy, *(path for path in copy.rglob("*") if path.is_dir())]:
        (folder / ".DS_Store").write_text("Finder")
        (folder / "Thumbs.db").write_text("Explorer")
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the network was used"))
    before = contents(copy)
    assert open_buffer(copy).search(*look(demonstration(3), 8), k=5) == expected
    assert contents(copy) == before
    assert ravla("inspect", copy, "--json").json["problems"] == []
    assert ravla("remove", copy, "--episode", expected[0].episode).status == 0
    assert ravla("index", "-o", copy, "--clear-caches", *TINY).status == 0
    assert np.array_equal(Store(copy).episodes[0].states, demonstration(0).states)
