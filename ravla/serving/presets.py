"""The keys that each kind of client sends, and the shape of the reply that it expects."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ravla.core.errors import ConfigError, ObservationError, RobotError
from ravla.core.files import suggest
from ravla.robots.episode import MAX_STEPS
from ravla.robots.spec import ABSOLUTE, DELTA, VELOCITY, RobotSpec
from ravla.serving.reply import Actor, Images, Reply

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Preset:
    """The defaults are ravla's own layout."""

    name: str | None = None
    cameras: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the client's key: its names in a buffer
    nested: bool = True  # frames are in a map under "images", where any other key is a camera's own name
    channels_first: bool = False
    state: tuple[str, ...] = ("state",)  # joined in order
    sizes: tuple[int, int] | None = None  # of the state and the action
    kind: str = ""  # what the client takes its arm's actions to be
    grippers: tuple[int, ...] = ()  # the actions that it takes as grippers' targets
    rows: int = 0  # in the reply's actions; 0 is the policy's own number
    runs: int = 0  # how many of them the client runs before it asks again

    def check(self, spec: RobotSpec) -> None:
        """Raise unless this kind of client can drive the robot `spec`."""
        if self.sizes and self.sizes != (spec.state_dim, spec.action_dim):
            raise RobotError(
                f"The {self.name} client has {self.sizes[0]} state and {self.sizes[1]} action values; the robot "
                f"{spec.name!r} has {spec.state_dim} and {spec.action_dim}. Use another preset or buffer."
            )
        expected = tuple(ABSOLUTE if i in self.grippers else self.kind for i in range(spec.action_dim))
        if self.kind and spec.kinds != expected:
            raise RobotError(
                f"The {self.name} client runs actions as {self.kind}, with grippers' targets at {list(self.grippers)}; "
                f"those of the robot {spec.name!r} are {spec.actions}, with grippers at {list(spec.gripper_actions)}. "
                f"Index the columns that this client's recordings have, with data.action=. If these are such, add "
                f"robot.actions={self.kind} robot.gripper_actions='{list(self.grippers)}'."
            )
        names = [name for names in self.cameras.values() for name in names]
        if not self.nested and (missing := [camera for camera in spec.cameras if camera not in names]):
            raise RobotError(
                f"The robot {spec.name!r} has the camera {missing[0]!r}; the {self.name} client supplies only {names}. "
                f"Index the demonstrations under those names, as in data.cameras.{names[0]}={missing[0]}."
            )
        if self.runs > spec.window:
            log.warning(
                "The %s client runs %d steps a request, but a chunk has %d, so the robot will hold still for the "
                "rest. Index with robot.window=%d to avoid that.",
                *(self.name, self.runs, spec.window, self.rows),
            )

    def answer(self, request: Mapping[str, Any], actor: Actor) -> dict[str, Any]:
        """The reply to one decoded request."""
        images, state = self._images(request, actor.spec), self._state(request)
        executed = request.get("executed", min(self.runs, actor.spec.window) or None)
        if executed is not None and not (type(executed) is int and 0 <= executed <= MAX_STEPS):
            raise ObservationError(f"executed is {executed!r:.40}; expected the steps run, from 0 to {MAX_STEPS}.")
        if not isinstance(reset := request.get("reset"), int | None) or reset not in (None, 0, 1):
            raise ObservationError(f"reset is {reset!r:.40}; expected true or false.")
        if reset:
            actor.reset()
        return self._shape(actor.act(images, state, request.get("prompt"), executed), actor.spec)

    def _images(self, request: Mapping[str, Any], spec: RobotSpec) -> Images:
        sent = self._get(request, "images") if self.nested else request
        if not isinstance(sent, Mapping):
            raise ObservationError(f"images is a {type(sent).__name__}; expected a map from camera name to frame.")
        keys = {name: key for key, names in self.cameras.items() for name in names}
        images = {}
        for camera in spec.cameras:
            key = camera if self.nested and camera in sent else keys.get(camera, camera)
            frame = self._get(sent, key)
            if not isinstance(frame, np.ndarray):
                raise ObservationError(f"The frame {key!r} is a {type(frame).__name__}; expected a NumPy array.")
            if self.channels_first and frame.ndim == 3 and frame.shape[0] == 3:
                frame = frame.transpose(1, 2, 0)
            images[camera] = frame
        return images

    def _state(self, request: Mapping[str, Any]) -> np.ndarray:
        parts = [self._get(request, key) for key in self.state]
        try:
            return np.concatenate([np.atleast_1d(part) for part in parts], dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ObservationError(f"Cannot read {' and '.join(self.state)}; expected a row of numbers.") from error

    def _get(self, sent: Mapping[str, Any], key: str) -> Any:
        if key not in sent:
            layout = f"the preset {self.name}" if self.name else "no preset"
            raise ObservationError(
                f"The request has the keys {list(sent)!r:.400}; expected {key!r} among them. The server has {layout}. "
                f"Send that key, or start it with the client's --preset ({', '.join(PRESETS)})."
            )
        return sent[key]

    def _shape(self, reply: Reply, spec: RobotSpec) -> dict[str, Any]:
        fields = dict(vars(reply))
        if self.rows:  # the ALOHA clients index every array by step, so `actions` is the only one
            chunk = fields.pop("chunk")[: self.rows]
            fields["actions"] = np.vstack([chunk, *[spec.stopped(chunk[-1])] * (self.rows - len(chunk))])
        return fields


_LIBERO = {"observation/image": ("scene", "image"), "observation/wrist_image": ("wrist", "wrist_image", "image2")}
_DROID = {
    "observation/exterior_image_1_left": ("scene", "exterior_image_1_left"),
    "observation/wrist_image_left": ("wrist", "wrist_image_left"),
}
_DROID_STATE = ("observation/joint_position", "observation/gripper_position")
_FLAT = Preset(nested=False, state=("observation/state",))
_DROID_ARM = Preset(nested=False, state=_DROID_STATE, sizes=(8, 8))
_ALOHA = Preset(
    None, {"cam_high": ("top", "scene")}, channels_first=True, sizes=(14, 14), kind=ABSOLUTE, grippers=(6, 13)
)
PRESETS = {
    preset.name or "": preset
    for preset in (
        replace(_FLAT, name="libero", cameras=_LIBERO, sizes=(8, 7), kind=DELTA, grippers=(6,), rows=5, runs=5),
        replace(_DROID_ARM, name="droid", cameras=_DROID, kind=VELOCITY, grippers=(7,), rows=10, runs=8),
        replace(_ALOHA, name="aloha", rows=25, runs=25),
        replace(_ALOHA, name="aloha-sim", rows=10, runs=10),
    )
}


def find_preset(name: str | None) -> Preset:
    if name is not None and name not in PRESETS:
        raise ConfigError(f"Unknown preset {name!r}. {suggest(name, list(PRESETS))}")
    return Preset() if name is None else PRESETS[name]
