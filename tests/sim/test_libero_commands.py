import json
from pathlib import Path

import h5py
import numpy as np
import pytest

from ravla import Policy, RobotSpec
from ravla.serving.local import LocalPolicy
from ravla.serving.presets import PRESETS
from ravla.sim import replayed

DATA = Path(__file__).resolve().parents[3] / "shared/data/libero_spatial"


@pytest.fixture(scope="module")
def file(stove, write_demonstrations, tmp_path_factory):
    return write_demonstrations(stove, tmp_path_factory.mktemp("files"), {2: False, 3: True, 10: True})


def test_replayed_demonstrations_are_recorded_indexed_evaluated_and_served(ravla, stove, file, tmp_path, caplog):
    data, buffer = tmp_path / "data", tmp_path / "buffer"
    status, _, err = ravla("record", "libero_goal/1", "--from", file, "-n", 1, "-o", data)
    assert status == 0 and "Demonstration 2 of libero_goal/1 fails" in err
    assert ravla("index", data, "-o", buffer)[0] == 0
    policy = Policy.load(buffer=buffer, method="track")
    [episode] = policy.buffer.episodes
    assert policy.buffer.spec == RobotSpec.load("libero")
    with h5py.File(file) as source:
        assert np.allclose(episode.actions, source["data/demo_3/actions"])

    status, out, err = ravla("eval", "libero_goal/1", "--buffer", buffer, "--method", "track", "--trials", 1, "--json")
    assert status == 0, err
    [trial] = json.loads(out)["results"]
    assert (trial["env"], trial["seed"], trial["success"]) == ("libero_goal/1", 1000, False) and trial["steps"] > 0
    status, _, err = ravla("eval", "libero_goal", "--buffer", buffer)
    assert status == 2 and "No demonstration shows 'open the middle drawer of the cabinet'" in err

    stove.reset(1000)
    seen = stove.observe()
    request = {"observation/image": seen.images["scene"], "observation/wrist_image": seen.images["wrist"]}
    request |= {"observation/state": seen.state.astype(float), "prompt": seen.instruction}
    PRESETS["libero"].check(policy.buffer.spec)
    reply = PRESETS["libero"].answer(request, LocalPolicy(policy))
    assert reply["actions"].shape == (5, 7) and not reply["warnings"] and "far better" not in caplog.text


@pytest.mark.skipif(not DATA.is_dir(), reason="the human demonstrations in ../shared/data are absent")
def test_human_demonstrations_replay_along_their_recorded_paths():
    episodes = list(replayed("libero_spatial/6", DATA, 2))
    assert [episode.source.rpartition("#")[2] for episode in episodes] == ["1", "2"]  # the first one misses the bowl
    with h5py.File(episodes[0].source.rpartition("#")[0]) as file:
        after = np.hstack([file["data/demo_1/obs/ee_states"], file["data/demo_1/obs/gripper_states"]])
    gaps = np.median(np.abs(episodes[0].states[1:] - after[:-1]), axis=0)
    assert gaps[:3].max() < 0.005 and gaps[3:6].max() < 0.03 and gaps[6:].max() < 0.002


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("libero_spacial/0 --from FILE", "Did you mean 'libero_spatial'"),
        ("libero_goal/10 --from FILE", "from 0 to 9"),
        ("libero_goal/2 --from FILE", "holds libero_goal/1"),
        ("libero_goal --from FOLDER", "has no open_the_middle_drawer_of_the_cabinet_demo.hdf5"),
        ("libero_goal/1 --from nowhere", "nothing at nowhere"),
        ("libero_goal/1 --from TEXT", "Expected LIBERO's HDF5"),
        ("libero_goal/1 --from FILE --seed 4", "Leave out --seed"),
        ("libero_goal/1 --from FAILING", "Only 0 of the 1 demonstrations"),
        ("libero_10/2 --from FILE", "a state of shape (79,)"),
        ("libero_goal", "a whole suite"),
        ("metaworld/push-v3 --from FILE", "Leave out --from"),
    ],
)
def test_a_mistake_in_recording_exits_with_2_and_writes_nothing(
    ravla, stove, write_demonstrations, file, tmp_path, arguments, message
):
    paths = {"FILE": file, "FOLDER": file.parent, "TEXT": __file__}
    paths["FAILING"] = write_demonstrations(stove, file.parent / "failing", {0: False})
    status, out, err = ravla("record", *(paths.get(word, word) for word in arguments.split()), "-o", tmp_path / "out")
    assert (status, out) == (2, "") and message in err and not list(tmp_path.iterdir())
