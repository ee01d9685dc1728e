"""`ravla index` and `ravla remove`, as a user runs them."""

import os
import shutil
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
from toy_arm import ROOT, TASKS, TINY, TRUSTED, contents, demonstration, flip_byte, open_buffer, save_checkpoint

from ravla.buffer.store import Store
from ravla.data import ReadOptions, open_dataset, write_lerobot
from ravla.policy import estimate

DATA = ROOT.parent / "shared/data"


def test_frames_states_and_actions_stay_aligned(indexed):
    for seed, stored in enumerate(Store(indexed).episodes):
        shown = demonstration(seed)
        assert np.array_equal(stored.states, shown.states) and np.array_equal(stored.actions, shown.actions)
        frames = np.stack(list(stored.frames()))[:, 0, 28::56, 28::56].astype(int)
        assert np.abs(frames - shown.images["top"][::4, 4::8, 4::8]).mean() < 6


def test_indexing_twice_changes_no_file_even_from_a_copy(ravla, recording, indexed, tmp_path):
    before = contents(indexed)
    result = ravla("index", recording, shutil.copytree(recording, tmp_path / "copy"), "-o", indexed, "--json", *TINY)
    assert (result.status, result.json["added"], result.json["outdated"]) == (0, [], [])
    assert contents(indexed) == before


def test_changed_data_is_noticed_and_the_old_version_goes_only_on_request(ravla, tmp_path):
    source, buffer = tmp_path / "source", tmp_path / "buffer"
    write_lerobot([demonstration(0), demonstration(1)], source)
    kept, old = ravla("index", source, "-o", buffer, "--json", *TINY).json["added"]
    shutil.rmtree(source)
    write_lerobot([demonstration(0), demonstration(1, images=demonstration(7).images)], source)
    result = ravla("index", source, "-o", buffer, *TINY)
    assert f"#1 has changed since it was indexed as {old}" in result.err and "--replace" in result.out
    [new] = set(Store(buffer).ids()) - {kept, old}
    assert old in Store(buffer).ids()
    assert ravla("index", source, "-o", buffer, "--replace", *TINY).status == 0
    assert set(Store(buffer).ids()) == {kept, new}


@pytest.mark.parametrize("number", [0, 3])
def test_a_damaged_episode_is_named_and_the_rest_are_indexed(ravla, recording, tmp_path, number):
    source = shutil.copytree(recording, tmp_path / "source")
    video = sorted(source.rglob("*.mp4"))[number]
    video.write_bytes(video.read_bytes()[:600])
    result = ravla("index", source, "-o", tmp_path / "buffer", *TINY)
    assert result.status == 2 and f"{source}#{number} cannot be read" in result.err
    assert [e.source[-1] for e in Store(tmp_path / "buffer").episodes] == [str(n) for n in range(6) if n != number]
    assert f"#{number} cannot be read" in ravla("inspect", source, "--json").json["damaged"][0]


def test_a_blank_camera_is_reported(ravla, tmp_path):
    images = demonstration(0).images | {"wrist": np.zeros((12, 32, 32, 3), np.uint8)}
    write_lerobot([demonstration(0, images=images)], tmp_path / "source")
    said = ravla("index", tmp_path / "source", "-o", tmp_path / "buffer", *TINY).err
    assert "'wrist' is blank" in said and "'top' is blank" not in said


def test_flags_and_settings_choose_what_is_stored(ravla, recording, tmp_path):
    (tmp_path / "robot.yaml").write_text("name: mine\nwindow: 8\nstride: 3\n")
    flags = ["--episodes", "1, 3-5", "--per-task", 3, "--instruction", "wave", "--robot", tmp_path / "robot.yaml"]
    assert ravla("index", recording, "-o", tmp_path / "b", *flags, "robot.stride=2", "data.cameras.eye=top", *TINY).out
    store = Store(tmp_path / "b")
    assert (store.spec.name, store.spec.window, store.spec.stride, store.spec.cameras) == ("mine", 8, 2, ("eye",))
    assert [(e.source[-1], e.instruction) for e in store.episodes] == [(n, "wave") for n in "134"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--episodes", "4-2"], "rising ranges"),
        (["--episodes", "0-99999999999"], "rising ranges"),
        (["--episodes", "9"], "has only 0-5"),
        (["--fps", "7"], "recorded at 20"),
        (["--robot", "metaworld"], "data.cameras.scene=top"),
        (["--robot", "absent.yaml"], "neither a file nor a preset"),
        (["--robot", ""], "name"),
        (["robot.windw=8"], "Did you mean 'window'"),
        (["robot.state_dim=9"], "has 3 state"),
        (["robot=arm"], "robot.KEY=value"),
        (["expert.steps=1"], "data, robot, backbone"),
        (["backbone.name=resnit"], "Did you mean 'resnet'"),
        (["--device", "abacus"], "abacus"),
        (["/no/such/source"], "does not exist"),
    ],
)
def test_a_mistake_exits_with_2_and_writes_nothing(ravla, recording, tmp_path, arguments, message):
    result = ravla("index", recording, "-o", tmp_path / "buffer", *TINY, *arguments)
    assert result.status == 2 and message in result.err
    assert not (tmp_path / "buffer").exists()


