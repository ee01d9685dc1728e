"""Meta-World under the benchmark's protocol (docs/benchmarks.md)."""

import warnings
from typing import Any

import numpy as np

from ravla.core.errors import SimulatorError
from ravla.core.files import suggest
from ravla.sim.base import Observation, Simulator
from ravla.sim.metaworld_tasks import INSTRUCTIONS
from ravla.sim.rendering import choose_backend, close_renderer

IMAGE_SIZE = 224


def _import_mujoco() -> Any:
    choose_backend()
    try:
        import metaworld  # noqa: F401
        import mujoco
    except ModuleNotFoundError as error:
        raise SimulatorError(
            "Meta-World is not installed. Install ravla with its extra: pip install '.[metaworld]' in the checkout."
        ) from error
    return mujoco


class MetaWorld(Simulator):
    fps = 80.0
    robot = "metaworld"
    max_steps = 300

    def __init__(self, task: str) -> None:
        if task not in INSTRUCTIONS:
            raise SimulatorError(f"Meta-World has no task {task!r}. {suggest(task, sorted(INSTRUCTIONS))}")
        self._mujoco = _import_mujoco()
        from metaworld.env_dict import ALL_V3_ENVIRONMENTS
        from metaworld.policies import ENV_POLICY_MAP

        self.instruction = INSTRUCTIONS[task]
        self.script: Any = ENV_POLICY_MAP[task]()  # type: ignore[abstract]
        self.env: Any = ALL_V3_ENVIRONMENTS[task]()
        self.env._set_task_called = True
        self.env._freeze_rand_vec = False
        self.env.seeded_rand_vec = True
        self.env._partially_observable = False  # the scripted expert needs the goal; a policy never gets it
        del self.env.sawyer_observation_space  # cached with the goal clipped to zero
        self.env.model.vis.quality.offsamples = 0
        # Some tasks add to these at each reset, so a start would depend on the episodes before it.
        self._placements = self.env.model.body_pos.copy(), self.env.model.site_pos.copy()
        self._renderer: Any = None

    def reset(self, seed: int) -> None:
        self.env.model.body_pos[:], self.env.model.site_pos[:] = self._placements
        self.env.seed(seed)  # reset(seed=) is ignored
        self.full_state: np.ndarray = self.env.reset()[0]

    def step(self, action: np.ndarray) -> tuple[bool, bool]:
        self.full_state, _, _, truncated, info = self.env.step(np.clip(action, -1, 1))
        return bool(info["success"]), truncated

    def expert_action(self) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Constant")  # the scripts warn whenever they saturate
            return np.clip(self.script.get_action(self.full_state.copy()), -1, 1)

    def expert_fails(self, seed: int) -> bool:
        self.reset(seed)
        return not any(self.step(self.expert_action())[0] for _ in range(self.max_steps))

    def observe(self) -> Observation:
        images = {"scene": self._render("corner4")[::-1, ::-1].copy(), "wrist": self._render("gripperPOV")}
        return Observation(images, self.full_state[:4].astype(np.float32), self.instruction)

    def draw(self, scene: Any) -> None:
        """Adjust a scene before it is rendered."""
        scene.flags[self._mujoco.mjtRndFlag.mjRND_SHADOW] = False
        scene.flags[self._mujoco.mjtRndFlag.mjRND_REFLECTION] = False

    def _render(self, camera: str) -> np.ndarray:
        if self._renderer is None:
            self._renderer = self._mujoco.Renderer(self.env.model, IMAGE_SIZE, IMAGE_SIZE)
        self._renderer.update_scene(self.env.data, camera)
        self.draw(self._renderer.scene)
        return self._renderer.render()

    def close(self) -> None:
        if self._renderer is not None:
            close_renderer(self._renderer)
            self._renderer = None
