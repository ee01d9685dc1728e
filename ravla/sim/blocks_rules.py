"""The block world in symbols: which block stands on which, the skills that change that, and the shortest plans."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

COLOURS = {  # hues in degrees, all clear of the arm's, the fingers' and the table's
    "red": 342,
    "orange": 34,
    "yellow": 58,
    "lime": 88,
    "green": 140,
    "blue": 222,
    "purple": 268,
    "pink": 308,
}
BLOCKS = tuple(f"{colour} block" for colour in COLOURS)
PICK, PLACE, ASIDE = "pick up the {}", "put it on the {}", "put it aside"
GRASP, STACK = "grasp the {}", "stack the {} on the {}"
TALLEST = 2  # blocks in a tower at the start; the bundled policy cannot pick from a third level
STACKED = 0.4  # the chance that a block is put on another


def skills_for(objects: Sequence[str]) -> list[str]:
    return [form.format(obj) for form in (PICK, PLACE) for obj in objects] + [ASIDE]


def named_in(form: str, text: str) -> tuple[str, ...]:
    """What `text` has in the gaps of `form`; nothing if it has another form."""
    found = re.fullmatch(form.format("(.+)", "(.+)"), text)
    return found.groups() if found else ()


@dataclass(frozen=True)
class Goal:
    """To hold `obj`, or to have it stand on `base`."""

    obj: str
    base: str | None = None

    def __str__(self) -> str:
        return STACK.format(self.obj, self.base) if self.base else GRASP.format(self.obj)


@dataclass(frozen=True)
class Arrangement:
    """Objects are named by colour and shape, as in "red block" or "red cylinder". No two have the same colour."""

    towers: tuple[tuple[str, ...], ...]  # each from the table upwards; a lone block is a tower of one
    held: str | None = None

    @classmethod
    def random(
        cls, rng: np.random.Generator, objects: Sequence[str], holding: bool = False, tallest: int = TALLEST
    ) -> "Arrangement":
        towers: list[tuple[str, ...]] = []
        for obj in objects[holding:]:
            low = [i for i, tower in enumerate(towers) if len(tower) < tallest]
            if low and rng.random() < STACKED:
                towers[rng.choice(low)] += (obj,)
            else:
                towers.append((obj,))
        return cls(tuple(towers), objects[0] if holding else None)

    @property
    def things(self) -> list[str]:
        return [obj for tower in self.towers for obj in tower] + ([self.held] if self.held else [])

    def above(self, obj: str) -> tuple[str, ...]:
        """What stands on `obj`, from the lowest up."""
        return next((tower[tower.index(obj) + 1 :] for tower in self.towers if obj in tower), ())

    def meets(self, goal: Goal) -> bool:
        return self.above(goal.base)[:1] == (goal.obj,) if goal.base else self.held == goal.obj

    def after(self, skill: str) -> "Arrangement | None":
        """The arrangement that `skill` leaves, or None if it cannot be done now."""
        if self.held and skill == ASIDE:
            return Arrangement((*self.towers, (self.held,)))
        for i, tower in enumerate(self.towers):
            before, rest = self.towers[:i], self.towers[i + 1 :]
            if self.held and skill == PLACE.format(tower[-1]):
                return Arrangement((*before, (*tower, self.held), *rest))
            if not self.held and skill == PICK.format(tower[-1]):
                return Arrangement((*before, *filter(None, [tower[:-1]]), *rest), tower[-1])
        return None

    def solved_by(self, plan: Sequence[str], goal: Goal) -> bool:
        """Whether each step of `plan` can be done in its turn, and the goal is met after the last."""
        if not plan:
            return self.meets(goal)
        following = self.after(plan[0])
        return following is not None and following.solved_by(plan[1:], goal)

    def shows(self, skill: str) -> bool:
        """Whether objects are as `skill` leaves them when it works."""
        if picked := named_in(PICK, skill):
            return self.held == picked[0]
        return self.held is None and all(self.above(base) for base in named_in(PLACE, skill))

    def plan(self, goal: Goal) -> list[str] | None:
        """The shortest plan that sets aside what is in the way, or None if something that `goal` names is missing."""
        if not {goal.obj, goal.base or goal.obj} <= set(self.things) or goal.obj == goal.base:
            return None
        if self.meets(goal):
            return []
        on_base = self.above(goal.base) if goal.base else ()
        if self.held:
            skill = PLACE.format(goal.base) if self.held == goal.obj and not on_base else ASIDE
        else:
            skill = PICK.format((on_base or self.above(goal.obj) or (goal.obj,))[-1])
        following = self.after(skill)
        assert following is not None
        return [skill, *(following.plan(goal) or [])]


def random_objects(rng: np.random.Generator, count: int | None = None) -> list[str]:
    """`count` blocks, or by default 3 to 5."""
    return [BLOCKS[i] for i in rng.permutation(len(BLOCKS))[: count or rng.integers(3, 6)]]


def random_problem(
    rng: np.random.Generator, stack: bool, count: int | None = None, holding: float = 0.15
) -> tuple[Arrangement, Goal]:
    """An arrangement and a goal that it does not meet. In two of three, a block that the goal names is covered."""
    objects, held, covered = random_objects(rng, count), rng.random() < holding, rng.random() < 2 / 3
    while True:
        arrangement = Arrangement.random(rng, objects, held)
        named = [objects[i] for i in rng.permutation(len(objects))[: 1 + stack]]
        if not arrangement.meets(Goal(*named)) and any(map(arrangement.above, named)) == covered:
            return arrangement, Goal(*named)
