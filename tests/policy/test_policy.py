from dataclasses import replace
from itertools import pairwise

import dots
import numpy as np
import pytest
import torch

from ravla import Episode, Policy, RobotSpec
from ravla.buffer.store import Store
from ravla.core.errors import ConfigError, DataError, EmptyBufferError, InstructionError, ObservationError, RobotError
from ravla.robots.statistics import Statistics

METHODS = ["ravla", "vanilla", "replay", "track"]


def first_look(seed=500):
    return dots.Dots().reset(seed=seed)[0]


def drive(policy, env, looks):
    outputs = []
    for _ in range(looks):
        outputs.append(policy.act(**env.observe()))
        for action in outputs[-1].actions:
            env.step(action)
    return outputs


@pytest.mark.parametrize("method", METHODS)
def test_an_output_is_whole_and_repeats_after_a_reset(taught, method):
    policy = taught(method)
    out = policy.act(**first_look())
    assert out.chunk.shape == (4, 2) and np.array_equal(out.actions, out.chunk[:2])
    assert 0 <= out.confidence <= 1 and not out.done
    assert len(out.sources) == (method != "vanilla")
    assert {source.episode for source in out.sources} <= {episode.id for episode in policy.buffer.episodes}
    policy.reset()
    assert np.array_equal(policy.act(**first_look()).chunk, out.chunk)


def test_teaching_and_acting_change_no_weight(taught):
    policy = taught()
    before = {name: tensor.clone() for name, tensor in policy.checkpoint.weights().items()}
    policy.teach(dots.record(2, seed=600))
    policy.act(**first_look())
    assert all(torch.equal(tensor, before[name]) for name, tensor in policy.checkpoint.weights().items())


@pytest.mark.parametrize("method", ["ravla", "replay", "track"])
def test_it_holds_still_at_the_end(taught, method):
    env = dots.Dots()
    env.reset(seed=500)
    outputs = drive(taught(method, dots.record(1, seed=500)), env, 25)
    assert not outputs[3].done and outputs[-1].done and not outputs[-1].chunk.any()


@pytest.mark.parametrize("method", ["ravla", "track"])
def test_it_gets_through_idle_opening_frames(taught, method):
    (moving,) = dots.record(1, seed=500)
    idle = replace(
        moving,
        images={"top": [moving.images["top"][0]] * 10 + moving.images["top"]},
        states=np.vstack([[moving.states[0]] * 10, moving.states]),
        actions=np.vstack([np.zeros((10, 2)), moving.actions]),
    )
    env = dots.Dots()
    env.reset(seed=500)
    assert drive(taught(method, [idle]), env, 25)[-1].done and env.hand[1] > moving.states[-1, 1] - 0.1


def test_it_notices_a_new_episode_without_a_reset(taught):
    policy, env = taught(), dots.Dots()
    env.reset(seed=1)
    assert drive(policy, env, 25)[-1].done
    assert np.array_equal(policy.act(**first_look(2)).chunk, policy.session().act(**first_look(2)).chunk)


def test_sessions_do_not_share_progress(taught):
    policy, env = taught(), dots.Dots()
    other = policy.session()
    env.reset(seed=1)
    assert drive(policy, env, 5)[-1].sources[0].frame > 4 >= other.act(**first_look(1)).sources[0].frame


def test_executed_sets_the_progress(taught):
    (shown,) = dots.record(1, seed=500)
    policy = taught("track", [shown])
    policy.act(**first_look())
    assert policy.act({"top": shown.images["top"][8]}, shown.states[8], "reach the dot", 8).sources[0].frame == 8


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"images": {"side": np.zeros((32, 32, 3), np.uint8)}}, ObservationError, r"\['side'\].*\['top'\]"),
        ({"images": {"top": np.zeros((32, 32, 3))}}, ObservationError, "expected uint8"),
        ({"images": {"top": np.zeros((3, 32, 32), np.uint8)}}, ObservationError, "channels last"),
        ({"state": np.zeros(3)}, ObservationError, "has 2 values"),
        ({"state": [0.5, np.nan]}, ObservationError, r"state\[1\] is nan"),
        ({"state": [500.0, 100.0]}, ObservationError, "far outside"),
        ({"instruction": "bake a cake"}, InstructionError, "reach the dot"),
        ({"instruction": None}, InstructionError, "no instruction"),
        ({"executed": -1}, ConfigError, "executed"),
    ],
)
def test_a_bad_observation_is_refused_and_costs_no_progress(taught, change, error, message):
    policy = taught()
    with pytest.raises(error, match=message):
        policy.act(**first_look() | change)
    assert np.array_equal(policy.act(**first_look()).chunk, policy.session().act(**first_look()).chunk)


