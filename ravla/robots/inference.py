"""Which robot some episodes come from, and whether another episode fits it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ravla.core.errors import RobotError
from ravla.core.files import preset_names
from ravla.geometry.rotations import AXIS_ANGLE, QUATERNION
from ravla.robots.episode import Episode
from ravla.robots.meanings import RATE, Evidence, Meanings, read_meanings
from ravla.robots.spec import ABSOLUTE, DELTA, UNNAMED, VELOCITY, RobotSpec
from ravla.robots.statistics import Trajectory
from ravla.robots.units import EULER, find_rotations, likely_cause, unit_ratio


def robot_name(episode: Episode) -> str:
    return episode.robot.name if isinstance(episode.robot, RobotSpec) else episode.robot or UNNAMED


def infer_spec(
    episodes: Sequence[Episode], corrections: Mapping[str, Any] | None = None, known: Iterable[RobotSpec] = ()
) -> RobotSpec:
    """The spec that the first episode carries or names (`known` or a preset), or else one read from all; corrected.

    Raises if neither the data nor a correction settles what an action means.
    """
    first, corrections = episodes[0], dict(corrections or {})
    sizes = first.states.shape[1], first.actions.shape[1]
    alike = [episode for episode in episodes if (episode.states.shape[1], episode.actions.shape[1]) == sizes]
    given = first.robot if isinstance(first.robot, RobotSpec) else None
    trained = next((spec for spec in known if spec.name == robot_name(first)), None)
    preset = RobotSpec.load(robot_name(first)) if first.robot in preset_names("robots") else None
    if spec := given or trained or preset:
        if (spec.state_dim, spec.action_dim) == sizes:
            spec = completed(spec, alike) if spec is given or preset else reconsidered(spec, alike)
        values = spec.to_dict()
    else:
        values = _from_data(alike, corrections)
    if (window := corrections.get("window")) in range(1, values["stride"]):
        values["stride"] = window
    return RobotSpec.from_dict(values | corrections)


def _from_data(episodes: Sequence[Episode], corrections: Mapping[str, Any]) -> dict[str, Any]:
    first = episodes[0]
    state_dim, action_dim = first.states.shape[1], first.actions.shape[1]
    values = {"name": robot_name(first), "cameras": list(first.images), "fps": first.fps}
    values |= {"state_dim": state_dim, "action_dim": action_dim, "stride": 4 if first.fps >= 20 else 2}
    values["state_names"] = first.state_names if len(first.state_names) == state_dim else ()
    values["action_names"] = first.action_names if len(first.action_names) == action_dim else ()
    told = {key: value for key, value in corrections.items() if key not in ("stride", "state_dim", "action_dim")}
    draft = RobotSpec.from_dict(values | told | {"stride": 1})
    found = _meanings(episodes, draft)
    if found.maybe_grippers and "gripper_actions" not in corrections:
        names, either = ", ".join(map(draft.action_name, found.maybe_grippers)), found.maybe_grippers
        raise RobotError(
            f"The data does not settle whether {names} commands a gripper. Say so with robot.gripper_actions="
            f"{_written(sorted(found.gripper_actions + either))} and robot.grippers= (its state dimensions), or "
            f"robot.gripper_actions={_written(found.gripper_actions)} if it does not."
        )
    commands = draft.gripper_actions if "gripper_actions" in corrections else found.gripper_actions
    kinds = [ABSOLUTE if i in set(commands) - set(found.gripper_actions) else k for i, k in enumerate(found.kinds)]
    if None in kinds and "actions" not in corrections:
        names = ", ".join(draft.action_name(i) for i, kind in enumerate(kinds) if kind is None)
        raise RobotError(
            f"The data does not settle whether {names:.300} is a target, a change or a velocity, and a guess could "
            f"move the robot wrongly. Say so with robot.actions={ABSOLUTE}, {DELTA} or {VELOCITY}, or one for each "
            f"dimension: robot.actions={_written([kind or '?' for kind in kinds])} (`Buffer.add`'s robot=)."
        )
    taken = {*corrections.get("positions", ()), *corrections.get("orientations", ())}
    grippers = draft.grippers if "grippers" in corrections else [i for i in found.grippers if i not in taken]
    labels = draft.state_names or ("",) * state_dim
    free = [i for i in range(state_dim) if i not in {*taken, *grippers} and not RATE.search(labels[i])]
    turns = [i for i in free if found.state_units[i] in (QUATERNION, AXIS_ANGLE) or EULER.search(labels[i])]
    positions = [i for i in free if i not in turns]
    values |= {"actions": kinds, "gripper_actions": commands, "grippers": grippers}
    return values | _units(found) | ({"positions": positions, "orientations": turns} if positions else {})


def _meanings(episodes: Sequence[Trajectory], spec: RobotSpec) -> Meanings:
    return read_meanings(Evidence(episodes, spec.fps, spec.state_names, spec.action_names))


def _units(found: Meanings) -> dict[str, Any]:
    units = {"state_units": found.state_units, "action_units": found.action_units}
    return {key: tuple(values) for key, values in units.items() if any(values)}


def _written(values: Sequence[object]) -> str:
    return "'[" + ",".join(map(str, values)) + "]'"


def completed(spec: RobotSpec, episodes: Sequence[Trajectory]) -> RobotSpec:
    """`spec`, with the units of its preset or the rotations in `episodes` if it gives none."""
    units = _units(_meanings(episodes, spec))
    preset = RobotSpec.load(spec.name) if spec.name in preset_names("robots") else None
    if preset and (preset.state_dim, preset.action_dim) == (spec.state_dim, spec.action_dim):
        units = {"state_units": preset.state_units, "action_units": preset.action_units}
    return replace(spec, **{key: values for key, values in units.items() if not getattr(spec, key)})


def reconsidered(spec: RobotSpec, episodes: Sequence[Trajectory]) -> RobotSpec:
    """A spec that may have one word for all actions only because format 1 had no more, with what `episodes` show.

    What shapes a network stays as it is, so a checkpoint that was trained with `spec` still fits.
    """
    if not episodes or not isinstance(spec.actions, str) or spec.name in preset_names("robots"):
        return completed(spec, episodes) if episodes else spec
    found = _meanings(episodes, spec)
    commands = spec.gripper_actions or tuple(found.gripper_actions)
    kinds = [
        ABSOLUTE if i in commands else new if new and (new == ABSOLUTE) != (old == ABSOLUTE) else old
        for i, (old, new) in enumerate(zip(spec.kinds, found.kinds, strict=True))
    ]
    return completed(replace(spec, actions=tuple(kinds), gripper_actions=commands), episodes)


def require_fit(episode: Episode, spec: RobotSpec, holder: str) -> None:
    """Raise unless `episode` is of the robot `spec`, which belongs to `holder`."""
    if isinstance(episode.robot, RobotSpec):
        spec.require_same(episode.robot, holder, episode.name)
    elif robot_name(episode) != spec.name:
        raise RobotError(
            f"{episode.name} is from the robot {robot_name(episode)!r}, but {holder} is for {spec.name!r}. "
            f"Use another buffer or, if it is the same robot, say so with --robot {spec.name} (`Episode.robot`)."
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
    tables = {"state": (episode.states, spec.state_space), "action": (episode.actions, spec.action_space)}
    for what, (rows, space) in tables.items():
        for i, unit in enumerate(find_rotations(path := space.unwrap(rows), ())):
            jumps = unit and np.abs(np.diff(path[:, i])).max() > (1.0 if unit == QUATERNION else 4.0)
            if jumps and (what == "state" or spec.arm_targets[i]):
                raise RobotError(
                    f"{episode.name} has {what}[{i}] jump as a rotation does ({unit}), which {holder} does not expect. "
                    f"Index all episodes into a new buffer, or say what it is with robot.{what}_units."
                )


class Conventions:
    """The units and kinds of action in some episodes, which all other episodes of their robot must share."""

    def __init__(self, episodes: Sequence[Trajectory], spec: RobotSpec, holder: str) -> None:
        self.spec, self.holder, self.episodes = spec, holder, [episode for episode in episodes if moves(episode)]

    @cached_property
    def _evidence(self) -> Evidence:
        return Evidence(self.episodes, self.spec.fps, self.spec.state_names, self.spec.action_names)

    def require(self, episode: Episode) -> None:
        spec = self.spec
        if not self.episodes or not moves(episode):
            return
        ours, theirs = self._evidence, Evidence([episode], spec.fps, spec.state_names, spec.action_names)
        if (kind := _plain_kind(theirs, spec)) and _plain_kind(ours, spec) not in (None, kind):
            raise RobotError(
                f"{episode.name} has {kind} as its actions, unlike {self.holder}. Choose the same column with "
                "data.action=, or give this robot another name with --robot."
            )
        unused, last = ~ours.raw.any(0) & ~spec.targets & ~spec.grips, spec.action_dim - 1
        if unused[last] and (theirs.two_valued | theirs.constant & theirs.raw.any(0))[last] and not spec.grips.any():
            raise RobotError(
                f"{episode.name} seems to command a gripper by {spec.action_name(last)}, which never changed in "
                f"{self.holder}. Index all episodes into a new buffer, or name it with robot.gripper_actions."
            )
        parts = {
            "state": ("states", spec.state_space.plain(spec.positions)),
            "actions": ("actions", spec.action_space.plain(np.flatnonzero(spec.arm_targets).tolist())),
        }
        parts["gripper's opening"] = "states", [i for i in spec.grippers if _opens(ours, i) and _opens(theirs, i)]
        for what, (table, columns) in parts.items():
            values, known = (getattr(seen, table)[:, list(columns)] for seen in (theirs, ours))
            if ratio := unit_ratio(values, known):
                raise RobotError(
                    f"{episode.name} has its {what} from {values.min():.4g} to {values.max():.4g}, and {self.holder} "
                    f"from {known.min():.4g} to {known.max():.4g}: {likely_cause(ratio)}. Convert its units."
                )


def moves(episode: Trajectory) -> bool:
    """Whether the state goes anywhere. The noise of a false start says nothing of units."""
    return bool(np.ptp(episode.states, axis=0).max() > 8 * np.median(np.abs(np.diff(episode.states, axis=0)), 0).max())


def _opens(seen: Evidence, gripper: int) -> bool:
    opening = seen.states[:, gripper]
    return bool(np.ptp(opening) > max(0.2 * np.abs(opening).max(), 8 * np.median(np.abs(np.diff(opening)))))


def _plain_kind(seen: Evidence, spec: RobotSpec) -> str | None:
    """What nearly all of the arm's actions are, if there is no doubt."""
    moving = ~spec.grips & ~seen.constant
    targets, changes = (seen.equal & seen.targets).any(1)[moving], (seen.changes & (seen.integral > 0.9)).any(1)[moving]
    if moving.any() and targets.mean() > 0.7 and not changes.any():
        return "targets"
    return "changes" if moving.any() and changes.mean() > 0.7 and not targets.any() else None
