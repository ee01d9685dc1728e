import json
import struct
import zlib
from dataclasses import replace

import google_crc32c
import numpy as np
import pytest
import recordings as make
from recordings import assert_aligned

from ravla.core.errors import ConfigError, DataError
from ravla.data import ReadOptions, open_dataset

OPTIONS = ReadOptions(fps=5, action=["action/arm", "action/mode"])


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def feature(values):
    if isinstance(values, np.ndarray):
        return field(2, field(1, values.astype("<f4").tobytes()))
    if isinstance(values[0], bytes):
        return field(1, b"".join(field(1, value) for value in values))
    return field(3, field(1, b"".join(map(varint, values))))


def checksum(content):
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def record(number, changes=None):
    images = [make.encode(image) for image in make.frames(number, 4)]
    values = {
        "steps/is_first": [1, 0, 0, 0],
        "steps/action/arm": make.actions(number, 4),
        "steps/action/mode": [-1, 0, 300, 1],
        "steps/observation/state": [zlib.compress(row.astype("<f8").tobytes()) for row in make.states(number, 4)],
        "steps/observation/natural_language_instruction": [b"wipe the table"] * 4,
        "steps/observation/front": images,
        "steps/observation/side": images if number == 1 else images[:1] * 4,
        "episode_metadata/has_front": [0],
        "episode_metadata/has_side": [int(number == 1)],
    } | (changes or {})
    payload = field(1, b"".join(field(1, field(1, k.encode()) + field(2, feature(v))) for k, v in values.items()))
    return (length := struct.pack("<Q", len(payload))) + checksum(length) + payload + checksum(payload)


def group(**features):
    return {"featuresDict": {"features": features}}


def tensor(dtype, *shape, encoding="none"):
    return {"tensor": {"dtype": dtype, "shape": {"dimensions": list(map(str, shape))}, "encoding": encoding}}


@pytest.fixture
def shards(tmp_path):
    image = {"image": {"shape": {"dimensions": ["16", "24", "3"]}}}
    observation = group(front=image, side=image, state=tensor("float64", 3, encoding="zlib"))
    step = group(action=group(arm=tensor("float32", 2), mode=tensor("int32")), observation=observation)
    (tmp_path / "features.json").write_text(json.dumps(group(steps={"sequence": {"feature": step}})))
    splits = [{"name": "val", "shardLengths": ["1"]}, {"name": "train", "shardLengths": ["2", "2"]}]
    (tmp_path / "dataset_info.json").write_text(json.dumps({"name": "wipe", "splits": splits}))
    paths = [tmp_path / f"wipe-train.tfrecord-0000{shard}-of-00002" for shard in (0, 1)]
    for shard, path in enumerate(paths):
        path.write_bytes(record(2 * shard) + record(2 * shard + 1))
    return paths


def test_episodes_are_read_through_the_shards(tmp_path, shards):
    dataset = open_dataset(tmp_path, OPTIONS)
    assert (dataset.format, dataset.tasks, dataset.lengths) == ("RLDS", ["wipe the table"], [4] * 4)
    for number, episode in enumerate(dataset):
        assert_aligned(episode, number, range(4))
        assert episode.actions[:, 2].tolist() == [-1, 0, 300, 1]


def test_placeholder_cameras_are_not_read(tmp_path, shards):
    assert open_dataset(tmp_path).cameras == ["front"]
    (episode,) = open_dataset(tmp_path, ReadOptions(fps=5, action=["arm"], cameras={"scene": "side"}))
    assert_aligned(episode, 1, range(4))


def test_an_action_in_parts_and_the_rate_are_asked_for(tmp_path, shards):
    with pytest.raises(ConfigError, match=r"(?s)action/arm, action/mode.*--fps"):
        open_dataset(tmp_path).load(0)
    with pytest.raises(ConfigError, match="val, train"):
        open_dataset(tmp_path, ReadOptions(split="test"))


def test_a_partial_download_keeps_the_episodes_numbers(tmp_path, shards):
    shards[0].unlink()
    shards[1].write_bytes(shards[1].read_bytes()[:-30])
    (episode,) = dataset = open_dataset(tmp_path, OPTIONS)
    assert episode.source.endswith("#2")
    assert "shards are missing: 0" in dataset.problems[1]
    assert "Episodes 3 to 3 are left out" in dataset.problems[2]


@pytest.mark.parametrize(
    "changes",
    [
        {"episode_metadata/language_instruction": [b"dry the cup"]},
        {"steps/observation/natural_language_instruction": [b"wipe the table"] * 2 + [b"dry the cup"] * 2},
    ],
)
def test_a_task_in_doubt_is_refused_until_it_is_settled(tmp_path, shards, changes):
    shards[0].write_bytes(record(0, changes) + record(1))
    with pytest.raises(DataError, match=r"'wipe the table'.*'dry the cup'.*data.task_from=rows"):
        open_dataset(tmp_path, OPTIONS).load(0)
    assert open_dataset(tmp_path, replace(OPTIONS, task_from="rows")).load(0).instruction == "wipe the table"


def test_a_placeholder_for_the_last_action_is_not_taught(tmp_path, shards):
    actions = {"steps/action/arm": make.actions(1, 4) * [[1], [1], [1], [0]], "steps/action/mode": [1, 1, 1, 0]}
    shards[0].write_bytes(record(0) + record(1, actions | {"steps/is_last": [0, 0, 0, 1]}))
    dataset = open_dataset(tmp_path, OPTIONS)
    assert dataset.lengths == [4, 3, 4, 4]
    assert_aligned(dataset.load(1), 1, range(3))
    assert dataset.load(1).action_names == ("action/arm[0]", "action/arm[1]", "action/mode")


def test_a_changed_number_is_caught_by_the_checksum(tmp_path, shards):
    shards[0].write_bytes(shards[0].read_bytes().replace(struct.pack("<f", -3), struct.pack("<f", 99), 1))
    dataset = open_dataset(tmp_path, OPTIONS)
    with pytest.raises(DataError, match=r"#0 .*checksum"):
        dataset.load(0)
    assert_aligned(dataset.load(1), 1, range(4))