def test_bad_teaching_is_refused_and_stores_nothing(taught, dots_checkpoint, tmp_path):
    with pytest.raises(EmptyBufferError):
        Policy.load(dots_checkpoint, backbone="dots:backbone").act(**first_look())
    policy, (good, other) = taught(), dots.record(2, seed=600)
    with pytest.raises(DataError, match="nowhere"):
        policy.teach(tmp_path / "nowhere")
    with pytest.raises(RobotError, match="stranger"):
        policy.teach([good, replace(other, robot="stranger")])
    with pytest.raises(RobotError, match="units"):
        policy.teach([good, replace(other, actions=100 * other.actions)])
    assert len(policy.buffer.episodes) == 3


def test_a_new_robot_acts_by_tracking_and_says_so(taught, caplog):
    episodes = [replace(episode, robot=replace(dots.SPEC, name="other")) for episode in dots.record(2)]
    assert taught(None, episodes).method == "track" and "ravla train" in caplog.text
    with pytest.raises(ConfigError, match="ravla train"):
        taught("ravla", episodes)


@pytest.mark.parametrize(("alter", "words"), [(np.s_[::-1, ::-1], "turned by 180"), (np.s_[..., ::-1], "swapped")])
def test_a_turned_camera_is_refused(taught, alter, words):
    seen = first_look()
    taught().act(**seen)
    with pytest.raises(ObservationError, match=words):
        taught().act(**seen | {"images": {"top": seen["images"]["top"][alter]}})


@pytest.mark.parametrize("method", ["replay", "track"])
def test_absolute_targets_start_from_the_state_and_never_jump(taught, method):
    spec = replace(dots.SPEC, name="targets", actions="absolute")
    (shown,) = dots.record(1, seed=500)
    shown = replace(shown, robot=spec, actions=shown.states + 0.04 * shown.actions)
    state = np.array([0.9, 0.3])
    chunk = taught(method, [shown]).act(**first_look() | {"state": state}).chunk
    assert np.abs(np.diff([state, *chunk], axis=0)).max() <= 0.0401


def test_a_nearly_constant_joint_is_not_blown_up():
    states = np.stack([np.linspace(0, 1, 50), 0.3 + 1e-6 * np.sin(np.arange(50))], 1)
    episode = Episode({"c": [None] * 50}, states, np.gradient(states, axis=0), "move", 10)
    stats = Statistics.fit([episode], RobotSpec("r", ("c",), 10, 2, 2))
    assert 0.01 / stats.state_scale[1] < 1


def test_the_fitted_gain_undoes_the_robots_own():
    assert Statistics.fit(dots.record(10), dots.SPEC).gain == pytest.approx(np.eye(2) / 0.04, abs=0.1)


def test_a_lost_object_sends_it_back_a_limited_number_of_times(taught):
    policy, env = taught(episodes=dots.record(1, seed=500), overrides=["policy.retries=1"]), dots.Dots()
    policy.networks.model.comparer.register_forward_hook(
        lambda module, inputs, found: found._replace(slipped=found.slipped * 0 + 9)
    )
    env.reset(seed=500)
    outputs = drive(policy, env, 45)
    frames = [out.sources[0].frame for out in outputs]
    assert sum(before > 0 and after == 0 for before, after in pairwise(frames)) == 1
    assert "missed or dropped" in outputs[-1].failure and not outputs[-1].done


def test_a_blocked_arm_loses_confidence(taught):
    policy = taught(overrides=["policy.retries=0"])
    confidences = [policy.act(**first_look()).confidence for _ in range(20)]
    assert confidences[0] > 0.2 and confidences[-1] == 0


def test_a_demonstration_removed_by_another_writer_fails_no_call(taught, tmp_path, monkeypatch):
    monkeypatch.setattr("ravla.buffer.tasks.RECHECK_S", 1e9)
    policy = taught(buffer=tmp_path / "buffer")
    removed = policy.act(**first_look()).sources[0].episode
    Store(tmp_path / "buffer").remove([removed])
    sources = policy.act(**first_look()).sources
    assert len(sources) == 1 and sources[0].episode != removed


def test_the_demonstration_whose_scene_is_nearest_is_followed(taught):
    shown = dots.record(3, seed=500)
    policy = taught(episodes=shown)
    for seed, episode in zip(range(500, 503), policy.buffer.episodes, strict=True):
        assert [source.episode for source in policy.session().act(**first_look(seed)).sources] == [episode.id]
