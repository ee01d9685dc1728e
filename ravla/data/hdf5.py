"""HDF5 recordings: robomimic and LIBERO, with many episodes in a file, and ALOHA, with one."""

import json
import re
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ravla.core.errors import ConfigError, DataError
from ravla.core.files import suggest
from ravla.core.progress import track
from ravla.data.frames import LazyFrames, array_frames, decode_image, holds_images
from ravla.data.hdf5_arrays import check_filters, check_within, check_written, holds_files, is_cut, open_file
from ravla.data.labels import Claims
from ravla.data.names import from_attributes
from ravla.data.options import ReadOptions, is_rate
from ravla.data.reader import (
    MAX_CHUNK_BYTES,
    CutShortError,
    Entry,
    Reader,
    by_number,
    check_chunks,
    check_width,
    children,
    leaving_out,
    short_names,
)
from ravla.robots.episode import Frames

_SUFFIXES = (".hdf5", ".h5", ".hdf")
LIBERO_FPS = 20.0
_NOT_OBSERVED = re.compile(r"(states|initial_state|next_\w+|rewards|dones|compress_len)(/|$)")
_OBSERVED = ("obs/", "observations/")
_CLOCK = re.compile(r"(obs/|observations/)?(timestamps?|time)")


def _files(path: Path) -> list[Path]:
    candidates = children(path) if path.is_dir() else [path]
    return [file for file in candidates if file.suffix.lower() in _SUFFIXES and not file.is_dir()]


def _require_demos(file: Any) -> None:
    """Only a file of several episodes can have whole ones before a cut."""
    with suppress(KeyError, OSError, RuntimeError):
        if list(file["data"]):
            return
    raise ValueError("it is cut short or was never closed")


def _layout(file: Any) -> type["Hdf5"]:
    if "action" in file and "observations" in file:
        return ALOHA
    if not isinstance(data := file.get("data"), h5py.Group):
        raise DataError(
            f"{file.filename} holds {', '.join(list(file)[:10]) or 'nothing'}; expected data/demo_0 "
            "(robomimic, LIBERO) or action and observations (ALOHA). Convert it to one of those, or to LeRobot."
        )
    first = next(iter(data), None)
    return LIBERO if "problem_info" in data.attrs or f"{first}/obs/agentview_rgb" in data else Robomimic


