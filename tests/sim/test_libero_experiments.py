from contextlib import closing

import numpy as np
import pytest

from experiments import libero_paper
from experiments.weights import libero_data
from experiments.weights.libero_script import Style
from experiments.weights.libero_tasks import BOWL, UNSEEN, VALIDATION, kind, training_jobs
from ravla.buffer.store import Store
from ravla.config import load_config
from ravla.models.checkpoint import Checkpoint
from ravla.sim import make_simulator
from ravla.sim.libero_tasks import find_tasks
from ravla.training.pairs import Item

STYLE = Style.draw(np.random.default_rng(0))


@pytest.fixture(scope="module")
def task():
    with closing(make_simulator("experiments.weights.libero_tasks:bowl_on_stove_moved")) as simulator:
        yield simulator


def test_training_has_nothing_of_spatial_or_of_validation():
    assert {scene.split("/")[0] for scene in libero_data.ROUND} == {"libero_object", "libero_goal", "libero_10"}
    loose = [
        f"{name}_1" for name in (BOWL, "plate", "cream_cheese", "wine_bottle", "basket", "red_coffee_mug", *UNSEEN)
    ]
    jobs = training_jobs(loose, ["flat_stove_1", "wooden_cabinet_1"])
    pairs = {job.pair for job in jobs}
    assert {(BOWL, "on the cabinet"), ("red_coffee_mug", "on the plate")} <= pairs
    assert not pairs & {job.pair for _, job in VALIDATION.values()} and not UNSEEN & {thing for thing, _ in pairs}
    bowl = [job.instruction for job in jobs if kind(job.thing) == BOWL]
    assert bowl and not any("on the plate" in instruction for instruction in bowl)


def test_the_script_carries_the_bowl_by_its_rim_to_the_labelled_goal(task):
    episode = libero_data.demonstration(task, STYLE, 0)
    thing, goal = episode.labels["object"], episode.labels["goal"]
    assert task.env._check_success()  # LIBERO's own test of the same job
    assert np.linalg.norm(thing[0] - goal[0]) > 0.12 and np.linalg.norm(thing[-1] - goal[-1]) < 0.03
    highest = thing[:, 2].argmax()
    assert 0.035 < np.linalg.norm((episode.states[4 * highest, :3] - thing[highest])[:2]) < 0.06


def test_a_rollouts_labels_say_where_things_are_drawn(task, monkeypatch):
    true, still = libero_data._shifts, lambda task, rng, size: true(task, rng, 0)
    drawn = libero_data.rollout(task, STYLE, 2, 16, astray=True)
    pictures = [drawn.images["wrist"][0]]
    monkeypatch.setattr(libero_data, "_shifts", still)
    plain = libero_data.rollout(task, STYLE, 2, 16, astray=True)
    assert np.array_equal(plain.states, drawn.states) and not np.array_equal(plain.images["wrist"][0], pictures[0])
    shifts = drawn.labels["object"] - plain.labels["object"]
    assert 0.003 < np.abs(shifts).max() < 0.12 and not np.allclose(shifts[0], shifts[1])
    (store := Store(None)).add(drawn)
    item = Item(store.episodes[0], None)
    assert item.located and not drawn.retrievable and not np.allclose(item.chunk(0), drawn.actions)


def test_the_papers_protocol_runs_at_a_tiny_size(stove, write_demonstrations, tmp_path):
    tasks = [stove.task, *find_tasks("libero_90/19")]
    with closing(make_simulator(tasks[1].name)) as moka_pot:
        for simulator in (stove, moka_pot):
            write_demonstrations(simulator, tmp_path / "files" / simulator.task.suite, {0: True, 1: True})
    small = ["backbone.name=resnet", "backbone.layer=3", "backbone.resolution=64", "expert.width=32"]
    small += [f"{part}.{setting}" for part in ("retriever", "comparer", "expert") for setting in ("steps=1", "batch=2")]
    results = libero_paper.protocol(tmp_path / "files", tmp_path, tasks, 1, load_config("paper", small), workers=1)
    for task, other in (tasks, tasks[::-1]):
        assert results[task.suite]["trials"] == 1 and list(results[task.suite]["tasks"]) == [task.name]
        model = Checkpoint.load(tmp_path / task.suite / "checkpoint")
        assert model.trained_on == {
            episode.trajectory_hash for episode in Store(tmp_path / other.suite / "all").episodes
        }
        assert (model.config.retriever.width, model.config.expert.layers, model.config.policy.k) == (512, 8, 1)
