"""Look, name a skill, run it, judge it, and plan again."""

from collections.abc import Callable
from dataclasses import dataclass

from ravla.planner.observation import EncodedObservation
from ravla.planner.planner import Planner
from ravla.planner.skills import EndedError, Skills, Watch
from ravla.sim import Simulator
from ravla.sim.blocks_questions import IMPOSSIBLE, MET

MAX_SKILLS_RUN = 12
TRIES = 3  # failures of one skill before the planner gives up
UNLIKELY = 0.02  # a skill is not run if the planner believes this little in it


@dataclass(frozen=True)
class Step:
    skill: str
    worked: bool  # in the planner's judgement


@dataclass(frozen=True)
class Outcome:
    met: bool  # in the planner's judgement
    reason: str  # why it stopped, as a sentence
    steps: list[Step]


def pursue(
    goal: str,
    planner: Planner,
    skills: Skills,
    simulator: Simulator,
    *,
    replan: bool = True,
    limit: int = MAX_SKILLS_RUN,
    watch: Watch | None = None,
    after_step: Callable[[Step], None] | None = None,
) -> Outcome:
    """Work towards `goal` from the simulator's present state, with at most `limit` skills.

    It looks before each step, and plans anew unless the last step worked and the next can be done. Without `replan`,
    the first plan is run to its end, whatever happens.
    """
    steps: list[Step] = []
    ahead: list[str] = []
    while True:
        seen = planner.look(simulator.observe().images)
        status = planner.status(seen, goal) if replan or not ahead else None
        if status == MET:
            return Outcome(True, "The goal is met.", steps)
        if status == IMPOSSIBLE:
            return Outcome(False, "The goal names something that is not in sight, or is of an unknown kind.", steps)
        if len(steps) >= limit:
            return Outcome(False, f"The goal is not met after the limit of {limit} skills.", steps)
        if steps and not (replan or ahead):
            return Outcome(False, "The plan has been run, and the goal is not met.", steps)
        if not ahead or (replan and not (steps[-1].worked and planner.affordance(seen, ahead[0]) > 0.5)):
            if objection := _objection(goal, planner, skills.names, seen, steps):
                return Outcome(False, objection, steps)
            ahead = planner.plan(seen, goal, skills.names)
        skill = ahead.pop(0)
        try:
            skills.run(skill, simulator, watch)
        except EndedError as error:
            return Outcome(planner.status(simulator.observe().images, goal) == MET, str(error), steps)
        steps.append(Step(skill, planner.success(simulator.observe().images, skill) > 0.5))
        if after_step:
            after_step(steps[-1])


def _objection(
    goal: str, planner: Planner, taught: list[str], seen: EncodedObservation, steps: list[Step]
) -> str | None:
    """The reason not to begin a new plan, if there is one."""
    choice = planner.next_skill(seen, goal, taught)
    if choice.probability < UNLIKELY:
        return f"No taught skill is a next step. Teach {planner.next_skill(seen, goal, planner.model.skills).skill!r}."
    if planner.affordance(seen, choice.skill) < UNLIKELY:
        return f"The next step is {choice.skill!r}, which cannot be done now."
    if steps.count(Step(choice.skill, worked=False)) >= TRIES:
        return f"The skill {choice.skill!r} has failed {TRIES} times."
    return None