class Hdf5(Reader):
    """Episodes that are each a group of arrays, one row for each step."""

    description = "a LIBERO, robomimic or ALOHA HDF5 file, or a folder of them"
    has_splits = True
    searched = "any group of an episode, apart from next_obs and the simulator's states"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.format = f"{type(self).__name__} HDF5"
        self._groups: dict[tuple[Path, int], str] = {}
        self._images: dict[tuple[Path, int], list[str]] = {}

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_files(path))

    @classmethod
    def open(cls, path: Path, options: ReadOptions) -> Reader:
        """The files, which must share a layout, as one data set. One that cannot be read is reported and left out."""
        reader: Hdf5 | None = None
        unread: list[str] = []
        for name in track(files := _files(path), "Reading metadata", len(files)):
            with leaving_out(name, unread), open_file(name) as file:
                if is_cut(file):
                    _require_demos(file)
                    unread.append(f"{name} is cut short or was never closed; only its whole episodes are read.")
                layout = _layout(file)
                reader = reader or layout(path, options)
                if type(reader) is not layout:
                    kinds = f"{type(reader).__name__} and {layout.__name__}"
                    raise ConfigError(f"{path} mixes {kinds} files. Give them separately.")
                reader.add_file(name, file)
        if reader is None:
            raise DataError("\n".join(unread[:5]))
        reader.problems += unread
        reader.finish()
        return reader

    @abstractmethod
    def add_file(self, path: Path, file: Any) -> None: ...

    @abstractmethod
    def set_conventions(self, camera_keys: list[str]) -> None: ...

    def add_episode(self, entry: Entry, group: Any) -> None:
        """List an episode and its arrays."""
        images = self._images[entry.path, entry.number] = []
        self._groups[entry.path, entry.number] = group.name

        def note(key: str, array: Any) -> None:
            if not isinstance(array, h5py.Dataset) or not array.shape or _NOT_OBSERVED.match(key):
                return
            if is_cut(group.file):
                check_within(key, array, entry.path.stat().st_size)
            expected = key.startswith(_OBSERVED) or "action" in key or len(array) == entry.length
            if holds_images(array.shape) or holds_files(key, array):
                if expected:
                    images.append(key)
                elif entry.length:
                    self.note_camera(f"{key} is left out where it does not have one frame for each action.")
            elif array.ndim > 2:
                self.leave_out_if_stream(key, array.shape[1:])
            elif expected and array.dtype.kind in "biuf" and key not in self.columns:
                self.columns.append(key)
                self.names[key] = from_attributes(array.attrs)

        group.visititems(note)
        self.entries.append(entry)

    def set_rate(self, path: Path, fps: float | None) -> None:
        if fps and fps != (self.fps or fps):
            raise ConfigError(f"{path} has the rate {fps:g}, but earlier files {self.fps:g}. Give them separately.")
        self.fps = fps or self.fps

    def finish(self) -> None:
        keys = list(dict.fromkeys(key for images in self._images.values() for key in images))
        self.entries = [
            replace(entry, lacks=frozenset(keys).difference(self._images[entry.path, entry.number]))
            for entry in self.entries
        ]
        self.set_conventions(keys)

    def column(self, entry: Entry, key: str) -> np.ndarray:
        with open_file(entry.path) as file:
            array = self._array(file, entry, key)
            check_width(key, array.shape[1:])
            check_written(key, array)
            return array[()]

    def timestamps(self, entry: Entry) -> np.ndarray | None:
        key = next(filter(_CLOCK.fullmatch, self.columns), None)
        if key is None or (times := self.column(entry, key)).size != entry.length:
            return None
        return times if np.median(np.diff(times.ravel().astype(float))) < 1 else None  # else not in seconds

    def frames(self, entry: Entry, key: str) -> Frames:
        def read(rows: slice | int) -> Any:
            with open_file(entry.path) as file:
                return self._array(file, entry, key)[rows]

        with open_file(entry.path) as file:
            array = self._array(file, entry, key)
            if holds_images(array.shape):
                frames = array_frames(array, read, 0, len(array))
            elif array.nbytes > len(array) * MAX_CHUNK_BYTES:
                raise ValueError(f"{key} has shape {array.shape}, which is too large for one image file a step")
            else:
                frames = LazyFrames(len(array), lambda step: decode_image(bytes(read(step))))
            check_written(key, array)
            return frames

    def _array(self, file: Any, entry: Entry, key: str) -> Any:
        if (array := file[self._groups[entry.path, entry.number]].get(key)) is None:
            raise CutShortError(f"it lacks {key!r}")
        if len(array) != entry.length:
            raise CutShortError(f"{key} has {len(array)} rows; expected one for each of its {entry.length} actions")
        check_chunks(array)
        check_filters(key, array)
        return array


class ALOHA(Hdf5):
    def add_file(self, path: Path, file: Any) -> None:
        if (split := self.options.split) is not None:
            raise ConfigError(f"data.split is {split!r}, but ALOHA files have no splits. Use --episodes.")
        digits = re.findall("[0-9]+", path.stem)
        number = int(digits[-1]) if digits else len(self.entries)
        rates = (np.ravel(file.attrs[name])[0] for name in ("fps", "frame_rate", "control_freq") if name in file.attrs)
        self.set_rate(path, next((float(rate) for rate in rates if is_rate(rate)), None))
        # Mobile ALOHA gives RGB to OpenCV's encoder, which expects BGR.
        swap = bool(file.attrs.get("compress", False))
        self.add_episode(Entry(path, number, len(file["action"]), swap_red_blue=swap), file)

    def set_conventions(self, camera_keys: list[str]) -> None:
        self.cameras = _camera_names(camera_keys, "observations/(images/)?")
        self.state = self.first_present(["observations/qpos"])
        self.action = self.first_present(["action", "base_action"], ["action"])
        self.usual_fps = 50.0


