from dataclasses import replace

import dots
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from ravla import Policy
from ravla.buffer.store import Store
from ravla.core.errors import ConfigError, RobotError
from ravla.models.checkpoint import Checkpoint
from ravla.robots.statistics import Statistics
from ravla.training.objectives import ComparerObjective
from ravla.training.run import train

WIDE = replace(dots.SPEC, name="wide", cameras=("top", "mirror"), state_dim=3, action_dim=3, window=6, stride=3)


def widened(episode):
    """Another robot: a second camera, centimetres, and a third joint that idles."""
    states, actions = (np.pad(rows, ((0, 0), (0, 1))) for rows in (100 * episode.states, episode.actions))
    images = episode.images | {"mirror": [frame[:, ::-1] for frame in episode.images["top"]]}
    return replace(episode, images=images, states=states, actions=actions, robot=WIDE)


@pytest.fixture(scope="module")
def buffers(dots_buffer):
    store = Store(dots_buffer.parent / "wide")
    for episode in dots.record(10, seed=100):
        store.add(widened(episode))
    return [dots_buffer, store.path]


@pytest.fixture(scope="module")
def both(buffers):
    train(buffers, folder := buffers[0].parent / "both", dots.small(20))
    return folder


def test_one_checkpoint_acts_for_each_robot_in_its_own_units(both, buffers):
    for buffer, spec, unit in zip(buffers, (dots.SPEC, WIDE), (1, 100), strict=True):
        policy = Policy.load(both, buffer, backbone="dots:backbone")
        shown = policy.buffer.episodes[0]
        out = policy.act(dict(zip(spec.cameras, next(shown.frames()), strict=True)), shown.states[0], "reach the dot")
        assert policy.method == "ravla" and out.chunk.shape == (spec.window, spec.action_dim)
        assert 0.3 * unit < policy.networks.stats.state_mean[0] < 0.7 * unit


def test_a_smaller_robot_uses_the_shared_weights_as_if_it_were_padded(both):
    small, wide = Checkpoint.load(both).models.values()
    state = torch.randn(4, 2)
    assert torch.allclose(small.expert.state(state), wide.expert.state(F.pad(state, (0, 1))))
    assert torch.equal(small.comparer.matcher.project.weight, wide.comparer.matcher.project.weight)
    assert not torch.equal(small.comparer.matcher.places[0], wide.comparer.matcher.places[0])


def test_weights_choose_whose_steps_train_the_shared_tensors(buffers, both, tmp_path, monkeypatch):
    robots, real = [], ComparerObjective.forward
    monkeypatch.setattr(
        ComparerObjective, "forward", lambda s, *a: robots.extend([s.model.spec.name] * s.training) or real(s, *a)
    )
    settings = ["comparer.steps=8", f"train.init={both}", "train.weights={dots: 1, wide: 1e-9}"]
    before, after = (c.weights() for c in (Checkpoint.load(both), train(buffers, tmp_path, dots.small(0, *settings))))
    assert robots == ["dots"] * 8
    held_by_wide, own_of_wide = "comparer.modulate.weight", "robots.1.comparer.head.2.weight"
    assert (after[held_by_wide] - before[held_by_wide])[:128].abs().max() > 1e-3
    assert torch.equal(after[own_of_wide], before[own_of_wide])


def test_a_new_robot_leaves_a_known_ones_weights_as_they_were(buffers, dots_checkpoint, tmp_path):
    after = train(buffers[::-1], tmp_path, dots.small(0, f"train.init={dots_checkpoint}")).models["dots"].state_dict()
    before = Checkpoint.load(dots_checkpoint).models["dots"].state_dict()
    assert all(torch.equal(tensor, after[name]) for name, tensor in before.items())


def test_robots_are_told_apart_by_name(buffers, tmp_path):
    with pytest.raises(ConfigError, match="each of the buffers' robots"):
        train(buffers, tmp_path / "out", dots.small(1, "train.weights.wid=1"))
    (impostor := Store(tmp_path / "impostor")).add(
        replace(widened(dots.record(1)[0]), robot=replace(WIDE, name="dots"))
    )
    with pytest.raises(RobotError, match="disagree"):
        train([buffers[0], impostor.path], tmp_path / "out", dots.small(1))


def test_tables_of_different_heights_do_not_widen_the_spread():
    low = dots.record(4)
    high = [replace(episode, states=episode.states + np.float32([0, 5])) for episode in low]
    stats = Statistics.fit(low + high, dots.SPEC, ["low"] * 4 + ["high"] * 4)
    assert stats.state_scale == pytest.approx(Statistics.fit(low, dots.SPEC).state_scale, rel=1e-4)
