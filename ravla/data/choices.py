"""From a user's options and a format's conventions to the cameras, columns, rate and episodes that are read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ravla.core.errors import ConfigError
from ravla.core.files import suggest
from ravla.data.options import ReadOptions
from ravla.data.reader import Entry, Reader, is_other_stream, spans
from ravla.robots.spec import FPS_TOLERANCE


@dataclass(frozen=True)
class Column:
    """A stored column, or some of its dimensions."""

    key: str
    start: int = 0
    stop: int | None = None


def choose_cameras(reader: Reader, options: ReadOptions) -> dict[str, str]:
    """Our name -> the data set's key."""
    present = {
        name: key for name, key in reader.cameras.items() if any(key not in entry.lacks for entry in reader.entries)
    }
    if options.cameras is None:
        for name in reader.cameras:
            if name not in present:
                reader.note_camera(f"The camera {name} is declared but has no frames.")
        return _usual_cameras(reader, present)
    known = {alias: key for name, key in present.items() for alias in (key, key.rpartition("/")[2])} | present
    for name, wanted in options.cameras.items():
        if wanted not in known:
            advice = suggest(wanted, list(present)) if present else "It has none at all."
            raise ConfigError(f"data.cameras.{name} is {wanted!r}, but {reader.path} has no frames from it. {advice}")
    return {name: known[wanted] for name, wanted in options.cameras.items()}


def _usual_cameras(reader: Reader, present: dict[str, str]) -> dict[str, str]:
    """The colour cameras, without those that would cost most of the episodes."""
    colour = {name: key for name, key in present.items() if not is_other_stream(key)}
    for name in present:
        if name not in colour:
            reader.note_camera(
                f"{name} is, by its name, depth, a mask or the like, and is read only if data.cameras names it."
            )
    total = len(reader.entries)
    counts = {name: sum(key not in entry.lacks for entry in reader.entries) for name, key in colour.items()}
    most = max(counts.values(), default=0)
    least = most if reader.optional_cameras else most / 2
    for name, count in counts.items():
        if count < least:
            reader.note(
                f"The camera {name} is in only {count} of the {total} episodes, so it is read only if data.cameras "
                "names it."
            )
    return {name: key for name, key in colour.items() if counts[name] >= least}


def choose_columns(reader: Reader, role: str, wanted: Sequence[str] | None, needs: list[str]) -> list[Column]:
    """The columns for `role`, which is "state" or "action"."""
    if wanted is None:
        alike = [key for key in reader.columns if re.match(rf"(observation[./])?{role}[./]", key)]
        wanted = getattr(reader, role) or (alike if len(alike) == 1 else ())
        if not wanted:
            needs.append(
                f"It has no one obvious {role} column. Choose one or several, as in data.{role}=[first,second], "
                f"from: {', '.join(alike or reader.columns) or '(it has no numeric columns)'}."
            )
    return [_parse(reader, role, text) for text in wanted]


def _parse(reader: Reader, role: str, text: str) -> Column:
    part = None if text in reader.columns else re.fullmatch(r"(.+):([0-9]{1,9}):([0-9]{1,9})", text)
    name = part[1] if part else text
    matches = [name] if name in reader.columns else [key for key in reader.columns if key.endswith(f"/{name}")]
    matches = [key for key in matches if key.startswith(("obs/", "observations/"))] or matches
    if len(matches) != 1:
        advice = suggest(name, matches or reader.columns)
        raise ConfigError(f"data.{role} names {name!r}, which is not a column of {reader.path}. {advice}")
    if part and int(part[2]) >= int(part[3]):
        raise ConfigError(f"data.{role} has {text!r}; expected column:start:stop, with start below stop.")
    return Column(matches[0], int(part[2]), int(part[3])) if part else Column(matches[0])


def choose_rate(reader: Reader, options: ReadOptions, needs: list[str]) -> tuple[float | None, int]:
    """The rate of the episodes that come out, and how many recorded steps make one of theirs."""
    recorded = options.recorded_fps or reader.fps or options.fps or reader.usual_fps
    if recorded is None:
        needs.append("It stores no rate. Give its steps a second with --fps.")
        return None, 1
    wanted = options.fps or recorded
    every = round(min(recorded / wanted, 1e6))
    whole = abs(every * wanted - recorded) <= FPS_TOLERANCE * recorded
    if whole and (every == 1 or options.resample):
        return float(wanted), every
    found = f"It was recorded at {recorded:g} steps a second, but --fps is {wanted:g}."
    if options.resample:
        rates = ", ".join(f"{recorded / divisor:.4g}" for divisor in range(2, 6))
        needs.append(f"{found} Resampling keeps every n-th step, so give a rate that divides it, such as {rates}.")
    else:
        needs.append(
            f"{found} If the stored rate is wrong, give the true one with data.recorded_fps={wanted:g}. To drop steps "
            "instead, add data.resample=absolute; that is right only if the actions are targets, not deltas."
        )
    return float(recorded), 1


def choose_entries(reader: Reader, options: ReadOptions, cameras: dict[str, str], problems: list[str]) -> list[Entry]:
    entries = reader.entries
    if options.episodes is not None:
        wanted = set(options.episodes)
        if unknown := wanted - {entry.number for entry in entries}:
            there = spans(entry.number for entry in entries)
            raise ConfigError(f"--episodes asks for {spans(unknown)}, but {reader.path} has only {there}.")
        entries = [entry for entry in entries if entry.number in wanted]
    for name, key in cameras.items():
        if lacking := [entry.number for entry in entries if key in entry.lacks]:
            problems.append(
                f"Episodes with no frames from the camera {name} are left out: {spans(lacking)}. "
                "To keep them, choose other cameras with data.cameras."
            )
    return [entry for entry in entries if entry.lacks.isdisjoint(cameras.values())]
