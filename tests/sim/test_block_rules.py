from collections import Counter

import numpy as np
import pytest

from ravla.sim.blocks_questions import ANSWERS, MIXTURE, Quiz
from ravla.sim.blocks_rules import ASIDE, Arrangement, Goal, random_objects, random_problem, skills_for

RED, BLUE, LIME = "red block", "blue block", "lime block"
COVERED = Arrangement(((BLUE, LIME), (RED,)))


def fewest_steps(start, goal):
    reached, steps = {start}, 0
    while not any(arrangement.meets(goal) for arrangement in reached):
        reached = {a.after(skill) for a in reached for skill in skills_for(start.things)} - {None}
        steps += 1
    return steps


def test_the_released_examples_name_for_objects_works():
    assert COVERED.things == [BLUE, LIME, RED]


def test_a_covered_base_is_cleared_first():
    steps = ["pick up the lime block", ASIDE, "pick up the red block", "put it on the blue block"]
    assert COVERED.plan(Goal(RED, BLUE)) == steps
    assert not COVERED.solved_by(steps[2:], Goal(RED, BLUE))
    assert not COVERED.solved_by([*steps, "pick up the red block"], Goal(RED, BLUE))
    assert COVERED.plan(Goal(LIME, BLUE)) == [] and COVERED.plan(Goal("pink block")) is None


@pytest.mark.parametrize(
    "skill", ["pick up the blue block", "pick up the pink block", ASIDE, "put it on the red block"]
)
def test_a_skill_that_cannot_be_done_leaves_nothing(skill):
    assert COVERED.after(skill) is None


@pytest.mark.parametrize("stack", [False, True])
def test_plans_are_as_short_as_a_search_finds(stack):
    for seed in range(40):
        start, goal = random_problem(np.random.default_rng(seed), stack)
        assert start.solved_by(start.plan(goal), goal) and 3 <= len(start.things) <= 5
        assert len(start.plan(goal)) == fewest_steps(start, goal) > 0


def test_answers_are_true_of_a_known_scene():
    places = {BLUE: np.array([-0.1, 0.7, 0.02]), LIME: np.array([-0.1, 0.7, 0.06]), RED: np.array([0.1, 0.7, 0.02])}
    quiz = Quiz(COVERED, places, np.random.default_rng(0))
    found = {kind(quiz) for _ in range(600) for kind in MIXTURE}
    assert len(dict(found)) == len(found)  # no question has two answers
    assert found >= {
        ("What colour is on the blue block?", "lime"),
        ("Where is the red block?", "right"),
        ("Is the lime block on the blue block?", "yes"),
        ("Is the red block left of the lime block?", "no"),
        ("Can you pick up the lime block, then put it on the blue block?", "yes"),
        ("Can you pick up the red block, then put it on the blue block?", "no"),
        ("Can you pick up the blue block?", "no"),
        ("Did you put it on the blue block?", "yes"),
        ("Did you pick up the red block?", "no"),
        ("Goal: stack the lime block on the blue block. Status:", "met"),
    }


def test_no_fixed_answer_does_well():
    counts = {kind: Counter() for kind in MIXTURE}
    for seed in range(300):
        rng = np.random.default_rng(seed)
        scene = Arrangement.random(rng, random_objects(rng), holding=seed % 2 == 0)
        quiz = Quiz(scene, {obj: rng.uniform(-0.15, 0.15, 3) for obj in scene.things}, rng)
        for kind in MIXTURE:
            counts[kind][kind(quiz)[1]] += 1
    assert all(set(count) <= set(ANSWERS) and max(count.values()) < 240 for count in counts.values())
