"""What each policy setting is worth (docs/benchmarks.md). No test task is used."""

from contextlib import closing
from functools import partial

import numpy as np

from experiments.common.runner import Result, run
from experiments.common.trials import buffer_of, metaworld_setups, score
from ravla import Policy
from ravla.core.processes import worker_pool
from ravla.evaluation.rollout import run_trial
from ravla.evaluation.scores import tally
from ravla.sim.metaworld import MetaWorld

# The hardest validation tasks, and three training tasks with a grasp and a tight placement.
TASKS = [f"{task}-v3" for task in ("shelf-place", "lever-pull", "assembly", "peg-insert-side", "pick-place")]
SEEDS = range(2000, 2010)
REFINEMENTS = [f"policy.refinement={share}" for share in (0, 0.3, 1)]
RETRIES = [f"policy.retries={count}" for count in (0, 2)]


class Slippery(MetaWorld):
    """The gripper opens by itself for a moment, the first time that the object is lifted."""

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self.rest, self.slipping = self.full_state[6], 0

    def step(self, action: np.ndarray) -> tuple[bool, bool]:
        self.slipping += bool(self.slipping or self.full_state[6] > self.rest + 0.02)
        return super().step(np.append(action[:3], -1) if 0 < self.slipping <= 12 else action)


def after_a_slip(setting: str) -> Result:
    policy = Policy.load(buffer=buffer_of(["shelf-place-v3"]), overrides=[setting])
    with closing(Slippery("shelf-place-v3")) as simulator:
        return tally([run_trial(policy, simulator, seed).success for seed in SEEDS])


def slip() -> Result:
    buffer_of(["shelf-place-v3"])  # here, so that the workers do not both record it
    with worker_pool() as pool:
        return dict(zip(RETRIES, pool.map(after_a_slip, RETRIES), strict=True))


def success(setting: str) -> Result:
    return score(metaworld_setups(TASKS, overrides=(setting,)), len(SEEDS), SEEDS.start)


ROWS = {setting: partial(success, setting) for setting in REFINEMENTS} | {"slip": slip}

if __name__ == "__main__":
    run(ROWS)
