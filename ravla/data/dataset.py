"""A data set of any format, with the user's options applied."""

from collections.abc import Iterator

import numpy as np

from ravla.data.choices import Column, choose_cameras, choose_columns, choose_entries, choose_rate, plain, task_of
from ravla.data.frames import view
from ravla.data.options import ReadOptions, has_words
from ravla.data.source import LEAVE_OUT, Entry, Source, reading, spans
from ravla.episode import MAX_STEPS, Episode
from ravla.errors import ConfigError, DataError
from ravla.spec import MAX_CAMERAS

RATE_DRIFT = 0.05  # timestamps that stray by more than this share contradict the rate


class Dataset:
    """The selected episodes of a data set. Only `load` reads more than metadata."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.path = source.path
        self.format = source.format
        self.robot = source.robot
        self.columns = list(source.columns)  # what data.state and data.action can name
        self.problems = list(source.problems)  # what is missing or odd, but does not stop the reading
        self.needs: list[str] = []  # what the user must say before any episode loads
        if not source.entries:
            raise DataError(" ".join([f"{self.path} has no episodes to read.", *self.problems]))

        self._source, self._options = source, options
        self._cameras = choose_cameras(source, options, self.problems)
        self._entries = choose_entries(source, options, self._cameras, self.problems)
        self._state = choose_columns(source, "state", options.state, self.needs)
        self._action = choose_columns(source, "action", options.action, self.needs)
        self._offset = source.action_offset if options.action_offset is None else options.action_offset
        self._swap = source.swap_red_blue if options.swap_red_blue is None else options.swap_red_blue
        self.fps, self._every = choose_rate(source, options, self.needs)
        if not self._entries:
            raise DataError(" ".join([f"{self.path} has no episode with all the cameras.", *self.problems]))

        self.cameras = list(self._cameras)
        self.tasks = list(dict.fromkeys(filter(has_words, (task_of(entry, options) for entry in self._entries))))
        self.lengths = [len(self._steps(entry)) for entry in self._entries]
        self.sources = [entry.source for entry in self._entries]
        self._note_gaps()

    def _note_gaps(self) -> None:
        source, options = self._source, self._options
        if not self.cameras:
            self.needs.append("It has no camera images, and a policy needs them. Download or render them first.")
        elif len(self.cameras) > MAX_CAMERAS:
            self.needs.append(f"It has {len(self.cameras)} cameras. Choose at most {MAX_CAMERAS} with data.cameras.")
        if not self.tasks:
            self.needs.append("It has no instruction. Say what the task is with --instruction.")
        elif blank := [entry.number for entry in self._entries if not has_words(task_of(entry, options))]:
            self.problems.append(f"Episodes with no instruction load only with --instruction: {spans(blank)}.")
        if self.fps and not (source.fps or options.fps or options.recorded_fps):
            self.problems.append(f"It stores no rate; the format's usual {self.fps:g} is assumed. --fps sets another.")
        if self._swap and options.swap_red_blue is None:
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
        steps = self._steps(entry)
        with reading(name, LEAVE_OUT):
            instruction = plain(self._options.instruction or self._source.instruction(entry))
            states, state_names = self._table(entry, self._state)
            actions, action_names = self._table(entry, self._action)
            images = {}
            for camera, key in self._cameras.items():
                frames = self._source.frames(entry, key)
                _check_count(key, len(frames), entry)
                images[camera] = view(frames, steps, self._swap, f"{name}, camera {camera}")
        # A step that stands for several recorded ones aims for the last of their targets.
        acted = np.minimum(np.array(steps) + self._offset + self._every - 1, entry.length - 1)
        return Episode(
            images=images,
            states=states[steps],
            actions=actions[acted],
            instruction=instruction,
            fps=self.fps or 0.0,
            robot=self.robot,
            source=entry.source,
            state_names=state_names,
            action_names=action_names,
        )

    def rate_problem(self, index: int) -> str | None:
        """What to tell the user if the timestamps of the `index`-th episode contradict the rate it is read at."""
        entry = self._entries[index]
        try:
            with reading(entry.source):
                times = self._source.timestamps(entry)
                period = 0.0 if times is None else float(np.median(np.diff(times.ravel().astype(float))))
        except DataError:
            return None  # the timestamps are used for nothing else
        declared = (self.fps or 0) * self._every
        if not (declared and period > 0 and abs(1 / period - declared) > RATE_DRIFT * declared):
            return None
        return (
            f"Episode {entry.source} is read at {declared:g} steps a second, but its timestamps give {1 / period:.3g}. "
            f"If they are right, add data.recorded_fps={1 / period:.3g}."
        )

    def _steps(self, entry: Entry) -> range:
        """The recorded observations that are kept: those that have an action, at the chosen rate."""
        return range(max(-self._offset, 0), min(entry.length - max(self._offset, 0), 1 << 62), self._every)

    def _table(self, entry: Entry, columns: list[Column]) -> tuple[np.ndarray, tuple[str, ...]]:
        """The columns side by side, and names for the dimensions unless they would say nothing."""
        parts, named = [], len(columns) > 1
        names: list[str] = []
        for column in columns:
            values = self._source.column(entry, column.key)
            _check_count(column.key, len(values), entry)
            if values.dtype.kind not in "biuf":
                raise ValueError(f"{column.key} holds values such as {values.flat[0]!r:.50}; expected numbers")
            values = values.reshape(entry.length, -1)
            width = values.shape[1]
            if (column.stop or 0) > width:
                raise ConfigError(f"{column.key}:{column.start}:{column.stop} reaches past its {width} dimensions.")
            labels = self._source.names.get(column.key, ())
            if len(labels) == width:
                named = True
            else:
                labels = [f"{column.key}[{i}]" if width > 1 else column.key for i in range(width)]
            parts.append(values[:, column.start : column.stop])
            names += labels[column.start : column.stop]
        return np.hstack(parts), tuple(names) if named else ()


def _check_count(key: str, count: int, entry: Entry) -> None:
    if count != entry.length:
        raise ValueError(f"{key} has {count} rows; expected one for each of its {entry.length} steps")