def test_sources_of_two_robots_are_refused_before_either_is_stored(ravla, recording, tmp_path):
    write_lerobot([demonstration(9, robot="other")], tmp_path / "other")
    result = ravla("index", recording, tmp_path / "other", "-o", tmp_path / "buffer", *TINY)
    assert result.status == 2 and "--robot toy" in result.err and not (tmp_path / "buffer").exists()


@pytest.mark.parametrize("target", ["", "thesis.txt", "thesis.txt/buffer"])
def test_output_never_overwrites_what_is_not_a_buffer(ravla, recording, tmp_path, target):
    (tmp_path / "thesis.txt").write_text("years of work")
    assert ravla("index", recording, "-o", tmp_path / target, *TINY).status == 2
    assert contents(tmp_path) == {"thesis.txt": b"years of work"}


@pytest.mark.parametrize("name", ["x" * 300, "~no-such-user/buffer"])
def test_odd_paths_give_a_message(ravla, name):
    for command in (["index", "-o", name], ["inspect", "/" + name], ["remove", name, "--task", "x"]):
        assert ravla(*command).status == 2


def test_a_long_episode_is_packed_on_disk_with_the_same_result(ravla, recording, indexed, tmp_path, monkeypatch):
    monkeypatch.setattr("ravla.buffer.stored.IN_MEMORY", 100)
    assert ravla("index", recording, "-o", tmp_path / "spooled", *TINY).status == 0
    assert contents(tmp_path / "spooled/caches") == contents(indexed / "caches")


def test_a_robot_that_the_checkpoint_has_not_met_indexes_and_names_the_next_step(ravla, recording, indexed, tmp_path):
    checkpoint = ("--checkpoint", save_checkpoint(tmp_path / "model", open_buffer(indexed)), TRUSTED)
    result = ravla("index", recording, "-o", tmp_path / "new", "--robot", "stranger", *checkpoint)
    assert result.status == 0 and "has not met the robot 'stranger'" in result.err and "ravla train" in result.err
    assert "ravla train" not in ravla("index", recording, "-o", tmp_path / "known", *checkpoint).err
    assert "--checkpoint none" in ravla("index", "-o", indexed, *checkpoint, "backbone.layer=1").err
    assert "may not name code" in ravla("index", "-o", indexed, *checkpoint[:2]).err


def test_a_new_buffer_takes_the_spec_that_the_checkpoint_was_trained_with(ravla, recording, tmp_path):
    ravla("index", recording, "-o", tmp_path / "first", "robot.stride=2", "robot.grippers=[2]", *TINY)
    model = save_checkpoint(tmp_path / "model", open_buffer(tmp_path / "first"))
    assert ravla("index", recording, "-o", tmp_path / "second", "--checkpoint", model, TRUSTED).status == 0
    assert Store(tmp_path / "second").spec == Store(tmp_path / "first").spec


