"""Simulators by name, and demonstrations in them: scripted, or replayed from a file."""

from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path

import numpy as np

from ravla.core.errors import SimulatorError
from ravla.core.files import load_function
from ravla.robots.episode import Episode
from ravla.sim.base import Observation, Simulator
from ravla.sim.custom import GymSimulator
from ravla.sim.libero import Libero
from ravla.sim.libero_tasks import find_tasks
from ravla.sim.metaworld import MetaWorld
from ravla.sim.rendering import load_triton

__all__ = ["Observation", "Simulator", "demonstrations", "make_simulator", "replayed", "suite_tasks"]
MAX_FAILURES = 50


def make_simulator(name: str) -> Simulator:
    """`metaworld/TASK`, `libero_SUITE/NUMBER`, or `module:function` giving a Gymnasium environment or a Simulator."""
    if name.startswith("metaworld/"):
        return MetaWorld(name.removeprefix("metaworld/"))
    if _is_libero(name):
        task, *others = find_tasks(name)
        if others:
            raise SimulatorError(f"{name} is a whole suite; expected one task here, such as {task.name}.")
        return Libero(task)
    if ":" in name:
        load_triton()  # the environment may draw
        made = load_function(name)()
        return made if isinstance(made, Simulator) else GymSimulator(made, name)
    raise SimulatorError(
        f"Unknown environment {name!r}; expected a name like metaworld/door-lock-v3, libero_spatial/0 or "
        "module:function."
    )


def suite_tasks(name: str) -> dict[str, str]:
    """The environments of a suite, each with its instruction. Empty if `name` is not a suite's."""
    return {task.name: task.instruction for task in find_tasks(name)} if _is_libero(name) and "/" not in name else {}


def _is_libero(name: str) -> bool:
    return name.startswith("libero") and ":" not in name


def replayed(name: str, path: Path, each: int) -> Iterator[Episode]:
    """For a LIBERO task or each of a suite's, the first `each` demonstrations under `path` that succeed again."""
    from ravla.sim.libero_replay import find_file, replays  # loads h5py

    if not _is_libero(name):
        raise SimulatorError(f"Only LIBERO's demonstrations can be replayed, not those of {name}. Leave out --from.")
    files = {task: find_file(task, path) for task in find_tasks(name)}
    return chain.from_iterable(replays(task, file, each) for task, file in files.items())


def demonstrations(simulator: Simulator, seed: int = 0) -> Iterator[Episode]:
    """The successful scripted episodes from `seed` on, each ending at its first success."""
    last_success = seed
    for attempt in count(seed):
        if attempt - last_success > MAX_FAILURES:
            raise SimulatorError(f"The scripted expert failed {MAX_FAILURES} times in a row, up to seed {attempt}.")
        if simulator.expert_fails(attempt):
            continue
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
                state_names=simulator.state_names,
                action_names=simulator.action_names,
            )
