"""The arm of docs/own-robot.md, through the guide's commands with a tiny backbone."""

from contextlib import closing

import numpy as np
from toy_arm import ROOT, TINY, bare

from ravla import Policy
from ravla.buffer.store import Store
from ravla.data import open_dataset
from ravla.evaluation.rollout import run_trial
from ravla.robots.inference import infer_spec
from ravla.sim import make_simulator

ENV = "examples.planar_arm:make"


def test_seeds_repeat_and_differ():
    simulator, seen = make_simulator(ENV), []
    for seed in (1, 2, 1):
        simulator.reset(seed)
        seen.append(simulator.observe().images["top"])
    assert np.array_equal(seen[0], seen[2]) and not np.array_equal(seen[0], seen[1])


def test_a_recording_that_is_tracked_succeeds_in_its_own_scene_and_not_in_another(ravla, tmp_path):
    assert ravla("record", ENV, "-n", 1, "-o", tmp_path / "demos").status == 0
    assert infer_spec(list(open_dataset(tmp_path / "demos"))).actions == "absolute"
    robot = ROOT / "examples/planar_arm.yaml"
    assert ravla("index", tmp_path / "demos", "-o", tmp_path / "buffer", "--robot", robot, *TINY).status == 0
    policy = Policy(Store(tmp_path / "buffer"), bare(), "track")
    with closing(make_simulator(ENV)) as simulator:
        assert [run_trial(policy, simulator, seed).success for seed in (0, 1)] == [True, False]