def test_new_models_build_their_caches_without_the_source_and_old_ones_can_be_cleared(ravla, recording, tmp_path):
    source, buffer = shutil.copytree(recording, tmp_path / "source"), tmp_path / "buffer"
    ravla("index", source, "-o", buffer, *TINY)
    shutil.rmtree(source)
    truth = contents(buffer / "episodes")
    for seed in (0, 1):
        model = save_checkpoint(tmp_path / f"model{seed}", open_buffer(buffer), seed)
        assert ravla("index", "-o", buffer, "--checkpoint", model, TRUSTED).status == 0
    assert sorted(name[:4] for name in Store(buffer).cached()) == ["feat", "keys", "keys", "keys"]
    before = set(Store(buffer).cached())
    abandoned, live = buffer / "episodes/.a.partial", buffer / "episodes/.b.partial"
    abandoned.touch()
    live.touch()
    os.utime(abandoned, (0, 0))
    assert ravla("index", "-o", buffer, "--clear-caches", *TINY, "backbone.layer=1").status == 0
    after = Store(buffer).cached()
    assert before.isdisjoint(after) and list(map(len, after.values())) == [6, 6]
    assert contents(buffer / "episodes") == truth | {live.name: b""}


def test_building_caches_goes_on_past_a_damaged_episode(ravla, indexed):
    shutil.rmtree(indexed / "caches")
    flip_byte(first := indexed / f"episodes/{Store(indexed).episodes[0].id}.zip")
    result = ravla("index", "-o", indexed, *TINY)
    assert result.status == 2 and first.name in result.err and "5 episode(s)" in result.out


def test_a_large_job_first_estimates_its_disk_and_time(ravla, recording, tmp_path, monkeypatch):
    monkeypatch.setattr(estimate, "LARGE", 18)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(1000))
    said = ravla("index", recording, "-o", tmp_path / "buffer", *TINY).err.partition("Indexing")[0]
    kilobytes = float(said.partition("18 segments will take about ")[2].partition(" kB of disk and ")[0])
    assert kilobytes * 1000 == pytest.approx(Store(tmp_path / "buffer").shelf.size(), rel=0.2)
    assert "Only 1.0 kB is free" in said
    assert "will take" not in ravla("index", recording, "-o", tmp_path / "buffer", *TINY).err


def test_removing_frees_the_space(ravla, indexed):
    first, second, *_ = Store(indexed).episodes
    assert "Removed 3" in ravla("remove", indexed, "--task", "Open the door.").out
    assert {episode.instruction for episode in Store(indexed).episodes} == {TASKS[1]}
    assert not list(indexed.rglob(f"{first.id}*")) and len(list(indexed.rglob(f"{second.id}*"))) == 3
    ravla("remove", indexed, *(word for episode_id in Store(indexed).ids() for word in ("--episode", episode_id)))
    assert list(contents(indexed)) == ["buffer.json"]
    assert ravla("inspect", indexed, "--json").json["episodes"] == 0


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--task", "shut the door"],
        ["--task", ""],
        ["--episode", "../buffer"],
        ["--task", TASKS[0], "--episode", "1"],
    ],
)
def test_removing_never_guesses(ravla, indexed, arguments):
    before = contents(indexed)
    assert ravla("remove", indexed, *arguments).status == 2
    assert contents(indexed) == before


def test_inspecting_and_removing_load_no_torch(recording, indexed):
    commands = [
        ["--help"],
        ["inspect", str(recording)],
        ["inspect", str(indexed)],
        ["remove", str(indexed), "--task", TASKS[0]],
    ]
    script = f"import sys, ravla.cli; [ravla.cli.app(command, standalone_mode=False) for command in {commands}]"
    script += "; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_indexing_needs_no_faiss(ravla, recording, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    assert ravla("index", recording, "-o", tmp_path, *TINY).status == 0


@pytest.mark.skipif(not DATA.is_dir(), reason="the real recordings in ../shared/data are absent")
@pytest.mark.parametrize(
    ("name", "options", "actions"),
    [
        ("lerobot_v21_g1", {"episodes": [2]}, "absolute"),
        ("lerobot_v20_gr1_sim", {"episodes": [4]}, "absolute"),
        ("rlds_bridge", {"fps": 5, "per_task": 1}, "delta"),
        (
            "lerobot_v30_droid",
            {"instruction": "move", "state": "observation.state.joint_positions", "action": "action.joint_position"},
            "absolute",
        ),
    ],
)
def test_real_recordings_index(ravla, tmp_path, name, options, actions):
    settings = [f"data.{key}={value}" for key, value in options.items()]
    assert ravla("index", DATA / name, "-o", tmp_path, *settings, "robot.image_size=32", *TINY).status == 0
    store, dataset = Store(tmp_path), open_dataset(DATA / name, ReadOptions(**options))
    assert (store.spec.actions, list(map(len, store.episodes))) == (actions, dataset.lengths)
