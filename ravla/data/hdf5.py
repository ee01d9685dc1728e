"""HDF5 recordings: robomimic and LIBERO, with many episodes in a file, and ALOHA, with one."""

import json
import re
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ravla.data.frames import LazyFrames, array_frames, decode_image, holds_images
from ravla.data.options import is_rate
from ravla.data.source import (
    MAX_CHUNK_BYTES,
    Entry,
    Source,
    by_number,
    check_chunks,
    check_width,
    leaving_out,
    require_content,
    short_names,
)
from ravla.episode import Frames
from ravla.errors import ConfigError, DataError
from ravla.files import suggest
from ravla.progress import track

SUFFIXES = (".hdf5", ".h5", ".hdf")
LIBERO_FPS = 20.0


def open_hdf5(path: Path, files: list[Path], split: str | None) -> Source:
    """`files`, which must share a layout, as one data set. A file that cannot be read is reported and left out."""
    source: _Hdf5 | None = None
    unread: list[str] = []
    for name in track(sorted(files, key=by_number), "Reading metadata", len(files)):
        with leaving_out(name, unread), _open(name) as file:
            layout = _layout(file)
            source = source or layout(path)
            if type(source) is not layout:
                kinds = f"{type(source).__name__} and {layout.__name__}"
                raise ConfigError(f"{path} mixes {kinds} files. Give them separately.")
            source.add_file(name, file, split)
    if source is None:
        raise DataError("\n".join(unread[:5]))
    source.problems += unread
    source.finish()
    return source


def _open(path: Path) -> Any:
    return h5py.File(require_content(path), "r", locking=False)  # locks fail on many network file systems


def _layout(file: Any) -> type["_Hdf5"]:
    if "action" in file and "observations" in file:
        return ALOHA
    if not isinstance(data := file.get("data"), h5py.Group):
        raise DataError(
            f"{file.filename} holds {', '.join(list(file)[:10]) or 'nothing'}; expected data/demo_0 "
            "(robomimic, LIBERO) or action and observations (ALOHA). Convert it to one of those, or to LeRobot."
        )
    first = next(iter(data), None)
    return LIBERO if "problem_info" in data.attrs or f"{first}/obs/agentview_rgb" in data else Robomimic


