"""The trials of docs/planner.md beyond those of `ravla plan eval`: unusual scenes, questions and disturbances."""

from collections.abc import Sequence

import numpy as np

from ravla.planner.scenes import TESTS
from ravla.planner.trials import GRASPS, QUESTIONS, STACKS, PlannerTrials, Result
from ravla.sim.blocks_questions import YES, Quiz
from ravla.sim.blocks_rules import BLOCKS, TALLEST, Arrangement, Goal, random_objects, random_problem
from ravla.sim.blocks_table import SIZE, UP, free_spot


class Trials(PlannerTrials):
    def plan(self, seed: int, stack: bool, blocks: int | None = None, cylinder: bool = False) -> Result:
        """With `cylinder`, the first object that the shortest plan handles or builds on is one, with its skills."""
        rng = np.random.default_rng([TESTS, STACKS if stack else GRASPS, seed])
        arrangement, goal = random_problem(rng, stack, blocks)
        known = list(BLOCKS)
        if cylinder:
            odd = next(block for skill in arrangement.plan(goal) or [] for block in BLOCKS if skill.endswith(block))
            new = {block: block.replace("block", "cylinder") if block == odd else block for block in BLOCKS}
            towers = tuple(tuple(new[block] for block in tower) for tower in arrangement.towers)
            arrangement, known = Arrangement(towers, new.get(str(arrangement.held))), list(new.values())
            goal = Goal(new[goal.obj], new.get(str(goal.base)))
        return self._score(arrangement, goal, known, rng)

    def questions(self, seed: int) -> Result:
        """The true answer and the planner's, for one question of each type about an untidy scene."""
        rng = np.random.default_rng([TESTS, QUESTIONS, seed])
        arrangement = Arrangement.random(rng, random_objects(rng), holding=rng.random() < 0.5, tallest=TALLEST + 1)
        scene, model = self._scene(arrangement, rng, untidy=True), self.planner.model
        quiz, found = Quiz(arrangement, scene.places, rng, model.config.encoder.letters), {}
        for kind in (quiz.colour, quiz.place, quiz.relation, quiz.feasibility, quiz.affordance, quiz.success):
            question, truth = kind()
            found[kind.__name__] = (
                truth,
                self.planner.ask(self._allowed(scene), model.naming(question, scene.observation)),
            )
        return found

    def disturb(self, goal: Goal, rng: np.random.Generator) -> None:
        """Move a free or held block to the table or onto a lone one. The goal names it or its new base."""
        table, now = self.world.table, self.world.table.arrangement()
        loose = [tower[-1] for tower in now.towers] + [now.held] * bool(now.held)
        bases = [None, *(tower[-1] for tower in now.towers if len(tower) < TALLEST)]
        moves = [(a, b) for a in loose for b in bases if a != b and {a, b} & {goal.obj, goal.base or goal.obj}]
        if moves:
            obj, base = moves[rng.integers(len(moves))]
            spot = free_spot(rng, [table.where(tower[0]) for tower in now.towers])
            if base:
                table.put(str(obj), table.where(base) + SIZE * UP)
            elif spot is not None:
                table.put(str(obj), np.append(spot, SIZE[2] / 2))
        for _ in range(20):
            self.world.step(self.world.expert_action())
        for action in self.world.rest():
            self.world.step(action)


def f1(answers: Sequence[tuple[str, str]], positive: str = YES) -> float:
    """For pairs of the truth and an answer."""
    said = sum((truth == positive) + (answer == positive) for truth, answer in answers)
    return 2 * sum(truth == answer == positive for truth, answer in answers) / max(said, 1)
