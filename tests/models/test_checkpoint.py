import shutil

import pytest

from ravla import Policy
from ravla.config import load_config
from ravla.core.errors import CheckpointError, ConfigError
from ravla.core.files import preset_names
from ravla.core.tensors import FORMAT_VERSION, read_tensors, write_tensors
from ravla.models.checkpoint import BUNDLED, WEIGHTS, Checkpoint


@pytest.fixture
def weights(dots_checkpoint, tmp_path):
    shutil.copy(dots_checkpoint / WEIGHTS, tmp_path)
    return tmp_path / WEIGHTS


def test_the_bundled_checkpoint_is_small_and_whole():
    assert (BUNDLED / WEIGHTS).stat().st_size <= 16_000_000
    assert list(Checkpoint.load().models) == ["metaworld", "libero"]


@pytest.mark.parametrize("place", [0, 20, 0.5, -1])
def test_a_changed_byte_is_noticed(weights, place):
    content = bytearray(weights.read_bytes())
    content[int(place * len(content)) if isinstance(place, float) else place] ^= 1
    weights.write_bytes(content)
    with pytest.raises(CheckpointError, match="damaged"):
        Checkpoint.load(weights.parent)


@pytest.mark.parametrize("size", [0, 100, -10])
def test_a_cut_file_is_noticed(weights, size):
    weights.write_bytes(weights.read_bytes()[:size])
    with pytest.raises(CheckpointError, match="damaged"):
        Checkpoint.load(weights.parent)


@pytest.mark.parametrize("name", ["robots.0.motion.state_scale", "expert.out.weight"])
def test_a_missing_statistic_or_weight_fails_the_load(weights, name):
    tensors, header = read_tensors(weights)
    del tensors[name]
    write_tensors(weights, tensors, header)
    with pytest.raises(CheckpointError, match=name):
        Checkpoint.load(weights.parent)


def test_a_later_format_asks_for_an_upgrade(weights):
    tensors, header = read_tensors(weights)
    write_tensors(weights, tensors, header | {"version": FORMAT_VERSION + 1})
    with pytest.raises(CheckpointError, match="Upgrade"):
        Checkpoint.load(weights.parent)


def test_a_checkpoint_cannot_name_code_to_run(dots_checkpoint):
    with pytest.raises(CheckpointError, match="may not name code"):
        Policy.load(dots_checkpoint)


@pytest.mark.parametrize("name", preset_names("train"))
def test_every_preset_is_valid(name):
    assert load_config(name, ["expert.lr=0.5"]).expert.lr == 0.5


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("expert.stpes=1", "Did you mean 'steps'"),
        ("exprt.steps=1", "Did you mean 'expert'"),
        ("expert.steps=many", "expert.steps"),
        ("expert.lr=.nan", "expert.lr"),
        ("expert.width=30", "multiple"),
        ("expert=3", "expert.KEY"),
        ("train.init=${oc.env:HOME}", "plain value"),
        ("train.split=day", "episode or task"),
    ],
)
def test_a_wrong_setting_is_named(setting, message):
    with pytest.raises(ConfigError, match=message):
        load_config("default", [setting])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "mine.yaml").write_bytes("# réglages\r\nexpert:\r\n  lr: 3e-4 \r\n".encode(encoding))
    assert load_config(tmp_path / "mine.yaml").expert.lr == 3e-4
