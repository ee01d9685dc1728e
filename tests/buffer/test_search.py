"""Search against brute force, and observations that cannot be searched for."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from toy_arm import BACKBONE, TASKS, demonstration, look, open_buffer, save_checkpoint

from ravla import Buffer, RobotSpec
from ravla.buffer import search
from ravla.buffer.frames import square
from ravla.core.errors import ConfigError, EmptyBufferError, ObservationError, RobotError

IMAGES, STATE = look(demonstration(0), 0)


def pretend_macos(monkeypatch):
    """Only the search sees the platform, and importing FAISS fails."""
    monkeypatch.setattr(search, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(sys.modules, "faiss", None)


@pytest.mark.parametrize("macos", [False, True])
@pytest.mark.parametrize("exact", [True, False])
def test_a_task_is_searched_alone_and_no_missing_hit_is_read_as_the_last_row(monkeypatch, exact, macos):
    if macos:
        pretend_macos(monkeypatch)
    monkeypatch.setattr(search, "APPROXIMATE_ABOVE", 1000 if exact else 10)
    monkeypatch.setattr(search, "PROBES", 1)
    buffer, shown = open_buffer(None), [demonstration(seed, steps=100) for seed in range(4)]
    ids = buffer.add(shown, {"image_size": 32})
    for instruction, allowed in ((TASKS[0], ids[0::2]), (TASKS[1], ids[1::2]), (None, ids)):
        hits = buffer.search(*look(shown[1], 40), instruction, k=10**9)
        assert {hit.episode for hit in hits} <= set(allowed) and all(-1 <= hit.similarity <= 1.001 for hit in hits)
        assert len(set(hits)) == len(hits) and (len(hits) == 25 * len(allowed)) == exact
        assert ((hits[0].episode, hits[0].frame) == (ids[1], 40)) == (ids[1] in allowed)


@pytest.mark.skipif(sys.platform == "darwin", reason="FAISS cannot be loaded beside torch")
@pytest.mark.parametrize("lists", [1, 20, 300])
def test_macos_codes_and_searches_an_inverted_file_as_faiss_does(monkeypatch, lists):
    keys = np.random.default_rng(0).normal(size=(2000, 16)).astype(np.float32)
    coded = search.Coded.fit(keys, lists)
    theirs, points = coded.empty_index(), keys @ coded.axes
    pretend_macos(monkeypatch)
    ours, codes = coded.empty_index(), theirs.sa_encode(points)
    assert (ours.sa_encode(points) == codes).mean() > 0.999
    for index in (theirs, ours):
        index.add_sa_codes(codes)
    for query in points[:20, None]:
        assert ours.search(query, 5)[1].tolist() == theirs.search(query, 5)[1].tolist()


def test_episodes_marked_so_are_never_retrieved():
    buffer = open_buffer(None)
    buffer.add([demonstration(0, retrievable=False)])
    with pytest.raises(EmptyBufferError):
        buffer.search(IMAGES, STATE)
    [other] = buffer.add([demonstration(2)])
    assert {hit.episode for hit in buffer.search(IMAGES, STATE, k=99)} == {other}


@pytest.mark.parametrize(
    ("images", "state", "message"),
    [
        ({"front": IMAGES["top"]}, STATE, r"\['front'\].*\['top'\].*data.cameras"),
        ({"top": IMAGES["top"] / 255}, STATE, "expected uint8"),
        ({"top": IMAGES["top"].transpose(2, 0, 1)}, STATE, "channels last"),
        (IMAGES, STATE[:2], "has 3 values"),
        (IMAGES, [0, np.nan, 0], r"state\[1\] is nan"),
    ],
)
def test_a_bad_observation_is_refused(images, state, message):
    buffer = open_buffer(None)
    buffer.add([demonstration(0)])
    with pytest.raises(ObservationError, match=message):
        buffer.search(images, state)
    with pytest.raises(ConfigError, match="k is 0"):
        buffer.search(IMAGES, STATE, k=0)


def test_cameras_bind_by_name_whatever_their_order():
    top, wrist = demonstration(0).images["top"], demonstration(1).images["top"]
    buffer = open_buffer(None)
    orders = {"top": top, "wrist": wrist}, {"wrist": wrist, "top": top}
    assert len(set(buffer.add([demonstration(0, images=images) for images in orders]))) == 1
    [hit] = buffer.search({"wrist": wrist[8], "spare": top[0], "top": top[8]}, STATE)
    assert hit.frame == 8 and hit.similarity > 0.99


@pytest.mark.parametrize(("rule", "top", "left"), [("pad", 0, 100), ("crop", 200, 200), ("stretch", 200, 100)])
def test_resize_rules(rule, top, left):
    frame = np.full((40, 160, 3), 200, np.uint8)
    frame[:, :40] = 100
    small = square(frame, RobotSpec("toy", ("top",), 20, 3, 3, resize=rule, image_size=32))
    assert (small.shape, small[0, 16, 0], small[16, 0, 0]) == ((32, 32, 3), top, left)


@pytest.mark.parametrize("column", ["states", "actions"])
def test_demonstrations_in_other_units_than_the_checkpoints_are_refused(indexed, tmp_path, column):
    buffer = Buffer.open(None, save_checkpoint(tmp_path / "model", open_buffer(indexed)), backbone=BACKBONE)
    percent = demonstration(8, **{column: getattr(demonstration(8), column) * (1, 1, 100)})
    with pytest.raises(RobotError, match=rf"{column[:-1]}\[2\] from .* to .* the checkpoint knows .* from .* to"):
        buffer.add([demonstration(7), percent])
    assert buffer.episodes == []


def test_deltas_are_not_used_with_a_checkpoint_of_absolute_actions(indexed, tmp_path):
    model = save_checkpoint(tmp_path / "model", open_buffer(indexed))
    open_buffer(tmp_path / "deltas").add([demonstration(0)], {"actions": "delta"})
    with pytest.raises(RobotError, match="actions is delta against absolute"):
        Buffer.open(tmp_path / "deltas", model, backbone=BACKBONE).search(IMAGES, STATE)
