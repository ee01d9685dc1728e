"""What a π0's numbers mean for one robot: how states and actions are normalised, and the order of its cameras."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors
import torch
import torch.nn.functional as F
from torch import Tensor

from ravla.core.errors import CheckpointError, ConfigError, RobotError
from ravla.core.files import suggest
from ravla.models.backbones.pi0.release import Release, read_json
from ravla.robots.spec import RobotSpec

PROCESSOR, PIPELINE = "processor_config.json", "policy_preprocessor.json"  # of transformers, and of LeRobot
RANGES = {"MIN_MAX": ("min", "max"), "QUANTILES": ("q01", "q99"), "QUANTILE10": ("q10", "q90")}  # mapped to ±1
CONSTANT = 1e-6  # a dimension with a smaller scale never moved; it reads as 0, where dividing would blow it up
REFIT = "To train it for this robot, give `ravla train` pi0.statistics=buffer."


@dataclass(frozen=True)
class Normaliser:
    """π0 sees (value - centre) / scale, padded with zeros. `relative` actions first have the state subtracted."""

    state_centre: list[float]
    state_scale: list[float]
    action_centre: list[float]
    action_scale: list[float]
    relative: list[bool]

    @classmethod
    def read(cls, release: Release) -> "Normaliser":
        try:
            if (release.folder / PIPELINE).is_file():
                state, action, relative = _from_lerobot(release)
            else:
                saved = read_json(release.folder / PROCESSOR) if (release.folder / PROCESSOR).is_file() else {}
                state, action = (_affine(saved, f"{name}_", "MEAN_STD") for name in ("state", "actions"))
                relative = [False] * len(action[0])
        except (LookupError, TypeError, ValueError, AttributeError, OSError, safetensors.SafetensorError) as error:
            raise CheckpointError(
                f"{release.source} has no usable normalisation statistics ({error}); expected those of its training "
                f"data in {PROCESSOR}, or in the file that {PIPELINE} names. {REFIT}"
            ) from error
        return cls(*state, *action, relative)

    def state(self, states: Tensor, size: int) -> Tensor:
        """(B, S) in the robot's units as π0's (B, size)."""
        return _normalise(states, self.state_centre, self.state_scale, size)

    def actions(self, chunks: Tensor, states: Tensor, size: int) -> Tensor:
        """(B, horizon, A) in the robot's units as π0's (B, horizon, size)."""
        return _normalise(chunks - self._anchor(states), self.action_centre, self.action_scale, size)

    def in_units(self, chunks: Tensor, states: Tensor) -> Tensor:
        """The inverse of `actions`."""
        centre, scale = states.new_tensor(self.action_centre), states.new_tensor(self.action_scale)
        return chunks[..., : len(centre)] * scale + centre + self._anchor(states)

    def _anchor(self, states: Tensor) -> Tensor:
        return F.pad(states, (0, len(self.relative) - states.shape[1]))[:, None] * states.new_tensor(self.relative)


def require_fit(statistics: Normaliser, architecture: Any, spec: RobotSpec) -> None:
    """Raise unless a π0 of this architecture, with these statistics, can drive the robot."""
    sizes, room = (spec.state_dim, spec.action_dim), (architecture.max_state_dim, architecture.max_action_dim)
    robot = f"The robot {spec.name!r} has {sizes[0]} state values and {sizes[1]} actions"
    if sizes[0] > room[0] or sizes[1] > room[1]:
        raise RobotError(f"{robot}, but this π0 has room for {room[0]} and {room[1]}. Use ravla's own expert.")
    if sizes != (known := (len(statistics.state_centre), len(statistics.action_centre))):
        raise RobotError(f"{robot}, but this π0's statistics are for {known[0]} and {known[1]}. {REFIT}")
    if spec.window > architecture.chunk_size:
        raise RobotError(
            f"The robot {spec.name!r} has a window of {spec.window} steps, but this π0 predicts only "
            f"{architecture.chunk_size}. Index into a new buffer with robot.window={architecture.chunk_size}."
        )


def camera_order(release: Release, spec: RobotSpec, chosen: Sequence[str]) -> list[int]:
    """Which of the robot's cameras π0 sees, in its own order: as `chosen`, or else by name.

    π0 gives a masked camera neither attention nor a position, so one that the robot lacks is simply left out.
    """
    for name in chosen:
        if name not in spec.cameras:
            raise ConfigError(f"pi0.cameras names {name!r}, which the robot lacks. {suggest(name, list(spec.cameras))}")
    features = release.settings.get("input_features") or {}
    slots = [_short(key) for key, feature in features.items() if feature.get("type") == "VISUAL"]
    if chosen or not slots:
        return [spec.cameras.index(name) for name in chosen or spec.cameras]
    renames = _steps(release).get("rename_observations_processor", {}).get("config", {}).get("rename_map", {})
    renamed = {_short(old): _short(new) for old, new in renames.items()}
    names = [renamed.get(_short(camera), _short(camera)) for camera in spec.cameras]
    if not set(names) <= set(slots):
        raise RobotError(
            f"The robot {spec.name!r} has the cameras {list(spec.cameras)}, but this π0 knows {slots}. Add "
            "pi0.cameras=[FIRST,SECOND,...] with the robot's names for those that it has, in π0's order."
        )
    return [names.index(slot) for slot in slots if slot in names]


def _short(key: str) -> str:
    return key.removeprefix("observation.images.").removeprefix("observation.")


def _steps(release: Release) -> dict[str, Any]:
    path = release.folder / PIPELINE
    return {step.get("registry_name"): step for step in read_json(path).get("steps", [])} if path.is_file() else {}


def _from_lerobot(release: Release) -> tuple[tuple[list[float], list[float]], tuple[list[float], list[float]], list]:
    steps = _steps(release)
    step = steps["normalizer_processor"]
    settings, saved = step["config"], {}
    if "state_file" in step:
        with safetensors.safe_open(release.folder / step["state_file"], "pt") as file:
            saved = {name: file.get_tensor(name).double() for name in file.keys()}  # noqa: SIM118

    def affine(key: str, kind: str) -> tuple[list[float], list[float]]:
        if (mode := settings["norm_map"].get(kind, "IDENTITY")) != "IDENTITY":
            return _affine(saved, f"{key}.", mode)
        [size] = settings["features"][key]["shape"]
        return [0.0] * size, [1.0] * size

    state, action = affine("observation.state", "STATE"), affine("action", "ACTION")
    found = [step["config"] for name, step in steps.items() if str(name).endswith("_actions_processor")]
    relative = found[0] if found else {}
    names = [*(relative.get("action_names") or []), *[""] * len(action[0])][: len(action[0])]
    absolute = [joint.lower() for joint in relative.get("exclude_joints") or [] if joint]
    return state, action, [bool(relative.get("enabled")) and not any(j in n.lower() for j in absolute) for n in names]


def _affine(saved: dict[str, Any], prefix: str, mode: str) -> tuple[list[float], list[float]]:
    """The centre and scale of one of LeRobot's normalisation modes."""
    names = [prefix + name for name in ({"MEAN_STD": ("mean", "std")} | RANGES)[mode]]
    if missing := [name for name in names if saved.get(name) is None]:
        raise ValueError(f"{missing[0]} is missing")
    first, second = (np.asarray(saved[name], float) for name in names)
    centre, scale = (first, second) if mode == "MEAN_STD" else ((first + second) / 2, (second - first) / 2)
    if centre.ndim != 1 or centre.shape != scale.shape or not np.isfinite([centre, scale]).all() or (scale < 0).any():
        raise ValueError(f"{' and '.join(names)} do not give one finite centre and spread for each dimension")
    return centre.tolist(), scale.tolist()


def _normalise(values: Tensor, centre: list[float], scale: list[float], size: int) -> Tensor:
    spread = values.new_tensor(scale)
    normalised = torch.where(spread < CONSTANT, 0, (values - values.new_tensor(centre)) / (spread + 1e-8))
    return F.pad(normalised, (0, size - len(centre)))
