"""The bundled planner, with scripted skills where the policy is not what is tested."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

from ravla.buffer.store import Store
from ravla.cli import main
from ravla.core.errors import InstructionError, ObservationError
from ravla.planner import Step, pursue
from ravla.planner.trials import PlannerTrials, resumed
from ravla.sim.blocks_rules import ASIDE, BLOCKS, Arrangement, Goal, skills_for

RED, BLUE, LIME = "red block", "blue block", "lime block"
COVERED = Arrangement(((BLUE, LIME), (RED,)))
GOAL = "stack the red block on the blue one"
SHORTEST = COVERED.plan(Goal(RED, BLUE))


class Scripted:
    def __init__(self, names=None, broken=()):
        self.names, self.broken = names or skills_for(BLOCKS), list(broken)

    def run(self, skill, world, watch):
        if skill in self.broken:
            self.broken.remove(skill)
        elif world.table.arrangement().after(skill):
            for actions in (world.script(skill), world.rest()):
                for action in actions:
                    world.step(action)


@pytest.fixture
def covered(world):
    world.arrange(COVERED, np.random.default_rng(0))
    return world


@pytest.fixture
def ravla(capfd):
    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["plan", *map(str, arguments)])
        return ended.value.code, *capfd.readouterr()

    return run


def test_it_answers_from_images(planner, covered):
    seen = planner.look(covered.observe().images)
    assert planner.plan(seen, "Put the RED cube onto the blue one!", skills_for(BLOCKS)) == SHORTEST
    assert planner.affordance(seen, "pick up the lime block") > 0.5 > planner.affordance(seen, "pick up the blue block")
    assert planner.success(seen, "put it on the blue block") > 0.5 > planner.success(seen, "pick up the red block")
    assert planner.ask(seen, "What colour is on the blue block?") == "lime"


def test_it_names_only_skills_on_offer_in_their_own_words(planner, covered):
    seen = planner.look(covered.observe().images)
    unrelated = ["wave", "open the drawer"]
    assert set(planner.plan(seen, GOAL, unrelated)) <= set(unrelated)
    typed = [f"{skill.capitalize()}." for skill in SHORTEST]
    assert planner.plan(seen, GOAL, [*unrelated, *reversed(typed)]) == typed


def test_a_failed_skill_is_noticed_and_tried_again(planner, covered):
    outcome = pursue(GOAL, planner, Scripted(broken=[SHORTEST[2]]), covered)
    assert outcome.met and covered.table.arrangement().meets(Goal(RED, BLUE))
    assert [step.skill for step in outcome.steps if step.worked] == SHORTEST
    assert outcome.steps[2] == Step(SHORTEST[2], worked=False)


def test_without_replanning_a_failure_is_final(planner, covered):
    outcome = pursue(GOAL, planner, Scripted(broken=[SHORTEST[2]]), covered, replan=False)
    assert not outcome.met and [step.skill for step in outcome.steps] == SHORTEST


@pytest.mark.parametrize(
    ("goal", "skills", "limit", "reason", "steps"),
    [
        ("stack the lime block on the blue block", Scripted(), 9, "is met", 0),
        ("stack the pink block on the blue block", Scripted(), 9, "not in sight", 0),
        ("open the fridge", Scripted(), 9, "unknown kind", 0),
        (GOAL, Scripted(SHORTEST[1:]), 9, "Teach 'pick up the lime block'", 0),
        (GOAL, Scripted(broken=[ASIDE] * 3), 9, "failed 3 times", 4),
        (GOAL, Scripted(), 1, "limit of 1", 1),
    ],
)
def test_it_says_why_it_stops(planner, covered, goal, skills, limit, reason, steps):
    outcome = pursue(goal, planner, skills, covered, limit=limit)
    assert reason in outcome.reason and len(outcome.steps) == steps and outcome.met == (reason == "is met")


def test_bad_input_is_refused(planner, covered):
    images = covered.observe().images
    with pytest.raises(ObservationError, match="needs"):
        planner.status({"scene": images["scene"]}, GOAL)
    for goal, skills in (("", [ASIDE]), ("stack " * 99, [ASIDE]), (GOAL, []), (GOAL, ASIDE), (GOAL, [ASIDE] * 999)):
        with pytest.raises(InstructionError):
            planner.plan(images, goal, skills)


def test_trials_are_saved_and_resumed(planner, world, tmp_path):
    trials = PlannerTrials(planner, world)
    first = resumed("stack", lambda seed: trials.plan(seed, stack=True), range(3), tmp_path)
    assert all(result["success"] for result in first) and len({result["goal"] for result in first}) > 1
    assert resumed("stack", lambda seed: {"new": seed}, range(4), tmp_path) == [*first, {"new": 3}]


def test_the_experiments_ask_questions_and_plan_with_a_cylinder(planner, world):
    script = runpy.run_path(Path(__file__).parents[2] / "experiments/parts/planner_trials.py")
    trials = script["Trials"](planner, world)
    assert "cylinder" in trials.plan(0, stack=False, cylinder=True)["plan"][0]
    assert len(trials.questions(0)) == 6
    assert script["f1"]([("yes", "yes"), ("yes", "no"), ("no", "no")]) == pytest.approx(2 / 3)


def test_run_grasps_with_the_real_policy_and_writes_a_video(ravla, world, tmp_path):
    store = Store(tmp_path / "buffer")
    for episode in world.demonstrations("pick up the blue block"):
        store.add(episode)
    video = tmp_path / "plan.mp4"
    code, out, _ = ravla("run", "lift the blue block", "--buffer", store.path, "--seed", 3, "-o", video, "--json")
    assert code == 0 and json.loads(out)["steps"] == [{"skill": "pick up the blue block", "worked": True}]
    assert video.stat().st_size > 1000


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", GOAL, "--buffer", "missing"),
        ("run", GOAL, "--buffer", "missing", "-o", "notes.txt"),
        ("eval", "--planner", "missing"),
        ("train", "-o", "missing", "encoder.kind=osrt"),
    ],
)
def test_mistakes_exit_with_2(ravla, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, out, err = ravla(*arguments)
    assert (code, out) == (2, "") and err.startswith("Error") and not list(tmp_path.iterdir())
