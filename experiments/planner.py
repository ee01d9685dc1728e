"""The tables of docs/planner.md."""

import atexit
from collections import Counter
from functools import cache, partial
from typing import Any

import numpy as np

from experiments.common.runner import RUNS, Result, run
from experiments.parts.planner_trials import Trials, f1
from ravla.evaluation.scores import tally
from ravla.planner import Planner
from ravla.planner.config import load_config
from ravla.planner.training import train
from ravla.planner.trials import resumed, successes
from ravla.sim.blocks import BlockWorld
from ravla.sim.blocks_questions import NO, YES

FOLDER, FIRST_SEED = RUNS / "planner", 1000
SMALL = {  # each is trained with the preset `small`
    "learner": [],
    "vit": ["encoder.kind=vit", "encoder.referrals=false"],
    "objects": ["encoder.kind=objects"],
    "state": ["encoder.kind=state"],
    "nothing frozen": ["train.frozen=[]"],
    "decoder frozen": ["train.frozen=[decoder]"],
    "encoder and decoder frozen": ["train.frozen=[encoder,decoder]"],
    "learner without referrals": ["encoder.referrals=false"],
    "objects with letters": ["encoder.kind=objects", "encoder.letters=true"],
}
UNUSUAL = {"6 blocks": {"blocks": 6}, "8 blocks": {"blocks": 8}, "cylinder": {"cylinder": True}}


@cache
def bundled() -> Trials:
    world = BlockWorld()
    atexit.register(world.close)
    return Trials(Planner.load(), world)


def results_of(trials: Trials, name: str, trial: Any, count: int) -> list[Result]:
    folder = FOLDER / "-".join(checksum[:12] for checksum in trials.weights.values())
    return resumed(name, trial, range(FIRST_SEED, FIRST_SEED + count), folder)


def plan_scores(trials: Trials, name: str, count: int, **options: Any) -> Result:
    kinds = {"grasp": False, "stack": True}
    return {
        kind: successes(results_of(trials, f"{name} {kind}", partial(trials.plan, stack=stack, **options), count))
        for kind, stack in kinds.items()
    }


def f1_score(answers: list[Any], positive: str) -> Result:
    """With a 95% bootstrap interval."""
    draws = np.random.default_rng(0).integers(len(answers), size=(1000, len(answers)))
    interval = np.percentile([f1([answers[i] for i in draw], positive) for draw in draws], [2.5, 97.5])
    counts = {"trials": len(answers), "positives": sum(truth == positive for truth, _ in answers)}
    return {"f1": round(f1(answers, positive), 3), "interval": interval.round(3).tolist(), **counts}


def questions(trials: Trials) -> Result:
    results = results_of(trials, "questions", trials.questions, 150)
    answers = {kind: [result[kind] for result in results] for kind in results[0]}
    scores = {kind: tally([truth == answer for truth, answer in pairs]) for kind, pairs in answers.items()}
    f1s = {"affordance F1": f1_score(answers["affordance"], YES), "failure F1": f1_score(answers["success"], NO)}
    return scores | f1s


def goal_scores(trials: Trials, name: str, count: int, **options: Any) -> Result:
    results = results_of(trials, name, partial(trials.goal, **options), count)
    steps = [pair for result in results for pair in zip(result["worked"], result["steps"], strict=True)]
    kinds = {
        kind: [worked for worked, step in steps if step["skill"].startswith(kind)]
        for kind in ("pick", "put it on", "put it aside")
    }
    verdicts = [(YES if worked else NO, YES if step["worked"] else NO) for worked, step in steps]
    lengths = sorted({result["shortest"] for result in results})
    details = {
        "by steps": {n: successes([result for result in results if result["shortest"] == n]) for n in lengths},
        "skills": {kind: tally(worked) for kind, worked in kinds.items() if worked},
        "failure F1": f1_score(verdicts, NO),
        "endings of failures": Counter(result["reason"] for result in results if not result["success"]),
    }
    return successes(results) | details


def small(name: str) -> Result:
    planner = Planner(train(FOLDER / name, load_config("small", SMALL[name]), FOLDER / "scenes"))
    return plan_scores(Trials(planner, bundled().world), "plans", 25)


ROWS = {
    "plans": lambda: plan_scores(bundled(), "plans", 100),
    **{f"plans, {name}": lambda name=name: plan_scores(bundled(), name, 30, **UNUSUAL[name]) for name in UNUSUAL},
    "questions": lambda: questions(bundled()),
    "goals": lambda: goal_scores(bundled(), "goals", 30),
    "moved, replanning": lambda: goal_scores(bundled(), "moved, replanning", 16, disturb=bundled().disturb),
    "moved, one plan": lambda: goal_scores(bundled(), "moved, one plan", 16, disturb=bundled().disturb, replan=False),
    **{f"small, {name}": partial(small, name) for name in SMALL},
}

if __name__ == "__main__":
    run(ROWS)
