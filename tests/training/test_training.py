import logging
from dataclasses import replace

import dots
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ravla import Policy
from ravla.buffer.caches import Caches
from ravla.buffer.store import Store
from ravla.config import TrainConfig
from ravla.core.errors import ConfigError, DataError
from ravla.evaluation.rollout import run_trial
from ravla.models.checkpoint import WEIGHTS, Checkpoint
from ravla.models.encoder import Encoder
from ravla.robots.statistics import Statistics
from ravla.sim import make_simulator
from ravla.training import objectives
from ravla.training.objectives import ExpertObjective, retrieve
from ravla.training.pairs import PARTNERS, Item, Sampler, pair_up
from ravla.training.robots import split
from ravla.training.run import train
from ravla.training.targets import target


def paired(episodes):
    store = Store(None)
    for episode in episodes:
        store.add(episode)
    caches = Caches(store, Encoder(dots.small(1).backbone, torch.device("cpu")))
    items = [Item(episode, caches) for episode in store.episodes]
    pair_up(items, items, Statistics.fit(episodes, dots.SPEC), seed=0)
    return items


def logged(folder, name):
    events = EventAccumulator(str(folder / "logs"))
    events.Reload()
    return events.Scalars(name)[-1].value


def test_training_beats_the_methods_that_need_none(taught):
    simulator = make_simulator("dots:Dots")
    policies = {method: taught(method) for method in ("ravla", "replay", "track")}
    wins = {m: sum(run_trial(p, simulator, seed).success for seed in range(1000, 1020)) for m, p in policies.items()}
    assert wins["ravla"] >= max(wins["replay"], wins["track"]) + 4, wins


def test_the_first_flow_step_does_the_work(dots_checkpoint):
    start, first = (logged(dots_checkpoint, f"expert/validation/{n}_error") for n in ("start", "first_step"))
    assert first < 0.7 * start


def test_training_never_retrieves_the_episode_itself_or_a_copy():
    episodes = dots.record(12)
    darker = replace(episodes[0], images={"top": [frame // 2 for frame in episodes[0].images["top"]]})
    items, rng = paired([*episodes, darker]), np.random.default_rng(0)
    for item in items:
        found = {partner for partner, _ in retrieve(rng, (item, 0), 50, spread=1)}
        assert 2 < len(found) <= PARTNERS  # a few demonstrations as in use, not all twelve
        assert item.episode.trajectory_hash not in {partner.episode.trajectory_hash for partner in found}


def test_rollouts_are_learned_from_with_their_labels_and_never_followed():
    first, second = dots.record(2)
    chunks = np.full((-(-len(second) // 2), 4, 2), 0.25)
    shown, rollout = paired([first, replace(second, retrievable=False, labels={"chunk": chunks})])
    assert list(rollout.partners) == [shown] and not shown.partners
    assert (rollout.chunk(1) == 0.25).all()


def test_labels_give_the_offset_and_the_slip():
    def labelled(episode, obj, goal):
        labels = {"object": obj, "goal": np.tile(goal, (len(obj), 1))}
        return replace(episode, labels=labels)

    first, second = dots.record(2)
    hands = first.states[::2]
    carried = np.vstack([[hands[3]] * 3, hands[3:]])  # picked up at segment 3
    left = np.tile(hands[3] + [0.1, 0], (len(second.states[::2]), 1))
    shown, missed = paired([labelled(first, carried, [0, 0]), labelled(second, left, [0, 0.3])])
    stats = Statistics.fit([first, second], dots.SPEC)
    assert target(missed, 1, shown, 1, stats).obj == pytest.approx([0.1, 0], abs=1e-6)
    last = target(missed, 6, shown, len(hands) - 1, stats)
    assert last.goal == pytest.approx([0, 0.3], abs=1e-6) and last.carried == 1
    assert target(missed, 6, shown, 6, stats).slipped and not target(missed, 1, shown, 1, stats).slipped
    assert not target(shown, 6, shown, 6, stats).slipped


def test_the_irrelevant_branch_differs_in_its_context_only(dots_checkpoint, monkeypatch):
    calls, real = [], objectives.field_error
    monkeypatch.setattr(objectives, "field_error", lambda *arguments: calls.append(arguments) or real(*arguments))
    model = Checkpoint.load(dots_checkpoint).models[dots.SPEC.name]
    objective = ExpertObjective(model, None)
    objective(objective.draw(Sampler(paired(dots.record(4))), np.random.default_rng(0)))
    (relevant, *ours), (irrelevant, *theirs) = calls
    assert all(torch.equal(a, b) for a, b in zip(ours, theirs, strict=True))
    assert not torch.equal(relevant(ours[0], ours[2]), irrelevant(ours[0], ours[2]))


def test_training_overwrites_nothing(dots_buffer, dots_checkpoint, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    before = (dots_checkpoint / WEIGHTS).read_bytes()
    for folder in (tmp_path, tmp_path / "notes.txt", dots_checkpoint):
        with pytest.raises(ConfigError, match="Give a new folder"):
            train([dots_buffer], folder, dots.small(1))
    assert (dots_checkpoint / WEIGHTS).read_bytes() == before
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_validation_holds_out_whole_tasks_or_episodes():
    items = paired([replace(e, instruction=f"task {i % 3}") for i, e in enumerate(dots.record(12))])
    training, validation = split(items, TrainConfig(split="task"))
    assert len(validation) == 4
    assert not {i.episode.instruction for i in training} & {i.episode.instruction for i in validation}
    training, validation = split(items, TrainConfig(validation=0.25))
    assert (len(training), len(validation)) == (9, 3) and len({i.episode.instruction for i in training}) == 3


def test_single_episodes_are_reported(tmp_path, caplog):
    store, episodes = Store(tmp_path / "buffer"), dots.record(3)
    store.add(replace(episodes[0], instruction="alone"))
    with pytest.raises(DataError, match="no DTW pairs"):
        train([store.path], tmp_path / "out", dots.small(1))
    assert not (tmp_path / "out").exists()
    for episode in episodes[1:]:
        store.add(episode)
    with caplog.at_level(logging.WARNING):
        train([store.path], tmp_path / "out", dots.small(1))
    assert "alone" in caplog.text


def test_a_model_trained_without_context_is_vanilla(dots_buffer, tmp_path):
    train([dots_buffer], tmp_path, dots.small(2, "expert.context=none"))
    policy = Policy.load(tmp_path, dots_buffer, backbone="dots:backbone")
    seen = dots.Dots().reset(seed=0)[0]
    assert policy.method == "vanilla" and policy.act(**seen).sources == []
    with pytest.raises(ConfigError, match="at hand are vanilla"):
        Policy.load(tmp_path, dots_buffer, method="ravla", backbone="dots:backbone")


def test_further_training_keeps_the_statistics(dots_checkpoint, tmp_path):
    store = Store(tmp_path / "buffer")
    for episode in dots.record(3, seed=700):
        store.add(episode)
    before = Checkpoint.load(dots_checkpoint)
    after = train([store.path], tmp_path / "out", dots.small(1, f"train.init={dots_checkpoint}"))
    assert np.array_equal(*(c.models[dots.SPEC.name].stats.state_scale for c in (after, before)))
    assert after.trained_on > before.trained_on