class Robomimic(Hdf5):
    def add_file(self, path: Path, file: Any) -> None:
        data = file["data"]
        self.set_rate(path, _control_rate(_json_attribute(data, "env_args")))
        names = set(data)
        if (split := self.options.split) is not None:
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
                    self.add_episode(Entry(path, int(match[1]), len(demo.get("actions", ())), self.task(demo)), demo)
                else:
                    self.problems.append(f"Episode {path}#{match[1]} is marked as a failure and is left out.")

    def task(self, demo: Any) -> str:
        return str(_json_attribute(demo, "ep_meta").get("lang") or "")

    def set_conventions(self, camera_keys: list[str]) -> None:
        self.cameras = _camera_names(camera_keys, "obs/")
        arms = [[f"obs/robot{arm}_{part}" for part in ("eef_pos", "eef_quat", "gripper_qpos")] for arm in (0, 1)]
        self.state = self.first_present(arms[0] + arms[1], arms[0], ["obs/eef_pos", "obs/eef_quat", "obs/gripper_pos"])
        self.action = self.first_present(["actions"])


class LIBERO(Robomimic):
    """Read as the common evaluators present the simulator: their camera orientation, state and wording."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._upright: set[Path] = set()

    def add_file(self, path: Path, file: Any) -> None:
        attributes = file["data"].attrs
        # LIBERO's own builder stores each observation after its action. Replayed copies, which lack its
        # attributes, store it before.
        offset = int("env_args" in attributes or "bddl_file_name" in attributes)
        if self.entries and offset != self.action_offset:
            raise ConfigError(f"{self.path} mixes LIBERO's own files with replayed ones. Give them separately.")
        self.action_offset = offset
        if attributes.get("macros_image_convention") in ("opencv", b"opencv"):
            self._upright.add(path)
        super().add_file(path, file)

    def task(self, demo: Any) -> str:
        with suppress(ValueError):  # the file's name will do
            return str(_json_attribute(demo.parent, "problem_info").get("language_instruction") or "")
        return ""

    def claims(self, entry: Entry, fetch: bool) -> Claims:
        """Evaluators word a task as its file's name does. The stored text may be a rewording, but not another task."""
        if not (match := re.fullmatch(r"(?:[A-Z_]+_SCENE[0-9]+_)?(.+)_demo", entry.path.stem)):
            return super().claims(entry, fetch)
        named = match[1].replace("_", " ")
        ours, stored = (re.findall(r"\w+", text.casefold()) for text in (named, entry.instruction))
        reworded = ours[:1] == stored[:1] and 2 * len(set(ours) & set(stored)) >= len(set(ours))
        return {"filename": [named], "metadata": [] if reworded else [entry.instruction]}

    def set_conventions(self, camera_keys: list[str]) -> None:
        super().set_conventions(camera_keys)
        usual = {"agentview_rgb": "scene", "eye_in_hand_rgb": "wrist"}
        self.cameras = {usual.get(name, name): key for name, key in self.cameras.items()}
        self.state = self.first_present(["obs/ee_states", "obs/gripper_states"])
        self.robot, self.fps = "libero", self.fps or LIBERO_FPS

    def frames(self, entry: Entry, key: str) -> Frames:
        stored, rows = super().frames(entry, key), 1 if entry.path in self._upright else -1
        return LazyFrames(len(stored), lambda step: stored[step][::rows, ::-1])


def _camera_names(keys: list[str], usual: str) -> dict[str, str]:
    """Without the `usual` group, or any other that holds cameras unless two names would then be the same."""
    names = short_names(keys, f"({usual}|[^/]+/)")
    return short_names(keys, usual) if list(names) == keys else names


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
