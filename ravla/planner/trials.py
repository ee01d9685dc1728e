"""The planner's tests in the block world. Each trial depends on its seed alone, and none is a training scene."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ravla.core.files import claim, once
from ravla.core.progress import track
from ravla.evaluation.fingerprints import software
from ravla.evaluation.scores import tally
from ravla.models.checkpoint import Checkpoint
from ravla.planner.config import PRIVILEGED
from ravla.planner.loop import Step, pursue
from ravla.planner.observation import EncodedObservation
from ravla.planner.planner import Planner
from ravla.planner.scenes import TESTS, LabelledScene, photograph, shuffled
from ravla.planner.skills import Skills
from ravla.policy.policy import Policy
from ravla.sim.blocks import BlockWorld
from ravla.sim.blocks_rules import BLOCKS, Arrangement, Goal, random_problem, skills_for

Result = dict[str, Any]
Disturbance = Callable[[Goal, np.random.Generator], None]
GRASPS, STACKS, QUESTIONS, GOALS = range(4)  # streams of random numbers
STEPS = range(2, 5)  # of the goals that the real policy is given


@dataclass
class PlannerTrials:
    planner: Planner
    world: BlockWorld

    @cached_property
    def weights(self) -> dict[str, str]:
        """The checksums of the weights that a result depends on."""
        return {"planner": self.planner.model.checksum, "policy": Checkpoint.load().checksum}

    @cached_property
    def skills(self) -> Skills:
        """The bundled policy, with three scripted demonstrations of each skill."""
        policy = Policy.load(device=self.planner.model.device)
        for episode in self.world.lessons():
            policy.buffer.store.add(episode)
        return Skills(policy)

    def plan(self, seed: int, stack: bool) -> Result:
        rng = np.random.default_rng([TESTS, STACKS if stack else GRASPS, seed])
        return self._score(*random_problem(rng, stack), BLOCKS, rng)

    def _score(self, arrangement: Arrangement, goal: Goal, known: Sequence[str], rng: np.random.Generator) -> Result:
        """Whether the plan made from one look, with the skills of the `known` objects, reaches the goal in symbols."""
        scene = self._scene(arrangement, rng)
        naming = partial(self.planner.model.naming, observation=scene.observation)
        skills = {naming(skill): skill for skill in skills_for(known)}
        plan = self.planner.plan(self._allowed(scene), naming(str(goal)), list(skills))
        success = arrangement.solved_by([skills[skill] for skill in plan], goal)
        return {"success": success, "goal": str(goal), "plan": plan}

    def goal(self, seed: int, replan: bool = True, disturb: Disturbance | None = None) -> Result:
        """One goal with the real policy; even seeds stack, and odd ones grasp. It counts if the planner ends by saying
        that the goal is met, and it is. `disturb` is called halfway through the shortest plan."""
        rng, table = np.random.default_rng([TESTS, GOALS, seed]), self.world.table
        skills, shortest = self.skills, list[str]()
        while len(shortest) not in STEPS:
            arrangement, goal = random_problem(rng, stack=seed % 2 == 0, holding=0)
            shortest = arrangement.plan(goal) or []
        self.world.arrange(arrangement, rng)
        truths: list[bool] = []

        def after_step(step: Step) -> None:
            truths.append(table.arrangement().shows(step.skill))
            if disturb and len(truths) == len(shortest) // 2:
                disturb(goal, rng)

        outcome = pursue(str(goal), self.planner, skills, self.world, replan=replan, after_step=after_step)
        success = outcome.met and table.arrangement().meets(goal)
        return {"goal": str(goal), "shortest": len(shortest), "success": success, "worked": truths} | asdict(outcome)

    def _allowed(self, scene: LabelledScene) -> EncodedObservation:
        """Only a privileged encoder is given more than what the cameras saw."""
        privileged = self.planner.model.config.encoder.kind in PRIVILEGED
        return scene.observation if privileged else EncodedObservation(scene.observation.patches)

    def _scene(self, arrangement: Arrangement, rng: np.random.Generator, untidy: bool = False) -> LabelledScene:
        objects = shuffled(arrangement, rng)
        self.world.table.arrange(arrangement, rng, untidy)
        return LabelledScene(arrangement, photograph(self.world.table, self.planner.backbone, objects))


def evaluate(
    planner: str | Path | None, seeds: Sequence[int], folder: Path | None = None, device: str | None = None
) -> dict[str, dict[str, Any]]:
    """The tallies of `ravla plan eval`. A privileged planner cannot drive a robot, and has no `end_to_end`."""
    loaded = Planner.load(planner, device)
    with closing(BlockWorld()) as world:
        tests = PlannerTrials(loaded, world)
        if folder:
            claim(folder, tests.weights | {"software": software("planner")})
        trials = {"grasp_plans": partial(tests.plan, stack=False), "stack_plans": partial(tests.plan, stack=True)}
        if loaded.model.config.encoder.kind not in PRIVILEGED:
            trials["end_to_end"] = tests.goal  # type: ignore[assignment]
        return {name: successes(resumed(name, trial, seeds, folder)) for name, trial in trials.items()}


def resumed(name: str, trial: Callable[[int], Result], seeds: Sequence[int], folder: Path | None) -> list[Result]:
    """Each seed's result. With a `folder`, it is saved there and not worked out again."""
    coming = track(seeds, name, len(seeds))
    return [once(folder / name / f"{seed}.json", partial(trial, seed)) if folder else trial(seed) for seed in coming]


def successes(results: Sequence[Result]) -> dict[str, Any]:
    return tally([result["success"] for result in results])
