"""The tables of docs/planner.md: `python experiments/planner.py [TABLE...]`. Finished trials are not run again."""

import sys
from collections import Counter
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from experiments.common.trials import RUNS, save
from ravla.core.processes import keep_freed_memory
from ravla.evaluation.scores import tally
from ravla.planner import Planner
from ravla.planner.benchmark import f1, resumed, successes
from ravla.planner.config import load_config
from ravla.planner.training import train
from ravla.planner.trials import Trials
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


def run(trials: Trials, name: str, trial: Any, count: int) -> list[dict[str, Any]]:
    folder = FOLDER / "-".join(checksum[:12] for checksum in trials.weights.values())
    return resumed(name, trial, range(FIRST_SEED, FIRST_SEED + count), folder)


def plan_scores(trials: Trials, name: str, count: int, **options: Any) -> dict[str, Any]:
    kinds = {"grasp": False, "stack": True}
    return {
        kind: successes(run(trials, f"{name} {kind}", partial(trials.plan, stack=stack, **options), count))
        for kind, stack in kinds.items()
    }


def f1_score(answers: list[Any], positive: str) -> dict[str, Any]:
    """With a 95% bootstrap interval."""
    draws = np.random.default_rng(0).integers(len(answers), size=(1000, len(answers)))
    interval = np.percentile([f1([answers[i] for i in draw], positive) for draw in draws], [2.5, 97.5])
    counts = {"trials": len(answers), "positives": sum(truth == positive for truth, _ in answers)}
    return {"f1": round(f1(answers, positive), 3), "interval": interval.round(3).tolist(), **counts}


def plans(trials: Trials) -> None:
    save("planner", "plans", plan_scores(trials, "plans", 100))
    for name, options in {"6 blocks": {"blocks": 6}, "8 blocks": {"blocks": 8}, "cylinder": {"cylinder": True}}.items():
        save("planner", f"plans, {name}", plan_scores(trials, name, 30, **options))


def questions(trials: Trials) -> None:
    results = run(trials, "questions", trials.questions, 150)
    answers = {kind: [result[kind] for result in results] for kind in results[0]}
    scores = {kind: tally([truth == answer for truth, answer in pairs]) for kind, pairs in answers.items()}
    f1s = {"affordance F1": f1_score(answers["affordance"], YES), "failure F1": f1_score(answers["success"], NO)}
    save("planner", "questions", scores | f1s)


def goal_scores(trials: Trials, name: str, count: int, **options: bool) -> None:
    results = run(trials, name, partial(trials.goal, **options), count)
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
    save("planner", name, successes(results) | details)


def goals(trials: Trials) -> None:
    goal_scores(trials, "goals", 30)


def moved(trials: Trials) -> None:
    goal_scores(trials, "moved, replanning", 16, disturb=True)
    goal_scores(trials, "moved, one plan", 16, disturb=True, replan=False)


def small(trials: Trials, names: Any = SMALL) -> None:
    for name in names:
        other = Trials(
            Planner(train(FOLDER / name, load_config("small", SMALL[name]), FOLDER / "scenes")), trials.world
        )
        save("planner", f"small, {name}", plan_scores(other, "plans", 25))


if __name__ == "__main__":
    keep_freed_memory()
    tables = {table.__name__: table for table in (plans, questions, goals, moved, small)}
    with closing(BlockWorld()) as world:
        bundled = Trials(Planner.load(), world)
        for table in sys.argv[1:] or tables:
            tables[table](bundled)
