"""The planner's tests in the block world. Each trial depends on its seed alone, and none is a training scene."""

from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ravla.models.backbones.table import load_backbone
from ravla.models.checkpoint import Checkpoint
from ravla.planner.config import PRIVILEGED
from ravla.planner.loop import Step, pursue
from ravla.planner.percept import Percept
from ravla.planner.planner import Planner
from ravla.planner.scenes import TESTS, Scene, photograph, shuffled
from ravla.planner.skills import Skills
from ravla.policy.policy import Policy
from ravla.sim.blocks import BlockWorld
from ravla.sim.blocks_questions import Quiz
from ravla.sim.blocks_rules import BLOCKS, TALLEST, Arrangement, Goal, random_problem, random_things, skills_for
from ravla.sim.blocks_table import SIZE, UP, free_spot

Result = dict[str, Any]
GRASPS, STACKS, QUESTIONS, GOALS = range(4)  # streams of random numbers
STEPS = range(2, 5)  # of the goals that the real policy is given


@dataclass
class Trials:
    planner: Planner
    world: BlockWorld
    focus: bool = True

    @cached_property
    def weights(self) -> dict[str, str]:
        """The checksums of the weights that a result depends on."""
        return {"planner": self.planner.model.checksum, "policy": Checkpoint.load().checksum}

    @cached_property
    def skills(self) -> Skills:
        """The bundled policy, with three scripted demonstrations of each skill."""
        policy = Policy.load(device=self.planner.model.projector.weight.device)
        for episode in self.world.lessons():
            policy.buffer.store.add(episode)
        return Skills(policy, self.focus)

    def plan(self, seed: int, stack: bool, blocks: int | None = None, cylinder: bool = False) -> Result:
        """Whether the plan made from one look reaches the goal when it is run in symbols.

        With `cylinder`, the first thing that the shortest plan handles or builds on is one, and has the skills of one.
        """
        rng = np.random.default_rng([TESTS, STACKS if stack else GRASPS, seed])
        arrangement, goal = random_problem(rng, stack, blocks)
        known = list(BLOCKS)
        if cylinder:
            odd = next(block for skill in arrangement.plan(goal) or [] for block in BLOCKS if skill.endswith(block))
            new = {block: block.replace("block", "cylinder") if block == odd else block for block in BLOCKS}
            towers = tuple(tuple(new[block] for block in tower) for tower in arrangement.towers)
            arrangement, known = Arrangement(towers, new.get(str(arrangement.held))), list(new.values())
            goal = Goal(new[goal.thing], new.get(str(goal.base)))
        scene = self._scene(arrangement, rng)
        naming = partial(self.planner.model.naming, percept=scene.percept)
        skills = {naming(skill): skill for skill in skills_for(known)}
        plan = self.planner.plan(self._allowed(scene), naming(str(goal)), list(skills))
        return {
            "success": arrangement.solved_by([skills[skill] for skill in plan], goal),
            "goal": str(goal),
            "plan": plan,
        }

    def questions(self, seed: int) -> Result:
        """The true answer and the planner's, for one question of each type about an untidy scene."""
        rng = np.random.default_rng([TESTS, QUESTIONS, seed])
        arrangement = Arrangement.random(rng, random_things(rng), holding=rng.random() < 0.5, tallest=TALLEST + 1)
        scene, model = self._scene(arrangement, rng, untidy=True), self.planner.model
        quiz, found = Quiz(arrangement, scene.places, rng, model.config.encoder.letters), {}
        for kind in (quiz.colour, quiz.place, quiz.relation, quiz.feasibility, quiz.affordance, quiz.success):
            question, truth = kind()
            found[kind.__name__] = truth, self.planner.ask(self._allowed(scene), model.naming(question, scene.percept))
        return found

    def goal(self, seed: int, replan: bool = True, disturb: bool = False) -> Result:
        """One goal with the real policy; even seeds stack, and odd ones grasp. It counts if the planner ends by saying
        that the goal is met, and it is. With `disturb`, a block is moved halfway through the shortest plan."""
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
                self._disturb(goal, rng)

        outcome = pursue(str(goal), self.planner, skills, self.world, replan=replan, after_step=after_step)
        success = outcome.met and table.arrangement().meets(goal)
        return {"goal": str(goal), "shortest": len(shortest), "success": success, "worked": truths} | asdict(outcome)

    def _disturb(self, goal: Goal, rng: np.random.Generator) -> None:
        """Move a free or held block to the table or onto a lone one. The goal names it or its new base."""
        table, now = self.world.table, self.world.table.arrangement()
        loose = [tower[-1] for tower in now.towers] + [now.held] * bool(now.held)
        bases = [None, *(tower[-1] for tower in now.towers if len(tower) < TALLEST)]
        moves = [(a, b) for a in loose for b in bases if a != b and {a, b} & {goal.thing, goal.base or goal.thing}]
        if moves:
            thing, base = moves[rng.integers(len(moves))]
            spot = free_spot(rng, [table.where(tower[0]) for tower in now.towers])
            if base:
                table.put(str(thing), table.where(base) + SIZE * UP)
            elif spot is not None:
                table.put(str(thing), np.append(spot, SIZE[2] / 2))
        for _ in range(20):
            self.world.step(self.world.expert_action())
        for action in self.world.rest():
            self.world.step(action)

    def _allowed(self, scene: Scene) -> Percept:
        """Only a privileged encoder is given more than what the cameras saw."""
        return scene.percept if self.planner.model.config.encoder.kind in PRIVILEGED else Percept(scene.percept.patches)

    def _scene(self, arrangement: Arrangement, rng: np.random.Generator, untidy: bool = False) -> Scene:
        model, things = self.planner.model, shuffled(arrangement, rng)
        self.world.table.arrange(arrangement, rng, untidy)
        backbone = load_backbone(model.config.backbone, model.projector.weight.device)
        return Scene(arrangement, photograph(self.world.table, backbone, things))