class _Hdf5(Source):
    """Episodes that are each a group of arrays, one row for each step."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, f"{type(self).__name__} HDF5")
        self._groups: dict[tuple[Path, int], str] = {}
        self._images: dict[tuple[Path, int], list[str]] = {}

    @abstractmethod
    def add_file(self, path: Path, file: Any, split: str | None) -> None: ...

    @abstractmethod
    def set_conventions(self, camera_keys: list[str]) -> None: ...

    def add_episode(self, path: Path, number: int, group: Any, actions: str, instruction: str, wanted: str) -> None:
        """List an episode, and those of its arrays whose keys match `wanted`."""
        images = self._images[path, number] = []
        self._groups[path, number] = group.name

        def note(key: str, array: Any) -> None:
            if not isinstance(array, h5py.Dataset) or not array.shape or not re.match(wanted, key):
                return
            if holds_images(array.shape) or _holds_files(key, array):
                images.append(key)
            elif array.ndim <= 2 and array.dtype.kind in "biuf" and key not in self.columns:
                self.columns.append(key)

        group.visititems(note)
        self.entries.append(Entry(path, number, len(group.get(actions, ())), instruction))

    def finish(self) -> None:
        keys = list(dict.fromkeys(key for images in self._images.values() for key in images))
        self.entries = [
            replace(entry, lacks=frozenset(keys).difference(self._images[entry.path, entry.number]))
            for entry in self.entries
        ]
        self.set_conventions(keys)

    def column(self, entry: Entry, key: str) -> np.ndarray:
        with _open(entry.path) as file:
            array = self._array(file, entry, key)
            check_width(key, array.shape[1:])
            return array[()]

    def frames(self, entry: Entry, key: str) -> Frames:
        def read(rows: slice | int) -> Any:
            with _open(entry.path) as file:
                return self._array(file, entry, key)[rows]

        with _open(entry.path) as file:
            array = self._array(file, entry, key)
            if holds_images(array.shape):
                return array_frames(array, read, 0, len(array))
            if array.nbytes > len(array) * MAX_CHUNK_BYTES:
                raise ValueError(f"{key} has shape {array.shape}, which is too large for one image file a step")
            return LazyFrames(len(array), lambda step: decode_image(bytes(read(step))))

    def _array(self, file: Any, entry: Entry, key: str) -> Any:
        if (array := file[self._groups[entry.path, entry.number]].get(key)) is None:
            raise KeyError(key)
        if len(array) != entry.length:
            raise ValueError(f"{key} has {len(array)} rows; expected one for each of its {entry.length} actions")
        check_chunks(array)
        return array


class ALOHA(_Hdf5):
    def add_file(self, path: Path, file: Any, split: str | None) -> None:
        if split is not None:
            raise ConfigError(f"data.split is {split!r}, but ALOHA files have no splits. Use --episodes.")
        digits = re.findall("[0-9]+", path.stem)
        number = int(digits[-1]) if digits else len(self.entries)
        self.add_episode(path, number, file, "action", "", "observations/|.*action")
        # Mobile ALOHA gives RGB to OpenCV's encoder, which expects BGR.
        self.swap_red_blue |= bool(file.attrs.get("compress", False))

    def set_conventions(self, camera_keys: list[str]) -> None:
        self.cameras = short_names(camera_keys, "observations/(images/)?")
        self.state = self.first_present(["observations/qpos"])
        self.action = self.first_present(["action", "base_action"], ["action"])
        self.usual_fps = 50.0


class Robomimic(_Hdf5):
    def add_file(self, path: Path, file: Any, split: str | None) -> None:
        data = file["data"]
        if (fps := _control_rate(_json_attribute(data, "env_args"))) and fps != (self.fps or fps):
            raise ConfigError(f"{path} has the rate {fps:g}, but earlier files {self.fps:g}. Give them separately.")
        self.fps = fps or self.fps
        names = set(data)
        if split is not None:
            if split not in (masks := list(file.get("mask", ()))):
                advice = suggest(split, masks) if masks else "It has none; use --episodes."
                raise ConfigError(f"data.split is {split!r}, but {path} has no such mask. {advice}")
            names &= set(file["mask"][split].asstr()[()])
        for name in sorted(names, key=by_number):
            if not (match := re.fullmatch("demo_([0-9]+)", name)):
                self.problems.append(f"{path} has data/{name}, which is not named demo_<number> and is left out.")
                continue
            with leaving_out(f"Episode {path}#{match[1]}", self.problems):
                if np.all((demo := data[name]).attrs.get("success", True)):
                    self.add_episode(path, int(match[1]), demo, "actions", self.task(path, demo), "obs/|.*action")
                else:
                    self.problems.append(f"Episode {path}#{match[1]} is marked as a failure and is left out.")

    def task(self, path: Path, demo: Any) -> str:
        return str(_json_attribute(demo, "ep_meta").get("lang") or "")

    def set_conventions(self, camera_keys: list[str]) -> None:
        self.cameras = short_names(camera_keys, "obs/")
        arms = [[f"obs/robot{arm}_{part}" for part in ("eef_pos", "eef_quat", "gripper_qpos")] for arm in (0, 1)]
        self.state = self.first_present(arms[0] + arms[1], arms[0], ["obs/eef_pos", "obs/eef_quat", "obs/gripper_pos"])
        self.action = self.first_present(["actions"])


class LIBERO(Robomimic):
    """Read as the common evaluators present the simulator: their camera orientation, state and wording."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._upright: set[Path] = set()

    def add_file(self, path: Path, file: Any, split: str | None) -> None:
        attributes = file["data"].attrs
        # LIBERO's own builder stores each observation after its action. Replayed copies, which lack its
        # attributes, store it before.
        offset = int("env_args" in attributes or "bddl_file_name" in attributes)
        if self.entries and offset != self.action_offset:
            raise ConfigError(f"{self.path} mixes LIBERO's own files with replayed ones. Give them separately.")
        self.action_offset = offset
        if attributes.get("macros_image_convention") in ("opencv", b"opencv"):
            self._upright.add(path)
        super().add_file(path, file, split)

    def task(self, path: Path, demo: Any) -> str:
        if match := re.fullmatch(r"(?:[A-Z_]+_SCENE[0-9]+_)?(.+)_demo", path.stem):
            return match[1].replace("_", " ")
        return str(_json_attribute(demo.parent, "problem_info").get("language_instruction") or "")

    def set_conventions(self, camera_keys: list[str]) -> None:
        super().set_conventions(camera_keys)
        usual = {"agentview_rgb": "scene", "eye_in_hand_rgb": "wrist"}
        self.cameras = {usual.get(name, name): key for name, key in self.cameras.items()}
        self.state = self.first_present(["obs/ee_states", "obs/gripper_states"])
        self.robot, self.fps = "libero", self.fps or LIBERO_FPS

    def frames(self, entry: Entry, key: str) -> Frames:
        stored, rows = super().frames(entry, key), 1 if entry.path in self._upright else -1
        return LazyFrames(len(stored), lambda step: stored[step][::rows, ::-1])


def _holds_files(key: str, array: Any) -> bool:
    """Whether each row is an image file: padded bytes, or a byte string."""
    encoded = (array.ndim == 2 and array.dtype == np.uint8) or (array.ndim == 1 and array.dtype.kind in "OSV")
    return encoded and bool(re.search("image|rgb", key)) and "depth" not in key


def _json_attribute(group: Any, name: str) -> dict[str, Any]:
    return dict(json.loads(group.attrs[name])) if name in group.attrs else {}


def _control_rate(env_args: dict[str, Any]) -> float | None:
    """robosuite stores the rate; Isaac Lab stores its physics step and how many make one control step."""
    simulation = env_args.get("sim_args") or {}
    if is_rate(rate := (env_args.get("env_kwargs") or {}).get("control_freq")):
        return float(rate or 0)
    if is_rate(simulation.get("dt")) and is_rate(simulation.get("decimation")):
        return round(1 / (simulation["dt"] * simulation["decimation"]), 3)
    return None
