"""The RA-VLA paper's comparisons on Meta-World's test tasks (docs/benchmarks.md).

The trained rows share one small budget. The rows of `use` need no training, and run the bundled checkpoint.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from experiments.common.runner import RUNS, Result, run
from experiments.common.trials import buffer_of, metaworld_setups, score
from experiments.weights.policy import PLAIN, Data, make
from ravla import Episode, RobotSpec
from ravla.sim.metaworld_tasks import TEST

TRIALS, CHECKPOINTS = 20, RUNS / "comparisons"
BUDGET = ("train.init=none", "train.validation=0.05", "retriever.steps=200", "comparer.steps=1000", "expert.steps=600")
DAMPED = "policy.refinement=0.3"
PAPER = ("expert.context=retrieved", "retriever.key=learned", "retriever.temperature=0.01")
# To be affordable on a CPU, the VLM sees smaller frames, and half as many of them.
VLM = ("backbone.name=smolvlm2", "backbone.resolution=128", "backbone.layer=12", "retriever.grid=2")
VLM_ROBOT = replace(RobotSpec.load("metaworld"), stride=8)


def halved(number: int) -> Iterator[Episode]:
    for episode in PLAIN.source(number):
        yield replace(episode, robot=VLM_ROBOT, labels={name: rows[::2] for name, rows in episode.labels.items()})


def after(name: str) -> tuple[str, ...]:
    """Take the retriever and the comparer from another checkpoint, where they came out as they would here."""
    return f"train.init={CHECKPOINTS / name}", "retriever.steps=0", "comparer.steps=0"


TRAINED = {
    "no-expert": ("expert.steps=0",),
    "default": (*after("no-expert"), DAMPED),
    "no-adherence": (*after("no-expert"), DAMPED, "expert.adherence=0"),
    "no-start": (*after("no-expert"), "expert.start=noise"),
    "no-retriever": (*after("default"), DAMPED, "expert.steps=0", "retriever.key=pooled"),
    "paper": PAPER,
    "vanilla": ("expert.context=none",),
    "vlm": (*VLM, DAMPED),
    "vlm-prompt": (*VLM, "expert.context=prompt"),
}


def trained(name: str) -> Path:
    for other in TRAINED:
        if after(other)[0] in TRAINED[name]:
            trained(other)
    data = Data("metaworld-halved", halved, PLAIN.numbers) if name.startswith("vlm") else PLAIN
    make([data], CHECKPOINTS / name, "default", *BUDGET, *TRAINED[name])
    return CHECKPOINTS / name


@dataclass(frozen=True)
class Row:
    checkpoint: str | None = None  # one of TRAINED; None is the bundled one
    method: str | None = None
    overrides: tuple[str, ...] = ()
    demonstrations: int = 3
    wrong: bool = False  # each task is taught with the demonstrations of the task two further on

    def buffer(self, task: str) -> str:
        if self.wrong:
            tasks = list(TEST)
            return buffer_of(
                [tasks[(tasks.index(task) + 2) % len(tasks)]], name=f"{task}-wrong", instruction=TEST[task]
            )
        if self.checkpoint and self.checkpoint.startswith("vlm"):
            return buffer_of([task], name=f"{task}-halved", robot=VLM_ROBOT)
        return buffer_of([task], count=self.demonstrations)

    def __call__(self) -> Result:
        folder = str(trained(self.checkpoint)) if self.checkpoint else None
        setups = metaworld_setups(TEST, self.buffer, checkpoint=folder, method=self.method, overrides=self.overrides)
        return score(setups, TRIALS) | (sensitivity(folder) if folder and not self.method else {})


ROWS = {f"methods/{name}": Row(name) for name in ("default", "paper", "vanilla")}
ROWS |= {f"methods/{method}": Row("default", method) for method in ("replay", "track")}
ROWS |= {"methods/wrong-task": Row("default", wrong=True), "methods/replay-paper-keys": Row("paper", "replay")}
ROWS |= {f"parts/{name}": Row(name) for name in ("no-adherence", "no-retriever", "no-start")}
ROWS |= {"vlm/ravla": Row("vlm")} | {f"vlm/{method}": Row("vlm-prompt", method) for method in ("raea", "ricl")}
ROWS |= {f"use/demonstrations={count}": Row(demonstrations=count) for count in (1, 3, 10)}
ROWS |= {f"use/k={k}": Row(overrides=(f"policy.k={k}",), demonstrations=10) for k in (2, 4)}


def sensitivity(checkpoint: str) -> dict[str, float]:
    """Contextual sensitivity on held-out episodes, if training logged it."""
    if not Path(checkpoint, "logs").exists():  # no stage was trained
        return {}
    events, name = EventAccumulator(f"{checkpoint}/logs").Reload(), "expert/validation/sensitivity"
    return {"sensitivity": round(events.Scalars(name)[-1].value, 3)} if name in events.Tags()["scalars"] else {}


if __name__ == "__main__":
    run(ROWS)
