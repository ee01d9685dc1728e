"""Questions about the block world, with their true answers: PaLM-E's four types, and those that a planner asks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from ravla.sim.blocks_rules import ASIDE, BLOCKS, COLOURS, PICK, PLACE, Arrangement, Goal, skills_for
from ravla.sim.metaworld_tasks import TRAIN

Question = tuple[str, str]  # and its answer
AFFORDANCE, SUCCESS, GOAL = "Can you {}?", "Did you {}?", "Goal: {}."
STATUS, PLAN = GOAL + " Status:", GOAL + " Plan:"
YES, NO, MET, OPEN, IMPOSSIBLE = "yes", "no", "met", "open", "impossible"
SIDES = ("left", "middle", "right")  # as the robot sees the table
ANSWERS = (YES, NO, MET, OPEN, IMPOSSIBLE, "none", *SIDES, *COLOURS)
THIRD = 0.05  # the middle of the table reaches this far to either side, in metres
# Other ways to put a goal.
GRASPS = ("grasp the {}", "pick up the {}", "lift the {}", "grab the {}", "take the {}", "hold the {}")
STACKS = tuple(
    f"{verb} the {{}} {on} the {{}}" for verb in ("stack", "put", "place") for on in ("on", "onto", "on top of")
)
NOUNS = ("block", "block", "one", "cube", "brick", "object", "piece")
OTHER_COLOURS = ("black", "white", "grey", "brown", "silver", "gold")


@dataclass
class Quiz:
    """Each method draws one question. Where a scene allows both yes and no, they are about equally likely."""

    arrangement: Arrangement
    places: Mapping[str, np.ndarray]  # where each object is
    rng: np.random.Generator
    letters: bool = False  # whether objects will be called "object A" and so on, which leaves no name for absent ones

    def _any[T](self, options: Sequence[T]) -> T:
        return options[int(self.rng.integers(len(options)))]

    def _balanced[T](self, options: Sequence[T], answer: Callable[[T], object]) -> T:
        groups: dict[object, list[T]] = {}
        for option in options:
            groups.setdefault(answer(option), []).append(option)
        return self._any(self._any(list(groups.values())))

    def _nameable(self) -> list[str]:
        """What is there, and sometimes a block that is not."""
        return list(dict.fromkeys(self.arrangement.things + [self._any(BLOCKS)] * (not self.letters)))

    def colour(self) -> Question:
        now = self.arrangement
        if self.letters and self.rng.random() < 0.3:
            obj = self._any(now.things)
            return f"What colour is the {obj}?", obj.split()[0]
        if self.rng.random() < 0.15:
            return "What colour is in the hand?", (now.held or "none").split()[0]
        obj = self._balanced(now.things, lambda obj: bool(now.above(obj)))
        return f"What colour is on the {obj}?", (*now.above(obj), "none")[0].split()[0]

    def place(self) -> Question:
        obj = self._any([obj for tower in self.arrangement.towers for obj in tower])
        return f"Where is the {obj}?", SIDES[np.digitize(self.places[obj][0], [-THIRD, THIRD])]

    def relation(self) -> Question:
        pairs = list(permutations(self.arrangement.things, 2))
        apart = [(a, b) for a, b in pairs if abs(self.places[a][0] - self.places[b][0]) > THIRD]
        if apart and self.rng.random() < 0.3:
            a, b = self._any(apart)
            return f"Is the {a} left of the {b}?", _yes(self.places[a][0] < self.places[b][0])
        a, b = self._balanced(pairs, lambda pair: self.arrangement.meets(Goal(*pair)))
        return f"Is the {a} on the {b}?", _yes(self.arrangement.meets(Goal(a, b)))

    def feasibility(self) -> Question:
        """Of a plan of two steps."""
        now, skills = self.arrangement, skills_for(self.arrangement.things)

        def feasible(plan: tuple[str, ...]) -> bool:
            return (after := now.after(plan[0])) is not None and after.after(plan[1]) is not None

        picking = {skill: skill.startswith(PICK.format("")) for skill in skills}
        plans = [(a, b) for a, b in permutations(skills, 2) if picking[a] == (not now.held) != picking[b]]
        plan = self._balanced(plans, feasible)
        return AFFORDANCE.format(", then ".join(plan)), _yes(feasible(plan))

    def affordance(self) -> Question:
        """Half of the refusals are for what the hand holds, and half for a block that is covered or absent."""
        now = self.arrangement
        skills = skills_for(self._nameable())
        fitting = [skill for skill in skills if skill.startswith(PICK.format("")) != bool(now.held)]
        skill = self._balanced(self._any([skills, fitting]), lambda skill: now.after(skill) is None)
        return AFFORDANCE.format(skill), _yes(now.after(skill) is not None)

    def success(self) -> Question:
        form = self._any([PICK, PICK, PLACE, PLACE, ASIDE])
        skill = self._balanced([form.format(obj) for obj in self._nameable()], self.arrangement.shows)
        return SUCCESS.format(skill), _yes(self.arrangement.shows(skill))

    def status(self) -> Question:
        if self.rng.random() < 0.08:  # a goal from another world
            odd = Goal(f"{self._any(OTHER_COLOURS)} block", self._any([None, *self.arrangement.things]))
            return STATUS.format(self._any([self.worded(odd), self._any(list(TRAIN.values()))])), IMPOSSIBLE
        objects = self._nameable()
        goals = [Goal(obj) for obj in objects] + [Goal(*pair) for pair in permutations(objects, 2)]

        def status(goal: Goal) -> str:
            plan = self.arrangement.plan(goal)
            return IMPOSSIBLE if plan is None else OPEN if plan else MET

        goals = self._any([goals[: len(objects)], goals, goals])
        goal = self._balanced(goals, status)
        if status(goal) == MET and goal.base and self.rng.random() < 0.25:
            goal = Goal(goal.base, goal.obj)  # the likeliest to be mistaken for a goal that is met
        return STATUS.format(self.worded(goal)), status(goal)

    def worded(self, goal: Goal) -> str:
        """`goal` as a user might put it."""
        if self.letters or self.rng.random() < 0.4:
            return str(goal)
        names = [f"{obj.split()[0]} {self._any(NOUNS)}" for obj in (goal.obj, goal.base) if obj]
        return self._any(STACKS if goal.base else GRASPS).format(*names)


MIXTURE: dict[Callable[[Quiz], Question], int] = {  # each type's share of the questions in training
    Quiz.colour: 3,
    Quiz.place: 1,
    Quiz.relation: 2,
    Quiz.feasibility: 2,
    Quiz.affordance: 4,
    Quiz.success: 3,
    Quiz.status: 6,
}


def _yes(truth: bool) -> str:
    return YES if truth else NO
