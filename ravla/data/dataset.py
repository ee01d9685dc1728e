"""A data set of any format, with the user's options applied."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ravla.core.errors import ConfigError, DataError, RavlaError
from ravla.core.progress import track
from ravla.data.choices import Column, choose_cameras, choose_columns, choose_entries, choose_rate
from ravla.data.frames import view
from ravla.data.labels import Label, plain, settle
from ravla.data.names import name_dimensions
from ravla.data.options import ReadOptions
from ravla.data.reader import LEAVE_OUT, CutShortError, Entry, Reader, reading, spans
from ravla.robots.episode import MAX_STEPS, Episode
from ravla.robots.spec import MAX_CAMERAS

RATE_DRIFT = 0.05  # timestamps that stray from the rate by more than this share are reported
WRONG_RATE = 0.15  # and by more than this, refused
_LISTED = 5  # messages of one kind
_MANY = 500  # episodes, from which reading their tasks shows progress
log = logging.getLogger(__name__)


class Dataset:
    """The selected episodes of a data set. Only `load` decodes frames."""

    def __init__(self, reader: Reader, options: ReadOptions) -> None:
        self.path = reader.path
        self.format = reader.format
        self.robot = reader.robot
        self.columns = list(reader.columns)  # what data.state and data.action can name
        self.problems = reader.problems  # what is missing or odd, but does not stop the reading
        self.needs: list[str] = []  # what the user must say before any episode loads
        if not reader.entries:
            raise DataError(" ".join([f"{self.path} has no episodes to read.", *self.problems]))

        self._reader, self._options = reader, options
        self._cameras = choose_cameras(reader, options)
        self._entries = choose_entries(reader, options, self._cameras, self.problems)
        self._state = choose_columns(reader, "state", options.state, self.needs)
        self._action = choose_columns(reader, "action", options.action, self.needs)
        self._offset = reader.action_offset if options.action_offset is None else options.action_offset
        self.fps, self._every = choose_rate(reader, options, self.needs)
        if not self._entries:
            raise DataError(" ".join([f"{self.path} has no episode with all the cameras.", *self.problems]))

        if options.episodes is None:
            self._leave_out_unfinished()
        labels = self._choose_tasks()
        reader.survey(self._entries, list(self._cameras.values()))

        self.cameras = list(self._cameras)
        self.tasks = list(dict.fromkeys(label.task for label in labels if label.task))
        self.lengths = [len(self._steps(entry)) for entry in self._entries]
        self.sources = [entry.source for entry in self._entries]
        self._note_gaps(labels)

    def _leave_out_unfinished(self) -> None:
        """Drop the last episodes if a recorder was stopped in them. With none before them, `load` gives the reason."""
        unfinished: dict[Entry, str] = {}
        for entry in reversed(self._entries):
            if not (reason := self._cut_short(entry)):
                break
            unfinished[entry] = reason
        if 0 < len(unfinished) < len(self._entries):
            self._entries = self._entries[: -len(unfinished)]
            listed = list(reversed(unfinished.items()))[:_LISTED]
            self.problems += [f"Episode {entry.source} is unfinished and is left out: {why}." for entry, why in listed]
            if rest := list(unfinished)[:-_LISTED]:
                self.problems.append(f"So are the episodes {spans(entry.number for entry in rest)}.")

    def _cut_short(self, entry: Entry) -> str:
        if entry.length < 2:
            return f"it has {entry.length} steps"
        if entry.length <= MAX_STEPS and self._reader.is_local(entry):
            with suppress(RavlaError), reading(entry.source):  # `load` reports any other fault
                try:
                    for column in self._state + self._action:
                        self._reader.column(entry, column.key)
                    for key in self._cameras.values():
                        self._reader.frames(entry, key)
                except CutShortError as error:
                    return str(error).rstrip(". ")
        return ""

    def _choose_tasks(self) -> list[Label]:
        """Keep the episodes that --per-task allows, report conflicting tasks, and return the episodes' labels."""
        count = len(self._entries)
        entries = track(self._entries, "Reading tasks", count) if count >= _MANY else self._entries
        taken: Counter[Label] = Counter()
        conflicts, kept = defaultdict(list), {}
        for entry in entries:
            taken[label := self._label(entry, fetch=False)] += 1
            if label.conflict:
                conflicts[label.conflict].append(entry.number)
            if taken[label] <= (self._options.per_task or count):
                kept[entry] = label
        for conflict, numbers in list(conflicts.items())[:_LISTED]:
            self.problems.append(f"Episodes {spans(numbers)} are refused, as the task of each is in doubt: {conflict}")
        if rest := [number for numbers in list(conflicts.values())[_LISTED:] for number in numbers]:
            self.problems.append(f"The tasks of the episodes {spans(rest)} are in doubt too.")
        self._entries = list(kept)
        return list(kept.values())

    def _label(self, entry: Entry, fetch: bool) -> Label:
        if self._options.instruction:
            return Label(plain(self._options.instruction))
        return settle(self._reader.claims(entry, fetch), self._options.task_from)

    def _note_gaps(self, labels: list[Label]) -> None:
        reader, options = self._reader, self._options
        if not self.cameras:
            advice = reader.camera_notes or ["Download or render them first."]
            self.needs.append(f"It has no camera images in {reader.searched}; a policy needs them. {' '.join(advice)}")
        elif len(self.cameras) > MAX_CAMERAS:
            self.needs.append(f"It has {len(self.cameras)} cameras. Choose at most {MAX_CAMERAS} with data.cameras.")
        blank = [entry.number for entry, label in zip(self._entries, labels, strict=True) if label == Label()]
        if len(blank) == len(labels):
            self.needs.append("It has no instruction. Say what the task is with --instruction.")
        elif blank:
            self.problems.append(f"Episodes with no instruction load only with --instruction: {spans(blank)}.")
        if self.fps and not (reader.fps or options.fps or options.recorded_fps):
            self.problems.append(f"It stores no rate; the format's usual {self.fps:g} is assumed. --fps sets another.")
        if options.swap_red_blue is None and any(entry.swap_red_blue for entry in self._entries):
            self.problems.append(
                "Red and blue are swapped back, as this format's recorder stores them reversed. "
                "If colours look wrong, add data.swap_red_blue=false."
            )

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Episode]:
        return map(self.load, range(len(self)))

    def load(self, index: int) -> Episode:
        """The `index`-th selected episode, with frames that decode on demand.

        A DataError, here or from a frame, concerns this episode alone. A ConfigError concerns them all.
        """
        entry = self._entries[index]
        if self.needs:
            raise ConfigError("\n".join([f"{self.path} cannot be read as it is.", *self.needs]))
        name = f"Episode {entry.source}"
        if not 2 <= entry.length <= MAX_STEPS or self.lengths[index] < 2:
            count = entry.length if entry.length > MAX_STEPS else self.lengths[index]
            raise DataError(f"{name} has {count} steps; expected 2 to {MAX_STEPS}. Leave it out with --episodes.")
        steps, known = self._steps(entry), len(self.problems)
        swap = entry.swap_red_blue if self._options.swap_red_blue is None else self._options.swap_red_blue
        with reading(name, LEAVE_OUT):
            if (label := self._label(entry, fetch=True)).conflict:
                raise DataError(f"{name} has a task that is in doubt: {label.conflict}")
            self._check_clock(entry)
            states, state_names = self._table(entry, self._state)
            actions, action_names = self._table(entry, self._action)
            images = {}
            for camera, key in self._cameras.items():
                frames = self._reader.frames(entry, key)
                _check_count(key, len(frames), entry)
                images[camera] = view(frames, steps, swap, f"{name}, camera {camera}")
        for problem in self.problems[known:]:
            log.warning("%s", problem)
        # A step that stands for several recorded ones aims for the last of their targets.
        acted = np.minimum(np.array(steps) + self._offset + self._every - 1, entry.length - entry.padding - 1)
        return Episode(
            images=images,
            states=states[steps],
            actions=actions[acted],
            instruction=label.task,
            fps=self.fps or 0.0,
            robot=self.robot,
            source=entry.source,
            state_names=state_names,
            action_names=action_names,
        )

    def rate_problem(self, index: int) -> str | None:
        """What to tell the user if the timestamps of the `index`-th episode contradict the rate it is read at."""
        entry = self._entries[index]
        return self._rate_problem(entry, self._reader.periods(entry), RATE_DRIFT)

    def _check_clock(self, entry: Entry) -> None:
        """Refuse steps that their timestamps put in another order or at another rate, unless the user gave the rate."""
        if self._options.recorded_fps or (self._options.fps and not self._reader.fps):
            return
        periods, rate = self._reader.periods(entry), (self.fps or 1) * self._every
        if len(back := np.flatnonzero(periods < -0.5 / rate)):
            raise DataError(
                f"Episode {entry.source} has timestamps that go back after row {back[0]}; expected its rows in order. "
                f"If only its clock is wrong, add data.recorded_fps={rate:g}; otherwise leave it out with --episodes."
            )
        if problem := self._rate_problem(entry, periods, WRONG_RATE):
            raise DataError(f"{problem} If they are wrong, add data.recorded_fps={rate:g}.")

    def _rate_problem(self, entry: Entry, periods: np.ndarray, tolerance: float) -> str | None:
        period, declared = float(np.median(periods)) if len(periods) else 0.0, (self.fps or 0) * self._every
        if not (declared and period > 0 and abs(1 / period - declared) > tolerance * declared):
            return None
        return (
            f"Episode {entry.source} is read at {declared:g} steps a second, but its timestamps give {1 / period:.3g}. "
            f"If they are right, add data.recorded_fps={1 / period:.3g}."
        )

    def _steps(self, entry: Entry) -> range:
        """The recorded observations that are kept: those that have an action, at the chosen rate."""
        end = entry.length - entry.padding - max(self._offset, 0)
        return range(max(-self._offset, 0), min(end, 1 << 62), self._every)

    def _table(self, entry: Entry, columns: list[Column]) -> tuple[np.ndarray, tuple[str, ...]]:
        """The columns side by side, and names for the dimensions unless they would say nothing."""
        parts = []
        names: list[str] = []
        for column in columns:
            values = self._reader.column(entry, column.key)
            _check_count(column.key, len(values), entry)
            if values.dtype.kind not in "biuf":
                raise ValueError(f"{column.key} holds values such as {values.flat[0]!r:.50}; expected numbers")
            values = values.reshape(entry.length, -1)
            width = values.shape[1]
            if (column.stop or 0) > width:
                raise ConfigError(f"{column.key}:{column.start}:{column.stop} reaches past its {width} dimensions.")
            labels = name_dimensions(column.key, width, self._reader.names.get(column.key, ()), len(columns) > 1)
            parts.append(values[:, column.start : column.stop])
            names += labels[column.start : column.stop]
        return np.hstack(parts), tuple(names)


def _check_count(key: str, count: int, entry: Entry) -> None:
    if count != entry.length:
        raise ValueError(f"{key} has {count} rows; expected one for each of its {entry.length} steps")
