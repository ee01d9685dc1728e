"""The RA-VLA paper's comparisons on Meta-World's test tasks: `python experiments/comparisons.py [TABLE|ROW...]`.

The trained rows share one small budget. The rows of `use` need no training, and run the bundled checkpoint. It resumes.
"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from bundled import PLAIN, make
from common import RUNS, buffer_of, recorded, save, score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ravla.buffer.store import Store
from ravla.data import ReadOptions, open_dataset
from ravla.evaluation.trials import FIRST_SEED, Setup
from ravla.processes import worker_pool
from ravla.sim.metaworld_tasks import TEST

SEEDS = range(FIRST_SEED, FIRST_SEED + 20)
BUDGET = ("train.init=none", "train.validation=0.05", "retriever.steps=200", "comparer.steps=1000", "expert.steps=600")
DEFAULT = ("policy.refinement=0.3",)
# Each checkpoint's preset and settings.
TRAINED = {
    "default": ("default", *DEFAULT),
    "paper": ("default", "expert.context=retrieved", "retriever.key=learned", "retriever.temperature=0.01"),
    "vanilla": ("default", "expert.context=none"),
    "no-adherence": ("default", *DEFAULT, "expert.adherence=0"),
    "no-retriever": ("default", *DEFAULT, "retriever.key=pooled"),
    "no-start": ("default", "expert.start=noise"),
    "vlm": ("smolvlm2", *DEFAULT),
    "vlm-prompt": ("smolvlm2", "expert.context=prompt"),
}


@dataclass(frozen=True)
class Row:
    trained: str | None = None  # None is the bundled checkpoint
    method: str | None = None
    overrides: tuple[str, ...] = ()
    demonstrations: int = 3
    wrong: bool = False  # each task is taught with the demonstrations of another

    def checkpoint(self) -> Path | None:
        if self.trained is None:
            return None
        preset, *settings = TRAINED[self.trained]
        make([PLAIN], folder := RUNS / "comparisons" / self.trained, preset, *BUDGET, *settings)
        return folder

    def buffer(self, task: str) -> str:
        return mislabelled(task) if self.wrong else buffer_of([task], count=self.demonstrations)


ROWS = {f"methods/{name}": Row(name) for name in ("default", "paper", "vanilla")}
ROWS |= {f"methods/{method}": Row("default", method) for method in ("replay", "track")}
ROWS |= {f"parts/{name}": Row(name) for name in ("no-adherence", "no-retriever", "no-start")}
ROWS |= {"vlm/ravla": Row("vlm")} | {f"vlm/{method}": Row("vlm-prompt", method) for method in ("raea", "ricl")}
ROWS |= {"use/default": Row(), "use/wrong-task": Row(wrong=True)}
ROWS |= {f"use/demonstrations={count}": Row(demonstrations=count) for count in (1, 10)}
ROWS |= {f"use/k={k}": Row(overrides=(f"policy.k={k}",), demonstrations=max(k, 3)) for k in (2, 4)}


def mislabelled(task: str) -> str:
    """A buffer that gives this task's instruction to the demonstrations of the task two further on."""
    tasks, store = list(TEST), Store(RUNS / "buffers" / f"{task}-wrong")
    if len(store.ids()) < 3:
        for episode in open_dataset(recorded(tasks[(tasks.index(task) + 2) % len(tasks)]), ReadOptions()):
            store.add(replace(episode, instruction=TEST[task]))
    return str(store.path)


def sensitivity(checkpoint: Path) -> float | None:
    """Contextual sensitivity on held-out episodes, as training logged it."""
    events, name = EventAccumulator(str(checkpoint / "logs")).Reload(), "expert/validation/sensitivity"
    return round(events.Scalars(name)[-1].value, 3) if name in events.Tags()["scalars"] else None


if __name__ == "__main__":
    chosen = {asked: [name for name in ROWS if asked in (name, name.split("/")[0])] for asked in sys.argv[1:] or ROWS}
    if unknown := [asked for asked, names in chosen.items() if not names]:
        sys.exit(f"There is no table or row {unknown[0]}; expected some of {', '.join(ROWS)}.")
    for name in (name for names in chosen.values() for name in names):
        row = ROWS[name]
        folder = row.checkpoint()
        models = str(folder) if folder else None
        setups = {t: Setup(f"metaworld/{t}", row.buffer(t), models, row.method, row.overrides) for t in TEST}
        with worker_pool() as pool:
            result = score(setups, SEEDS, pool)
        save("comparisons", name, result | ({"sensitivity": sensitivity(folder)} if folder and not row.method else {}))
