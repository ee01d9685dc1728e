"""Many trials, resumably, and their scores."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from ravla.core.errors import ConfigError
from ravla.core.files import claim, write_atomically
from ravla.core.progress import track
from ravla.evaluation.fingerprints import software
from ravla.evaluation.scores import tally
from ravla.planner.config import PRIVILEGED
from ravla.planner.planner import Planner
from ravla.planner.trials import Result, Trials
from ravla.sim.blocks import BlockWorld
from ravla.sim.blocks_questions import YES


def evaluate(
    planner: str | Path | None, seeds: Sequence[int], folder: Path | None = None, device: str | None = None
) -> dict[str, dict[str, Any]]:
    """The tallies of `ravla plan eval`. A privileged planner cannot drive a robot, and has no `end_to_end`."""
    loaded = Planner.load(planner, device)
    with closing(BlockWorld()) as world:
        tests = Trials(loaded, world)
        if folder:
            claim(folder, tests.weights | {"software": software("planner")})
        trials = {"grasp_plans": partial(tests.plan, stack=False), "stack_plans": partial(tests.plan, stack=True)}
        if loaded.model.config.encoder.kind not in PRIVILEGED:
            trials["end_to_end"] = tests.goal  # type: ignore[assignment]
        return {name: successes(resumed(name, trial, seeds, folder)) for name, trial in trials.items()}


def resumed(name: str, trial: Callable[[int], Result], seeds: Sequence[int], folder: Path | None) -> list[Result]:
    """Each seed's result. With a `folder`, it is saved there and not worked out again."""
    results = []
    for seed in track(seeds, name, len(seeds)):
        if folder and (path := folder / name / f"{seed}.json").is_file():
            try:
                results.append(json.loads(path.read_bytes()))
            except ValueError as error:
                raise ConfigError(f"{path} is not a trial's result ({error}). Delete it.") from error
            continue
        results.append(trial(seed))
        if folder:
            write_atomically(path, json.dumps(results[-1]).encode(), durable=False)
    return results


def successes(results: Sequence[Result]) -> dict[str, Any]:
    return tally([result["success"] for result in results])


def f1(answers: Sequence[tuple[str, str]], positive: str = YES) -> float:
    """For pairs of the truth and an answer."""
    said = sum((truth == positive) + (answer == positive) for truth, answer in answers)
    return 2 * sum(truth == answer == positive for truth, answer in answers) / max(said, 1)
