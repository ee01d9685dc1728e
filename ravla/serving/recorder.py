"""Steps from a control loop, gathered into a demonstration. Loads no torch."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ravla.buffer.observation import live_frames, live_state
from ravla.buffer.store import Store
from ravla.core.errors import DataError
from ravla.robots.episode import Episode
from ravla.robots.inference import Conventions
from ravla.robots.spec import RobotSpec
from ravla.serving.reply import Images

if TYPE_CHECKING:
    from ravla.policy.buffer import Buffer


class Recorder:
    def __init__(self, buffer: "str | Path | Buffer", instruction: str, robot: RobotSpec | None = None) -> None:
        """Records for `buffer`, which a server may be using. `robot` is needed only if the buffer is new.

        Given a path, `save` stores the episode and its first user encodes it. Given a `Buffer`, `save` does both.
        """
        self._target = Store(buffer, create=robot is not None) if isinstance(buffer, str | Path) else buffer
        self.spec, self.instruction = robot or self._target.spec, instruction
        self.discard()

    def __len__(self) -> int:
        return len(self._actions)

    def discard(self) -> None:
        """Forget the steps so far."""
        self._frames: list[np.ndarray] = []
        self._states: list[np.ndarray] = []
        self._actions: list[np.ndarray] = []

    def add(self, images: Images, state: np.ndarray, action: np.ndarray) -> None:
        """One step at the robot's rate: the observation, and the action that was sent after it. All are copied."""
        state, action = live_state(state, self.spec), np.array(action, np.float32)
        if action.shape != (self.spec.action_dim,) or not np.isfinite(action).all():
            raise DataError(f"Step {len(self)} has the action {action}; expected {self.spec.action_dim} finite values.")
        # A buffer keeps only the frames that start a segment, so the others cost neither time nor memory.
        self._frames.append(self._frames[-1] if len(self) % self.spec.stride else live_frames(images, self.spec))
        self._states.append(state)
        self._actions.append(action)

    def save(self) -> str:
        """Add the steps as one demonstration, return its id, and start the next."""
        if len(self) < 2:
            raise DataError(
                f"{len(self)} step(s) were recorded; a demonstration needs 2 or more. Call add() each tick."
            )
        images = {camera: [frames[i] for frames in self._frames] for i, camera in enumerate(self.spec.cameras)}
        states, actions = np.stack(self._states), np.stack(self._actions)
        episode = Episode(images, states, actions, self.instruction, self.spec.fps, self.spec, source="recorded live")
        if isinstance(store := self._target, Store):
            Conventions(store.sample(self.spec), self.spec, str(store)).require(episode)
        episode_id = store.add(episode) if isinstance(store, Store) else store.add([episode])[0]
        self.discard()
        return episode_id
