"""What each policy setting is worth: `python experiments/ablations.py [ROW...]`. No test task is used."""

import sys
from contextlib import closing

import numpy as np

from experiments.common.trials import buffer_of, save, score
from ravla import Policy
from ravla.core.processes import worker_pool
from ravla.evaluation.rollout import run_trial
from ravla.evaluation.scores import tally
from ravla.evaluation.trials import Setup
from ravla.sim.metaworld import MetaWorld

# The hardest validation tasks, and three training tasks with a grasp and a tight placement.
TASKS = [f"{task}-v3" for task in ("shelf-place", "lever-pull", "assembly", "peg-insert-side", "pick-place")]
SEEDS = range(2000, 2010)
SETTINGS = ["policy.refinement=0", "policy.refinement=0.3", "policy.refinement=1"]


class Slippery(MetaWorld):
    """The gripper opens by itself for a moment, the first time that the object is lifted."""

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self.rest, self.slipping = self.full_state[6], 0

    def step(self, action: np.ndarray) -> tuple[bool, bool]:
        self.slipping += bool(self.slipping or self.full_state[6] > self.rest + 0.02)
        return super().step(np.append(action[:3], -1) if 0 < self.slipping <= 12 else action)


def after_a_slip(retries: int) -> dict:
    policy = Policy.load(buffer=buffer_of(["shelf-place-v3"]), overrides=[f"policy.retries={retries}"])
    with closing(Slippery("shelf-place-v3")) as simulator:
        return tally([run_trial(policy, simulator, seed).success for seed in SEEDS])


if __name__ == "__main__":
    with worker_pool() as pool:
        for row in sys.argv[1:] or [*SETTINGS, "slip"]:
            if row == "slip":
                result = dict(
                    zip(("policy.retries=0", "policy.retries=2"), pool.map(after_a_slip, (0, 2)), strict=True)
                )
            else:
                setups = {task: Setup(f"metaworld/{task}", buffer_of([task]), overrides=(row,)) for task in TASKS}
                result = score(setups, SEEDS, pool)
            save("ablations", row, result)
