"""Ask the planner about a scene, then let it reach a goal with skills that were taught a moment before."""

from contextlib import closing

import ravla
from ravla.planner import Planner, Skills, pursue
from ravla.sim.blocks import BlockWorld
from ravla.sim.blocks_rules import skills_for

GOAL = "stack the red block on the blue one"

with closing(BlockWorld(["red block", "blue block"])) as world:
    policy, planner = ravla.Policy.load(), Planner.load()
    world.reset(0)
    for skill in skills_for(world.table.arrangement().things):
        policy.teach(list(world.demonstrations(skill)))
    skills = Skills(policy)

    world.reset(0)
    seen = planner.look(world.observe().images)
    print("On the blue block:", planner.ask(seen, "What colour is on the blue block?"))
    print("The red block is free:", planner.affordance(seen, "pick up the red block") > 0.5)
    print("Plan:", planner.plan(seen, GOAL, skills.names))
    print(pursue(GOAL, planner, skills, world, after_step=print).reason)
