"""Buffers and checkpoints that the first release wrote open whole, and act as they did then."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import ravla.motion
import ravla.planner
from ravla import Policy
from ravla.buffer.store import Store
from ravla.cli import main
from ravla.models.checkpoint import Checkpoint

RELEASED = Path(__file__).parent / "format-1"
EXPECTED = json.loads((RELEASED / "expected.json").read_bytes())
BACKBONE = "examples.patch_backbone:make"


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A copy, since using a buffer adds to its caches."""
    monkeypatch.chdir(Path(__file__).parents[2])
    return shutil.copytree(RELEASED, tmp_path / "released")


def sha(*arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def total(tensors):
    return pytest.approx(float(sum(tensor.double().abs().sum() for tensor in tensors)))


@pytest.mark.parametrize("name", EXPECTED["buffers"])
def test_a_buffer_opens_whole(files, name):
    found = [
        {"id": e.id, "instruction": e.instruction, "retrievable": e.retrievable, "labels": sorted(e.labels)}
        | {"numbers": sha(e.states, e.actions, *e.labels.values()), "frames": len(list(e.frames()))}
        for e in Store(files / "buffers" / name).episodes
    ]
    assert found == EXPECTED["buffers"][name]
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", str(files / "buffers" / name)])


@pytest.mark.parametrize("name", sorted(EXPECTED["weights"].keys() - {"motion"}))
def test_a_checkpoint_opens_whole(name):
    assert total(Checkpoint.load(RELEASED / "checkpoints" / name).weights().values()) == EXPECTED["weights"][name]


@pytest.mark.parametrize("act", EXPECTED["acts"], ids=lambda act: f"{act['checkpoint']} on {act['buffer']}")
def test_they_act_as_they_did(files, act, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    checkpoint = act["checkpoint"] and files / act["checkpoint"]
    moved = [f"backbone.source={files / 'stock-pi0'}"] * act["buffer"].endswith("pi0")
    policy = Policy.load(checkpoint, files / act["buffer"], "cpu", act["method"], backbone=BACKBONE, overrides=moved)
    episode = policy.buffer.episodes[0]
    images = dict(zip(episode.spec.cameras, next(episode.frames()), strict=True))
    chunk = policy.act(images, episode.states[0], episode.instruction).chunk
    same = np.array(episode.spec.kinds) != "velocity"  # format 1 took a velocity for a target, and shifted it
    assert (np.abs(chunk - act["chunk"]) <= 0.01 * episode.actions.std(0) + 1e-4)[:, same].all()


def test_a_motion_checkpoint_opens_whole():
    planner = ravla.motion.Planner.load(RELEASED / "checkpoints/motion")
    assert total(planner.network.state_dict().values()) == EXPECTED["weights"]["motion"]


def test_a_planner_opens_with_its_settings():
    planner = ravla.planner.Planner.load(RELEASED / "checkpoints/planner", device="cpu")
    assert (planner.model.config.encoder.width, planner.model.config.decoder.rank) == (8, 1)


def test_the_migration_finds_what_one_word_could_not_say(files):
    specs = {name: Store(files / "buffers" / name).spec for name in EXPECTED["buffers"]}
    assert specs["base"].actions == ("absolute", "absolute", "velocity")
    assert specs["pose"].action_units == specs["pose"].state_units == ("", "", "wrapped-rad")
    assert (specs["arm"].actions, specs["gantry"].actions, specs["metaworld"].actions) == ("absolute", "delta", "delta")


def test_a_released_buffer_takes_new_episodes_and_aliases(files):
    store = Store(files / "buffers/arm")
    old = store.episodes[0]
    frames = [next(old.frames())[0]] * len(old)
    store.add(ravla.Episode({"top": frames}, old.states, old.actions, "wave", 20, "arm"))
    store.alias("turn to -90", "turn right")
    store = Store(files / "buffers/arm")
    assert [len(store.ids_of_task(task)) for task in ("lift the cup", "turn to 90", "wave")] == [4, 2, 1]
    assert store.aliases() == {"turn right": "turn to -90"}
