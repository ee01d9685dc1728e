"""The bundled checkpoint's success on Meta-World's unseen tasks (docs/benchmarks.md)."""

from dataclasses import dataclass

from experiments.common.runner import Result, run
from experiments.common.trials import buffer_of, metaworld_setups, score
from ravla.evaluation.trials import FIRST_SEED
from ravla.sim.metaworld_tasks import TEST, VALIDATION


@dataclass
class Row:
    tasks: dict[str, str]
    trials: int
    method: str = "ravla"
    demonstration_seed: int = 0
    first_seed: int = FIRST_SEED
    shared: bool = False  # all ten unseen tasks in one buffer

    def buffer(self, task: str) -> str:
        return buffer_of(TEST | VALIDATION if self.shared else [task], self.demonstration_seed)

    def __call__(self) -> Result:
        return score(metaworld_setups(self.tasks, self.buffer, method=self.method), self.trials, self.first_seed)


ROWS = {f"validation/{method}": Row(VALIDATION, 20, method) for method in ("ravla", "track")}
ROWS |= {f"test/{method}": Row(TEST, 50, method) for method in ("ravla", "track")}
ROWS["test/replay"] = Row(TEST, 20, "replay")
ROWS["test/ten-tasks"] = Row(TEST, 10, shared=True)
ROWS["test/other-demonstrations"] = Row(TEST, 20, demonstration_seed=300, first_seed=5000)

if __name__ == "__main__":
    run(ROWS)
