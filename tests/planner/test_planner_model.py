import pytest
import torch

from ravla.core.errors import CheckpointError, ConfigError, ObservationError
from ravla.core.tensors import read_tensors, write_tensors
from ravla.planner import EncodedObservation, Entity
from ravla.planner.config import load_config
from ravla.planner.decoder import tokenize
from ravla.planner.model import BUNDLED, WEIGHTS, PlannerModel
from ravla.planner.training import train

SHAPE = (2, 16, 24)
TINY = ["decoder.layers=1", "data.plans=2", "data.scenes=6", "encoder.steps=2", "encoder.batch=2", "train.device=cpu"]
TINY += ["train.steps=2", "train.plans=1", "train.scenes=1", "train.questions=2"]


def observation(seed, objects=("red block", "blue block", "lime block")):
    generator = torch.Generator().manual_seed(seed)
    patches = torch.randint(-20, 20, SHAPE, generator=generator, dtype=torch.int8)
    masks, states = (torch.rand(len(objects), *size, generator=generator) for size in (SHAPE[:2], (7,)))
    return EncodedObservation(patches, objects, masks, states)


def untrained(*settings):
    torch.manual_seed(0)
    return PlannerModel(load_config("default", ["decoder.layers=2", *settings]), SHAPE, ["wave"], ["yes", "no"]).eval()


@pytest.mark.parametrize(
    "settings",
    [(), ("encoder.kind=vit", "encoder.referrals=false"), ("encoder.kind=objects",), ("encoder.kind=state",)],
)
@torch.no_grad()
def test_a_packed_pass_scores_each_answer_as_if_it_were_alone(settings):
    model, first, second = untrained(*settings), observation(0), observation(1, ("red block", "pink block"))
    prefixes = [
        ["Before:", first, " After:", second, " Did the red block move?"],
        ["Before:", first, " After:", first, " Did the red block move?"],
        ["Is", Entity(second, 1), " free?"],
        ["No picture?"],
    ]
    examples = [(prefix, tokenize(" yes no")) for prefix in prefixes]
    packed = model(examples)
    for example, scores in zip(examples, packed, strict=True):
        assert scores.shape == (2,)  # the prefix has no loss
        assert torch.allclose(scores, model([example])[0], atol=1e-3)
    assert not torch.allclose(packed[0], packed[1], atol=1e-3)


def test_a_privileged_encoder_refuses_images_alone():
    model = untrained("encoder.kind=objects", "encoder.letters=true")
    assert model.naming("put it on the blue block", observation(0)) == "put it on object B"
    seen = observation(0)
    assert model.introduce(seen)[2:4] == [" object B is", Entity(seen, 1)]
    with pytest.raises(ObservationError, match="images alone"):
        model([(model.introduce(EncodedObservation(seen.patches)), tokenize(" yes"))])


def test_training_changes_only_what_is_not_frozen(world, tmp_path):
    def trained(name, *settings):
        return train(tmp_path / name, load_config("default", [*TINY, *settings]), tmp_path / "scenes").parts()

    def changed(parts):
        pairs = {name: zip(parts[name].parameters(), start[name].parameters(), strict=True) for name in parts}
        return {name for name, weights in pairs.items() if not all(torch.equal(*pair) for pair in weights)}

    start = trained("start", "train.steps=0")
    assert changed(trained("all", "train.frozen=[]")) == {"encoder", "projector", "decoder"}
    assert changed(trained("input", "train.frozen=[decoder]")) == {"encoder", "projector"}
    assert changed(trained("projector", "train.frozen=[encoder,decoder]")) == {"projector"}
    with pytest.raises(ConfigError, match="other settings"):
        trained("all")


@pytest.mark.parametrize(
    "setting",
    ["encoder.kind=osrt", "encoder.kind=vit", "encoder.letters=true", "train.frozen=[projector]", "data.scenes=9"],
)
def test_wrong_settings_are_refused(setting):
    with pytest.raises(ConfigError, match=setting.partition("=")[0].partition(".")[0]):
        load_config("default", [setting])


def test_a_file_is_loaded_whole_and_names_no_code(tmp_path):
    tensors, header = read_tensors(BUNDLED / WEIGHTS)
    assert (BUNDLED / WEIGHTS).stat().st_size < 10e6
    config = header["config"] | {"backbone": {"name": "os:getcwd"}}
    incomplete = {name: tensor for name, tensor in tensors.items() if name != "projector.bias"}
    for stored, change in ((incomplete, {}), (tensors, {"config": config}), (tensors, {"planner": 2})):
        write_tensors(tmp_path / WEIGHTS, stored, header | change)
        with pytest.raises(CheckpointError):
            PlannerModel.load(tmp_path)
