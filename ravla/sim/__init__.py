"""Simulators by name, and scripted demonstrations in them."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from ravla.episode import Episode
from ravla.errors import SimulatorError
from ravla.files import load_function
from ravla.sim.base import Observation, Simulator
from ravla.sim.custom import GymSimulator
from ravla.sim.metaworld import MetaWorld

__all__ = ["Observation", "Simulator", "demonstrations", "make_simulator"]
MAX_FAILURES = 50


def make_simulator(name: str) -> Simulator:
    """`metaworld/TASK`, or `module:function` returning a Gymnasium environment."""
    if name.startswith("metaworld/"):
        return MetaWorld(name.removeprefix("metaworld/"))
    if ":" in name:
        return GymSimulator(load_function(name)(), name)
    raise SimulatorError(
        f"Unknown environment {name!r}; expected a name like metaworld/door-lock-v3 or module:function."
    )


def demonstrations(simulator: Simulator, seed: int = 0) -> Iterator[Episode]:
    """The successful scripted episodes from `seed` on, each ending at its first success."""
    last_success = seed
    for attempt in count(seed):
        if attempt - last_success > MAX_FAILURES:
            raise SimulatorError(f"The scripted expert failed {MAX_FAILURES} times in a row, up to seed {attempt}.")
        simulator.reset(attempt)
        seen: list[Observation] = []
        actions: list[np.ndarray] = []
        success = ended = False
        while not (success or ended) and len(actions) < simulator.max_steps:
            seen.append(simulator.observe())
            actions.append(simulator.expert_action())
            success, ended = simulator.step(actions[-1])
        if success:
            last_success = attempt
            yield Episode(
                images={camera: [step.images[camera] for step in seen] for camera in seen[0].images},
                states=np.stack([step.state for step in seen]),
                actions=np.stack(actions),
                instruction=seen[0].instruction,
                fps=simulator.fps,
                robot=simulator.robot,
                source=f"seed {attempt}",
            )
