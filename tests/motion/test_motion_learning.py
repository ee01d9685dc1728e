"""The experts, the data set, the network and the three commands."""

import json
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import torch

from ravla.cli import main
from ravla.motion import Planner, evaluation, examples
from ravla.motion.examples import Examples
from ravla.motion.experts import EXPERTS
from ravla.motion.franka import HOME, arm
from ravla.motion.kinematics import hand_pose
from ravla.motion.losses import MotionObjective, PathSampler
from ravla.motion.network import OBSTACLE, ROBOT, TARGET, MotionNetwork, SetAbstraction
from ravla.motion.paths import spaced
from ravla.motion.problems import on_target, rejection, unseen_problem
from ravla.motion.settings import load_config


@pytest.fixture(scope="module", autouse=True)
def _in_this_process():
    """A worker process takes longer to start than these jobs do."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (evaluation, examples):
            patch.setattr(module, "worker_pool", lambda _: ThreadPoolExecutor(1))
        yield


def ravla(*words):
    with pytest.raises(SystemExit) as end:
        main(["motion", *map(str, words)])
    return end.value.code


@pytest.fixture(scope="module")
def data(tmp_path_factory, _in_this_process):
    folder = tmp_path_factory.mktemp("motion") / "data"
    assert ravla("generate", "-o", folder, "--scenes", 2) == 0
    return folder


def test_both_experts_solve_a_cubby_and_repeat_themselves():
    kind, known, problem = unseen_problem(700_009)
    assert kind == "cubby"
    for expert in EXPERTS.values():
        path, again = (expert(problem.start, problem.goals, known.obstacles, np.random.default_rng(0)) for _ in "12")
        assert rejection(path, problem.target, known.world) is None and on_target(path[-1], problem)
        assert np.array_equal(path, again)
    line = spaced(np.array([problem.start, problem.goals[0]]))
    shaken, stretched = path.copy(), path.copy()
    shaken[10, 6] += 0.1 * np.sign(-path[10, 6])
    stretched[:, 6] += 6
    reasons = [rejection(wrong, problem.target, known.world) for wrong in (line, shaken, stretched, path[:16])]
    assert reasons == ["collision", "jerk", "limits", "miss"]


def test_generation_resumes_with_the_same_scenes(data, capsys):
    kept, lost = sorted(data.glob("scene-*"))
    written, before = kept.stat().st_mtime_ns, Examples.load(data)
    lost.unlink()
    assert ravla("generate", "-o", data, "--scenes", 2) == 0
    assert kept.stat().st_mtime_ns == written and np.array_equal(Examples.load(data).paths, before.paths)
    assert ravla("generate", "-o", data, "--seed", 1) == 2
    assert "other settings" in capsys.readouterr().err


def test_workers_cap_the_pool(data, monkeypatch):
    caps = []
    for module in (evaluation, examples):
        monkeypatch.setattr(module, "worker_pool", lambda jobs: caps.append(jobs) or ThreadPoolExecutor(1))
    assert ravla("generate", "-o", data, "--scenes", 2, "--workers", 3) == 0
    assert ravla("eval", "--trials", 2, "--method", "straight", "--workers", 1) == 0
    assert caps == [3, 1]


def test_bfloat16_autocast_gives_the_same_loss_and_reaches_every_weight(data):
    stored, network = Examples.load(data), MotionNetwork(load_config("default", ["network.batch=8"]))
    objective, sampler = MotionObjective(network), PathSampler(stored, np.arange(len(stored.paths)))
    samples = objective.draw(sampler, np.random.default_rng(0))
    exact = objective(samples)["loss"]
    with torch.autocast("cpu", torch.bfloat16):
        loss = objective(samples)["loss"]
    loss.backward()
    assert loss.dtype == torch.float32 and loss.item() == pytest.approx(exact.item(), rel=0.02)
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in network.parameters())


def test_training_lowers_the_loss_and_leaves_a_planner(data, tmp_path):
    settings = ["network.steps=120", "network.batch=32", "network.lr=1e-2", "loss.noise=0", "network.centres=[8,4]"]
    settings += ["network.features=[8]", "network.joints=[64]", "network.decoder=[64]"]
    assert ravla("train", data, "-o", tmp_path, *settings, "trainer.logger=csv") == 0
    assert "network/train/matching" in (tmp_path / "logs/csv/version_0/metrics.csv").read_text()
    planner, stored = Planner.load(tmp_path), Examples.load(data)
    assert planner.library.segments == 2 * len(stored.paths)
    sampler, networks = (
        PathSampler(stored, np.arange(len(stored.paths))),
        [MotionNetwork(planner.network.config), planner.network],
    )
    samples = MotionObjective(planner.network).draw(sampler, np.random.default_rng(1))
    fresh, trained = (MotionObjective(network)(samples)["matching"] for network in networks)
    assert trained < 0.6 * fresh
    assert ravla("train", data, "-o", tmp_path, *settings) == 0
    assert ravla("train", data, "-o", tmp_path, "network.steps=2") == 2


def test_the_collision_loss_reaches_the_weights_only_near_a_solid(data):
    stored, network = Examples.load(data), MotionNetwork(load_config())
    sampler = PathSampler(stored, np.arange(len(stored.paths)))
    for lift, expected in ((0.1, True), (50, False)):
        stored.solids[..., 2] += lift
        network.zero_grad()
        objective = MotionObjective(network)
        objective(objective.draw(sampler, np.random.default_rng(0)))["collision"].backward()
        assert bool(network.first.mlp[0].weight.grad.any()) == expected


def test_a_ball_holds_only_points_within_its_radius():
    points = torch.rand(2, 200, 3, generator=torch.Generator().manual_seed(0))
    chosen, members = SetAbstraction(10, 0.25, 200, [4, 4]).group(points)
    for cloud, centres, balls in zip(points, chosen, members, strict=True):
        assert torch.pdist(cloud[centres]).min() > 0.3
        for centre, ball in zip(centres, balls, strict=True):
            assert set(ball.tolist()) == set(((cloud - cloud[centre]).norm(dim=1) < 0.25).nonzero()[:, 0].tolist())


def test_the_paper_preset_has_the_published_inputs():
    network = MotionNetwork(load_config("paper"))
    cloud, state = network.inputs(arm().limits[:1], np.zeros((1, 4096, 3)), hand_pose(HOME)[None])
    assert [(cloud[0, :, 3] == label).sum() for label in (ROBOT, OBSTACLE, TARGET)] == [2048, 4096, 128]
    assert torch.allclose(state, -torch.ones(1, 7))
    with torch.no_grad():
        assert network(cloud, state).shape == (1, 7)


def test_eval_prints_counts_and_saves_a_video(tmp_path, capsys):
    video = tmp_path / "trial.mp4"
    assert ravla("eval", "--trials", 1, "--seed", 700_002, "--method", "one-look", "--json", "--video", video) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["successes"], result["collisions"], result["trials"]) == (1, 0, 1)
    with av.open(str(video)) as file:
        frames = [frame.to_ndarray(format="rgb24").astype(int) for frame in file.decode(video=0)]
    assert len(frames) > 20 and np.abs(frames[0] - frames[15]).max() > 50


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["eval", "--method", "strait"], "Did you mean 'straight'"),
        (["eval", "--checkpoint", "nowhere"], "no motion checkpoint"),
        (["eval", "--video", "film.txt"], "ends in .mp4"),
        (["train", "nowhere", "-o", "out"], "holds no paths"),
        (["train", "nowhere", "-o", "out", "network.centres=[4,8]"], "expected to fall"),
        (["train", "nowhere", "-o", "out", "network.first=[]"], "1 to 8 numbers"),
        (["train", "nowhere", "-o", "out", "loss.colision=0"], "Did you mean 'collision'"),
        (["train", "nowhere", "-o", "out", "trainer.devises=2"], "Did you mean 'devices'"),
    ],
)
def test_mistakes_exit_with_a_message(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert ravla(*words) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())
