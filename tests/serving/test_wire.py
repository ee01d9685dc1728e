import pickle
import random

import msgpack
import numpy as np
import pytest
from reacher import Reacher, request, taught

from ravla import RavlaError
from ravla.serving import LocalPolicy, MessageError, wire
from ravla.serving.presets import find_preset


def array(**changes):
    entries = {"__ndarray__": True, "data": bytes(8), "dtype": "<f4", "shape": [2]} | changes
    return {key.encode(): value for key, value in entries.items()}


@pytest.mark.parametrize("dtype", ["?", "u1", ">i4", "<f2", "<f8"])
def test_arrays_keep_their_values_type_and_order(dtype):
    sent = np.arange(24).astype(dtype).reshape(2, 3, 4).T
    back = wire.decode(wire.encode({"nested": {"a": sent}}))["nested"]["a"]
    assert back.dtype == sent.dtype and np.array_equal(back, sent)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (pickle.dumps({"state": 1}), "cannot be read"),
        ("text", "text message"),
        (msgpack.packb([1]), "is a list"),
        (msgpack.packb({"a": array(dtype="|O")}), "dtype"),
        (msgpack.packb({"a": array(dtype="f4,f4")}), "dtype"),
        (msgpack.packb({"a": array(shape=[-1])}), "shape"),
        (msgpack.packb({"a": array(shape=[2**40, 2**40])}), "holds 8 bytes"),
        (msgpack.packb({"a": msgpack.ExtType(1, b"")}), "extension"),
        (msgpack.packb({"a": [[[]] * 1000] * 1000}), "over 20000 values"),
        (b"\x91" * 100_000, "cannot be read"),
        (b"\xdd\xff\xff\xff\xff", "cannot be read"),
    ],
    ids=range(11),
)
def test_malformed_messages_are_refused_with_a_reason(content, said):
    with pytest.raises(MessageError, match=said):
        wire.decode(content)


def test_objects_cannot_be_sent():
    with pytest.raises(MessageError, match="Cannot send"):
        wire.encode({"a": np.array([object()])})


def test_fuzzed_bytes_are_decoded_or_refused():
    rng, outcomes = random.Random(0), set()
    valid = wire.encode({"images": {"scene": np.zeros((2, 2, 3), np.uint8)}, "state": np.ones(2), "prompt": "go"})
    for _ in range(20_000):
        content = bytearray(valid)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(content))
            content[at : at + rng.choice([0, 1, 1, 1, 5])] = rng.randbytes(rng.choice([0, 1, 1, 1, 5]))
        try:
            outcomes.add(type(wire.decode(bytes(content))))
        except MessageError:
            outcomes.add(MessageError)
    assert outcomes == {dict, MessageError}


@pytest.mark.filterwarnings("ignore:overflow")
def test_fuzzed_requests_get_finite_actions_or_a_refusal():
    rng, actor, answered = random.Random(0), LocalPolicy(taught()), 0
    odd = [None, True, -1, 3, 2**63, 1e300, float("nan"), "", b"x", [], [[1], []], ["a", "b"], [None, 1], {}, {"a": 1}]
    odd += [np.zeros(shape, kind) for shape in [(), (0,), (2,), (1, 2), (5, 4, 3), (0, 4, 3)] for kind in "?Bd"]
    odd += [array(dtype=value) for value in odd[:15]] + [array(shape=[0, value], data=b"") for value in odd[:15]]
    for _ in range(1500):
        sent = request(Reacher())
        holder = rng.choice([sent, sent, sent["images"]])
        holder[rng.choice(["images", "state", "prompt", "executed", "reset", "scene"])] = rng.choice(odd)
        try:
            reply = find_preset(None).answer(wire.decode(wire.encode(sent)), actor)
        except RavlaError:
            continue
        assert np.isfinite(reply["actions"]).all()
        answered += 1
    assert 0 < answered < 1500
