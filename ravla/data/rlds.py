"""RLDS data sets, such as Open X-Embodiment's, as TensorFlow Datasets stores them."""

import math
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ravla.core.errors import ConfigError, DataError
from ravla.core.files import suggest
from ravla.core.progress import track
from ravla.data import tfrecord
from ravla.data.frames import LazyFrames, decode_image
from ravla.data.hdf5 import LIBERO_FPS
from ravla.data.labels import Claims
from ravla.data.options import ReadOptions
from ravla.data.reader import Entry, Reader, leaving_out, read_json, reading, short_names, spans
from ravla.data.tfrecord import Span
from ravla.robots.episode import Frames
from ravla.robots.spec import MAX_DIMENSIONS

_INSTRUCTIONS = {
    "rows": (
        "steps/language_instruction",
        "steps/observation/natural_language_instruction",
        "steps/observation/language_instruction",
    ),
    "metadata": ("episode_metadata/language_instruction",),
}
_BOOKKEEPING = ("is_first", "is_last", "is_terminal", "reward", "discount")


class Rlds(Reader):
    """One split. Episodes are numbered through its shards, whether or not all of those are present."""

    description = "an RLDS folder (with dataset_info.json and features.json)"
    marker = "features.json"
    has_splits = True
    format = "RLDS"
    searched = "the image features of its steps"
    optional_cameras = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._claims: dict[int, Claims] = {}
        self._records: dict[int, Span] = {}
        self._verified: Entry | None = None
        with reading(path / "features.json"):
            self._read_features(read_json(path / "features.json")["featuresDict"]["features"]["steps"])
        with reading(path / "dataset_info.json"):
            info = read_json(path / "dataset_info.json")
            splits = {part["name"]: [int(count) for count in part["shardLengths"]] for part in info["splits"]}
            chosen = options.split or ("train" if "train" in splits else next(iter(splits)))
        if chosen not in splits:
            raise ConfigError(f"data.split is {chosen!r}, but {path} has no such split. {suggest(chosen, [*splits])}")
        if options.split is None and len(splits) > 1:
            self.problems.append(f"Only the split {chosen} is read, of {', '.join(splits)}; data.split picks another.")
        self._list_entries(chosen, splits[chosen])
        if str(info.get("name")).startswith("libero_"):  # OpenVLA's copies, already turned as evaluators expect
            usual = {"image": "scene", "wrist_image": "wrist"}
            self.cameras = {usual.get(name, name): key for name, key in self.cameras.items()}
            self.robot, self.usual_fps = "libero", LIBERO_FPS
        if padded := [entry.number for entry in self.entries if entry.padding]:
            self.problems.append(f"The last step, whose action is a placeholder, is left out of {spans(padded)}.")

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return super().recognises(path) and (path / "dataset_info.json").is_file()

    def _read_features(self, steps: dict[str, Any]) -> None:
        # Newer versions of TensorFlow Datasets call the sequence a dataset.
        leaves = dict(_leaves((steps.get("sequence") or steps["dataset"])["feature"]))
        self._tensors = {
            key: leaf["tensor"]
            for key, leaf in leaves.items()
            if re.match("u?int|float|bool", leaf.get("tensor", {}).get("dtype", ""))
            and 0 < math.prod(_shape(leaf["tensor"])) <= MAX_DIMENSIONS
            and key not in _BOOKKEEPING
        }
        self.columns = sorted(self._tensors)
        images = sorted(key for key, leaf in leaves.items() if _shape(leaf.get("image", {}))[-1:] in ([3], [4]))
        self.cameras = short_names(images, "observation/")
        for key, leaf in leaves.items():
            if key not in images and key not in self._tensors:
                shape = _shape(leaf.get("image") or leaf.get("tensor") or {})
                if not self.leave_out_if_stream(key, shape) and "image" in leaf:
                    self.note_camera(f"{key} is not a colour image and is left out.")
        self.state = self.first_present(["observation/state"], ["observation/proprio"])
        self.action = self.first_present(["action"])

    def _list_entries(self, split: str, counts: list[int]) -> None:
        pattern = re.compile(rf".*-{re.escape(split)}\.tfrecord-([0-9]+)-of-[0-9]+")
        shards = {int(match[1]): path for path in self.path.iterdir() if (match := pattern.fullmatch(path.name))}
        if absent := [shard for shard in range(len(counts)) if shard not in shards]:
            lost = f"{sum(counts[shard] for shard in absent)} of the {sum(counts)} listed episodes"
            self.problems.append(f"{lost} are left out, as these shards are missing: {spans(absent)}.")
        first = 0
        for shard, count in track(enumerate(counts), "Reading metadata", len(counts)):
            if shard in shards:
                self._list_shard(shards[shard], range(first, first + count))
            first += count

    def _list_shard(self, path: Path, numbers: range) -> None:
        found = 0
        try:
            with reading(path), path.open("rb") as file:
                for record in tfrecord.records(path):
                    if found == len(numbers):
                        raise ValueError(f"it has more than the {found} episodes that dataset_info.json lists")
                    self._records[number := numbers[found]] = record
                    with leaving_out(f"Episode {path}#{number}", self.problems):
                        self.entries.append(self._describe(file, path, number, record))
                    found += 1
                if found < len(numbers):
                    raise ValueError(f"it has {found} of its {len(numbers)} episodes")
        except DataError as error:
            lost = f"Episodes {numbers[found]} to {numbers[-1]} are left out. " if found < len(numbers) else ""
            self.problems.append(f"{lost}{error}")

    def _describe(self, file: BinaryIO, path: Path, number: int, record: Span) -> Entry:
        features = tfrecord.features(file, record)

        def values(key: str) -> list[Any]:
            return tfrecord.values(file, features[key]) if key in features else []

        def is_placeholder(name: str, key: str) -> bool:
            """Bridge repeats one image for an unused camera and marks it, but some copies mark real cameras too."""
            if values(f"episode_metadata/has_{name}") != [0]:
                return False
            images = tfrecord.byte_strings(file, features[f"steps/{key}"])
            return not images or images[0].read(file) == images[-1].read(file)

        def tasks(keys: tuple[str, ...]) -> list[str]:
            texts = ([text.decode() for text in dict.fromkeys(values(key)) if isinstance(text, bytes)] for key in keys)
            return next((found for found in texts if any(map(str.strip, found))), [])

        self._claims[number] = {origin: tasks(keys) for origin, keys in _INSTRUCTIONS.items()}
        unused = frozenset(key for name, key in self.cameras.items() if is_placeholder(name, key))
        length = len(tfrecord.values(file, features["steps/is_first"]))
        padded = length > 2 and values("steps/is_last")[-1:] == [1] and self._ends_on_zeros(values, length)
        return Entry(path, number, length, lacks=unused, padding=int(padded))

    def _ends_on_zeros(self, values: Callable[[str], list[Any]], length: int) -> bool:
        """RLDS gives the last step's action no meaning. Some writers store a real one there, and others zeros."""
        keys = [key for key in self._tensors if re.match("action(/|$)", key) and "terminate" not in key]
        with suppress(ValueError, zlib.error):  # loading it reports the damage
            actions = np.hstack([self._numbers(key, values(f"steps/{key}"), length) for key in keys])
            return bool(actions[-2].any() and not actions[-1].any())
        return False

    def claims(self, entry: Entry, fetch: bool) -> Claims:
        return self._claims[entry.number]

    def column(self, entry: Entry, key: str) -> np.ndarray:
        with entry.path.open("rb") as file:
            return self._numbers(key, tfrecord.values(file, self._feature(file, entry, key)), entry.length)

    def _numbers(self, key: str, values: list[Any], length: int) -> np.ndarray:
        tensor = self._tensors[key]
        width, encoding = math.prod(_shape(tensor)), tensor.get("encoding", "none").lower()
        if encoding == "zlib":
            values = [zlib.decompressobj().decompress(value, 8 * width + 8) for value in values]
        numbers = np.array(values) if encoding == "none" else np.frombuffer(b"".join(values), tensor["dtype"])
        if numbers.size != length * width:
            raise ValueError(f"{key} has {numbers.size} numbers; expected {width} for each of {length} steps")
        return numbers.reshape(length, width)

    def frames(self, entry: Entry, key: str) -> Frames:
        with entry.path.open("rb") as file:
            images = tfrecord.byte_strings(file, self._feature(file, entry, key))

        def read(step: int) -> np.ndarray:
            with entry.path.open("rb") as file:
                return decode_image(images[step].read(file))

        return LazyFrames(len(images), read)

    def _feature(self, file: BinaryIO, entry: Entry, key: str) -> Span:
        if self._verified is not entry:
            tfrecord.verify(file, self._records[entry.number])
            self._verified = entry
        return tfrecord.features(file, self._records[entry.number])[f"steps/{key}"]


def _leaves(feature: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for name, child in feature["featuresDict"]["features"].items():
        if "featuresDict" in child:
            yield from _leaves(child, f"{prefix}{name}/")
        else:
            yield prefix + name, child


def _shape(tensor: dict[str, Any]) -> list[int]:
    return [int(size) for size in tensor.get("shape", {}).get("dimensions", ())]
