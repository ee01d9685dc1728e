"""The user's own Gymnasium environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ravla.core.errors import SimulatorError
from ravla.sim.base import Observation, Simulator

DEFAULT_MAX_STEPS = 1000


class GymSimulator(Simulator):
    def __init__(self, env: Any, name: str) -> None:
        self._env, self._name = env, name
        metadata = getattr(env, "metadata", {})
        if not metadata.get("render_fps"):
            raise SimulatorError(f"{name} has no metadata['render_fps']; set it to the environment's steps a second.")
        self.fps = float(metadata["render_fps"])
        self.robot = metadata.get("robot")
        self.max_steps = metadata.get("max_steps", DEFAULT_MAX_STEPS)
        self.state_names, self.action_names = (tuple(metadata.get(f"{of}_names", ())) for of in ("state", "action"))

    def reset(self, seed: int) -> None:
        self._latest = self._env.reset(seed=seed)[0]

    def step(self, action: np.ndarray) -> tuple[bool, bool]:
        self._latest, _, terminated, truncated, info = self._env.step(action)
        if "success" not in info:
            raise SimulatorError(f"{self._name} gave an info with keys {list(info)}; expected info['success'].")
        return bool(info["success"]), bool(terminated or truncated)

    def observe(self) -> Observation:
        seen = self._latest
        if not isinstance(seen, Mapping) or not {"images", "state", "instruction"} <= set(seen):
            found = list(seen) if isinstance(seen, Mapping) else type(seen).__name__
            raise SimulatorError(f"{self._name} observes {found}; expected a dict of images, state and instruction.")
        images = {camera: np.array(frame) for camera, frame in seen["images"].items()}  # it may reuse its arrays
        return Observation(images, np.array(seen["state"]), seen["instruction"])

    def expert_action(self) -> np.ndarray:
        script = getattr(self._env.unwrapped, "expert_action", None)
        if script is None:
            raise SimulatorError(f"{self._name} has no expert_action() method; add one that returns the next action.")
        return np.array(script())

    def close(self) -> None:
        self._env.close()
