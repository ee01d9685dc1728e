"""Which robot an episode comes from, and whether it fits the robot of a buffer."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ravla.episode import Episode
from ravla.errors import RobotError
from ravla.files import preset_names
from ravla.spec import UNNAMED, RobotSpec

GRIPPER_NAME = re.compile("grip|finger|claw|jaw", re.IGNORECASE)


def robot_name(episode: Episode) -> str:
    return episode.robot.name if isinstance(episode.robot, RobotSpec) else episode.robot or UNNAMED


def infer_spec(
    episode: Episode, corrections: Mapping[str, Any] | None = None, known: Iterable[RobotSpec] = ()
) -> RobotSpec:
    """The spec that `episode` carries or names (`known` or a preset), or else one read from its data; corrected."""
    if isinstance(episode.robot, RobotSpec):
        values = episode.robot.to_dict()
    elif named := [spec for spec in known if spec.name == robot_name(episode)]:
        values = named[0].to_dict()
    elif episode.robot in preset_names("robots"):
        values = RobotSpec.load(str(episode.robot)).to_dict()
    else:
        values = _from_data(episode)
    corrections = dict(corrections or {})
    if (window := corrections.get("window")) in range(1, values["stride"]):
        values["stride"] = window
    return RobotSpec.from_dict(values | corrections)


def _from_data(episode: Episode) -> dict[str, Any]:
    state_dim, action_dim = episode.states.shape[1], episode.actions.shape[1]
    state_names = episode.state_names if len(episode.state_names) == state_dim else ()
    action_names = episode.action_names if len(episode.action_names) == action_dim else ()
    grippers = [i for i, name in enumerate(state_names) if GRIPPER_NAME.search(name)]
    gripper_actions = [i for i, name in enumerate(action_names) if GRIPPER_NAME.search(name)]
    if not action_names:  # an action that only ever takes two values opens and closes something
        gripper_actions = [i for i, column in enumerate(episode.actions.T) if len(np.unique(column)) == 2]
    if len(grippers) == state_dim or len(gripper_actions) == action_dim:
        grippers, gripper_actions = [], []
    absolute = _looks_absolute(episode.states, np.delete(episode.actions, gripper_actions, axis=1))
    return {
        "name": robot_name(episode),
        "cameras": list(episode.images),
        "fps": episode.fps,
        "state_dim": state_dim,
        "action_dim": action_dim,
        "actions": "absolute" if absolute else "delta",
        "grippers": grippers,
        "gripper_actions": gripper_actions,
        "stride": 4 if episode.fps >= 20 else 2,
        "state_names": state_names,
    }


def _looks_absolute(states: np.ndarray, actions: np.ndarray) -> bool:
    """Whether most moving actions lie along some state, as a target does, more than along its rate of change."""
    lead = min(3, len(states) - 1)
    after, change, spread = states[lead:], states[lead:] - states[:-lead], actions[:-lead].std(axis=0)
    if not (moving := actions[:-lead, spread > 0.05 * spread.max()]).size:
        return False

    def best_correlation(columns: np.ndarray) -> np.ndarray:
        a, b = moving - moving.mean(axis=0), columns - columns.mean(axis=0)
        return (a.T @ b / (np.outer(np.linalg.norm(a, axis=0), np.linalg.norm(b, axis=0)) + 1e-12)).max(axis=1)

    # A delta that shrinks as the arm nears its goal also correlates with position; a target has the same value too.
    gap = np.stack([np.abs(after - column[:, None]).mean(axis=0).min() for column in moving.T]) / moving.std(axis=0)
    follows = best_correlation(after)
    return bool(np.mean((follows > best_correlation(change)) & ((gap < 0.75) | (follows > 0.98))) > 0.5)


def require_fit(episode: Episode, spec: RobotSpec, holder: str) -> None:
    """Raise unless `episode` is of the robot `spec`, which belongs to `holder`."""
    if isinstance(episode.robot, RobotSpec):
        spec.require_same(episode.robot, holder, episode.name)
    elif robot_name(episode) != spec.name:
        raise RobotError(
            f"{episode.name} is from the robot {robot_name(episode)!r}, but {holder} is for {spec.name!r}. "
            f"Use another buffer or, if it is the same robot, say so with --robot {spec.name} (robot= in Python)."
        )
    if missing := [camera for camera in spec.cameras if camera not in episode.images]:
        raise RobotError(
            f"{episode.name} has the cameras {list(episode.images)}; the robot {spec.name!r} has {list(spec.cameras)}. "
            f"Map each one by name, as in data.cameras.{missing[0]}={next(iter(episode.images))}."
        )
    found, expected = (episode.states.shape[1], episode.actions.shape[1]), (spec.state_dim, spec.action_dim)
    if found != expected:
        raise RobotError(
            f"{episode.name} has {found[0]} state and {found[1]} action values; the robot {spec.name!r} has "
            f"{expected[0]} and {expected[1]}. Choose the columns with data.state= and data.action=."
        )
    if tuple(episode.state_names) != spec.state_names and sorted(episode.state_names) == sorted(spec.state_names):
        raise RobotError(
            f"{episode.name} has its state in the order {list(episode.state_names)}; the robot {spec.name!r} has "
            f"{list(spec.state_names)}. Reorder the columns with data.state= and data.action=."
        )
    if not spec.same_rate(episode.fps):
        raise RobotError(
            f"{episode.name} runs at {episode.fps:g} steps a second; the robot {spec.name!r} at {spec.fps:g}. "
            "Record or resample it at the robot's rate, or give this robot another name with --robot."
        )
