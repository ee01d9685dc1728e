"""What each dimension means is read from all episodes and from names. If they do not settle it, ravla asks."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from picker import BACKBONE, bare, demonstration, untaught

from ravla import Episode, RobotSpec
from ravla.buffer.store import Store
from ravla.cli import main
from ravla.core.errors import ConfigError, RobotError
from ravla.data import ReadOptions, open_dataset, write_lerobot
from ravla.robots.inference import infer_spec
from ravla.serving.presets import find_preset

DATA = Path(__file__).parents[3] / "shared/data"
U = np.linspace(0, 1, 81)
GRIP = np.interp(U, [0, 0.4, 0.46, 0.85, 0.9, 1], [0.9, 0.9, 0.3, 0.3, 0.9, 0.9])[:, None]


def joints(seed, count=6):
    rng = np.random.default_rng(seed)
    return np.linspace(-1, 1, count) + 0.4 * np.sin(U[:, None] * rng.uniform(3, 7, count) + rng.uniform(0, 6, count))


def episode(states, actions, **fields):
    return Episode(
        {"top": np.full((80, 8, 8, 3), 99, np.uint8)}, states[:80], actions[:80], "reach", 20, "arm", **fields
    )


def targets(seed, scale=1.0):
    path = np.c_[joints(seed), GRIP] * scale
    return episode(path, path[1:])


def moves(seed, gain, grip=GRIP[1:]):
    return episode(np.c_[joints(seed), GRIP], np.c_[gain * np.diff(joints(seed), axis=0), grip])


def index(*words):
    with pytest.raises(SystemExit) as end:
        main(["index", *map(str, words), "--checkpoint", "none", f"backbone.name={BACKBONE.name}"])
    return end.value.code


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (targets, "absolute"),
        (lambda seed: moves(seed, 1), "delta"),
        (lambda seed: moves(seed, 20), "velocity"),
        (lambda seed: moves(seed, 8, np.where(GRIP[1:] > 0.6, -1, 1)), "delta"),
        (lambda seed: moves(seed, 1, np.ones(80)), "delta"),
    ],
)
def test_kinds_and_a_nameless_gripper_are_found(make, kind):
    spec = infer_spec([make(seed) for seed in range(3)])
    assert (spec.actions, spec.grippers, spec.gripper_actions) == (kind, (6,), (6,))
    assert spec.stopped(np.ones(7)).tolist() == [kind == "absolute"] * 6 + [1]


def test_two_arms_have_two_grippers_and_an_arm_may_have_none():
    both = [np.c_[joints(seed), GRIP, joints(seed + 9), GRIP[::-1]] for seed in range(3)]
    assert infer_spec([episode(path, path[1:]) for path in both]).gripper_actions == (6, 13)
    assert infer_spec([episode(joints(seed), joints(seed)[1:]) for seed in range(3)]).gripper_actions == ()


def test_a_false_start_decides_nothing(tmp_path, capsys):
    idle = episode(np.tile(targets(1).states[0] + 0.01, (80, 1)), np.tile(targets(1).states[0], (80, 1)))
    write_lerobot([idle, targets(1), targets(2)], tmp_path / "shown")
    assert index(tmp_path / "shown", "-o", tmp_path / "buffer") == 0
    assert [line.split()[1:] for line in capsys.readouterr().out.splitlines() if "action[" in line][-2:] == [
        ["absolute"],
        ["absolute,", "gripper"],
    ]
    (policy := untaught()).teach(tmp_path / "shown")
    assert policy.buffer.spec == Store(tmp_path / "buffer").spec


def test_what_the_data_cannot_settle_is_asked_for(tmp_path, capsys):
    write_lerobot([episode(joints(0), 5 + np.random.default_rng(0).normal(size=(80, 2)))], tmp_path / "shown")
    assert index(tmp_path / "shown", "-o", tmp_path / "buffer") == 2
    assert "robot.actions=" in capsys.readouterr().err and not (tmp_path / "buffer").exists()
    assert index(tmp_path / "shown", "-o", tmp_path / "buffer", "robot.actions=[absolute,velocity]") == 0
    assert Store(tmp_path / "buffer").spec.actions == ("absolute", "velocity")


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        (targets(0), targets(1, 57.3), "degrees and radians"),
        (targets(0, 57.3), targets(1), "degrees and radians"),
        (targets(0, 1000), targets(1), "millimetres and metres"),
        (targets(0), targets(1, np.r_[[1] * 6, 100]), "gripper's opening"),
        (targets(0), moves(1, 1), "has changes as its actions"),
        (moves(0, 1), targets(1), "has targets as its actions"),
        (targets(0), episode(*[(np.c_[joints(1), GRIP] + [4.2, *[0] * 6] + np.pi) % (2 * np.pi) - np.pi] * 2), "jump"),
    ],
)
def test_an_episode_in_other_conventions_is_refused(first, later, message):
    buffer = bare()
    buffer.add([first])
    with pytest.raises(RobotError, match=message):
        buffer.add([later])
    assert len(buffer.episodes) == 1


def test_two_sources_in_other_units_store_nothing(tmp_path, capsys):
    for name, scale in (("radians", 1), ("degrees", 57.3)):
        write_lerobot([targets(0, scale)], tmp_path / name)
    assert index(tmp_path / "radians", tmp_path / "degrees", "-o", tmp_path / "buffer") == 2
    assert "degrees and radians" in capsys.readouterr().err and not (tmp_path / "buffer").exists()


def test_a_buffer_does_not_give_away_folders_but_knows_a_changed_source(tmp_path, capsys):
    write_lerobot([demonstration()], source := tmp_path / "secret/shown")
    assert index(source, "-o", tmp_path / "buffer") == 0
    assert not any(b"secret" in file.read_bytes() for file in (tmp_path / "buffer").rglob("*.*"))
    assert [stored.source for stored in Store(tmp_path / "buffer").episodes] == ["shown#0"]
    capsys.readouterr()
    assert index(source, "-o", tmp_path / "buffer", "--instruction", "wave", "--json") == 0
    assert len(json.loads(capsys.readouterr().out)["outdated"]) == 1


def test_a_clients_convention_must_be_the_buffers():
    droid = RobotSpec("franka", ("scene", "wrist"), 15, 8, 8, "velocity", gripper_actions=(7,))
    find_preset("droid").check(droid)
    for wrong in ({"actions": "absolute"}, {"actions": "delta"}, {"gripper_actions": ()}):
        with pytest.raises(RobotError, match="runs actions as velocity"):
            find_preset("droid").check(replace(droid, **wrong))


@pytest.mark.parametrize(
    "wrong", [{"actions": ["delta"]}, {"state_units": ["quaternion"] * 2}, {"action_names": ["a"]}]
)
def test_a_list_must_fit_the_dimensions(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        RobotSpec("arm", ("top",), 20, 2, 2, **wrong)


@pytest.mark.skipif(not DATA.is_dir(), reason="the real recordings in ../shared/data are absent")
def test_bridge_is_read_alike_from_any_episode_on():
    episodes = list(open_dataset(DATA / "rlds_bridge", ReadOptions(fps=5, instruction="move")))
    assert {infer_spec([shown]).actions for shown in episodes} == {"delta"}
    assert {infer_spec([shown]).gripper_actions for shown in episodes} == {(6,)}
