"""Robot specs, episodes, and whether the one fits the other."""

import numpy as np
import pytest
from toy_arm import demonstration

from ravla import RobotSpec
from ravla.buffer.store import Store
from ravla.core.errors import ConfigError, DataError, RobotError
from ravla.robots.episode import MAX_IMAGE_SIDE, MAX_STEPS
from ravla.robots.inference import infer_spec, require_fit

FIELDS = {"name": "toy", "cameras": ["top"], "fps": 20, "state_dim": 3, "action_dim": 3}
SHOWN = demonstration(0, steps=60)
GRIP = np.where(np.arange(60) < 30, -1, 1)[:, None]


def test_a_spec_survives_its_dict_and_fills_in_positions():
    spec = RobotSpec.from_dict(FIELDS | {"grippers": [1]})
    assert spec.positions == (0, 2) and RobotSpec.from_dict(spec.to_dict()) == spec
    assert RobotSpec.load("metaworld").state_name(3) == "state[3] (gripper opening)"


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("name", " "),
        ("cameras", "top"),
        ("cameras", ["top", "top"]),
        ("fps", float("nan")),
        ("fps", True),
        ("state_dim", 513),
        ("actions", "relative"),
        ("window", True),
        ("stride", 17),
        ("image_size", 100_000),
        ("grippers", [3]),
        ("grippers", [True]),
        ("positions", [0, 0]),
        ("gripper_actions", [-1]),
        ("state_names", ["one"]),
        ("state_names", ["x", True, "z"]),
        ("strid", 2),
    ],
)
def test_a_wrong_field_is_named(field, value):
    with pytest.raises(ConfigError, match=field):
        RobotSpec.from_dict(FIELDS | {field: value})


def test_robots_are_matched_by_name_and_then_by_every_field_that_matters():
    spec = RobotSpec.from_dict(FIELDS)
    spec.require_same(RobotSpec.from_dict(FIELDS | {"state_names": list("abc")}), "A", "B")
    with pytest.raises(RobotError, match="B is for the robot 'twin'"):
        spec.require_same(RobotSpec.from_dict(FIELDS | {"name": "twin"}), "A", "B")
    with pytest.raises(RobotError, match="fps is 30 against 20"):
        spec.require_same(RobotSpec.from_dict(FIELDS | {"fps": 30}), "A", "B")


@pytest.mark.parametrize(
    ("actions", "kind", "grippers"),
    [
        (SHOWN.actions, "absolute", ()),
        (np.degrees(SHOWN.actions), "absolute", ()),
        (np.hstack([SHOWN.actions, GRIP]), "absolute", (3,)),
        (SHOWN.actions - SHOWN.states, "delta", ()),
        (np.hstack([20 * (SHOWN.actions - SHOWN.states), GRIP]), "velocity", (3,)),
        (0.1 * (SHOWN.states[-1] - SHOWN.states), "delta", ()),
    ],
)
def test_the_kind_of_action_is_read_from_the_data(actions, kind, grippers):
    spec = infer_spec([demonstration(0, steps=60, actions=actions)])
    assert (spec.actions, spec.gripper_actions) == (kind, grippers)


def test_grippers_are_found_by_name_and_the_user_has_the_last_word():
    names = ("shoulder", "Left_Gripper", "elbow")
    episode = demonstration(0, state_names=names, action_names=names, robot=None)
    spec = infer_spec([episode], {"actions": "delta"})
    assert (spec.name, spec.grippers, spec.gripper_actions, spec.actions) == ("unnamed", (1,), (1,), "delta")
    assert infer_spec([episode], {"grippers": [2]}).positions == (0, 1)
    assert infer_spec([episode], {"window": 2}).stride == 2


def test_correcting_the_grippers_of_a_buffer_is_refused_not_ignored():
    store = Store(None)
    store.add(demonstration(0))
    with pytest.raises(RobotError, match="grippers is"):
        store.spec_for([demonstration(1)], {"grippers": [2]})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"robot": "twin"}, "--robot toy"),
        ({"robot": None}, "'unnamed'"),
        ({"images": {"front": demonstration(0).images["top"]}}, "data.cameras.top=front"),
        ({"states": np.zeros((12, 4))}, "4 state and 3 action"),
        ({"fps": 30}, "30 steps a second"),
        ({"state_names": tuple("bac")}, "in the order"),
    ],
)
def test_an_episode_that_does_not_fit_is_refused(changes, message):
    spec = RobotSpec.from_dict(FIELDS | {"state_names": list("abc")})
    require_fit(demonstration(0, fps=19.98), spec, "the buffer")
    with pytest.raises(RobotError, match=message):
        require_fit(demonstration(0, **changes), spec, "the buffer")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": np.zeros((11, 3))}, "12 states, 11 actions"),
        ({"actions": np.zeros(12)}, r"shape \(12,\)"),
        ({"actions": [["a"]] * 12}, "not a table of numbers"),
        (
            {"states": np.where(np.arange(36).reshape(12, 3) == 16, np.inf, 0)},
            "inf in its states at step 5, dimension 1",
        ),
        ({"images": np.zeros((12, 8, 8, 3))}, "camera name"),
        ({"images": {"top": None}}, "camera name"),
        ({"instruction": " | | "}, "--instruction"),
        ({"instruction": "a" * 2001}, "limit of 2000"),
        ({"fps": 0}, "--fps"),
        ({"robot": 7}, "robot"),
    ],
)
def test_a_malformed_episode_is_refused(changes, message):
    with pytest.raises(DataError, match=message):
        demonstration(0, **changes)


def test_sizes_past_the_limits_are_refused_before_memory_is_taken():
    """Each of these views would take terabytes as an array."""
    for shape in ((10**9, 512), (MAX_STEPS, 10**7)):
        with pytest.raises(DataError, match=f"2 to {MAX_STEPS} steps and 1 to 512"):
            demonstration(0, states=np.broadcast_to(0.0, shape))
    store, frames = Store(None), np.broadcast_to(np.uint8(0), (12, 10**6, 10**6, 3))
    with pytest.raises(DataError, match=f"limit is {MAX_IMAGE_SIDE}"):
        store.add(demonstration(0, images={"top": frames}))
    assert not store.exists
