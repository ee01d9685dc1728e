"""The Meta-World tables of docs/benchmarks.md: `python experiments/metaworld_success.py [ROW...]`. It resumes."""

import sys
from dataclasses import dataclass

from experiments.common.trials import buffer_of, save, score
from ravla.core.processes import worker_pool
from ravla.evaluation.trials import FIRST_SEED, Setup
from ravla.sim.metaworld_tasks import TEST, VALIDATION


@dataclass
class Row:
    tasks: dict[str, str]
    trials: int
    method: str = "ravla"
    demonstration_seed: int = 0
    first_seed: int = FIRST_SEED
    shared: bool = False  # all ten unseen tasks in one buffer

    def setup(self, task: str) -> Setup:
        buffer = buffer_of(TEST | VALIDATION if self.shared else [task], self.demonstration_seed)
        return Setup(f"metaworld/{task}", buffer, method=self.method)


ROWS = {f"validation/{method}": Row(VALIDATION, 20, method) for method in ("ravla", "track")}
ROWS |= {f"test/{method}": Row(TEST, 50, method) for method in ("ravla", "track")}
ROWS["test/replay"] = Row(TEST, 20, "replay")
ROWS["test/ten-tasks"] = Row(TEST, 10, shared=True)
ROWS["test/other-demonstrations"] = Row(TEST, 20, demonstration_seed=300, first_seed=5000)

if __name__ == "__main__":
    for name in sys.argv[1:] or ROWS:
        row = ROWS[name]
        with worker_pool() as pool:
            seeds = range(row.first_seed, row.first_seed + row.trials)
            save("metaworld", name, score({task: row.setup(task) for task in row.tasks}, seeds, pool))
