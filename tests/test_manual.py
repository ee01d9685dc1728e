"""The manual's links and commands are checked, and its quick examples are run as they are written."""

import re
import shlex
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import typer

import ravla
from ravla.cli import app, main
from ravla.config import Config
from ravla.data import write_lerobot
from ravla.models.backbones.table import BUILT_IN
from ravla.motion.settings import MotionConfig
from ravla.planner.config import PlannerConfig
from ravla.policy.methods import METHODS
from ravla.serving import Server
from ravla.sim import make_simulator

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "".join(page.read_text("utf-8") for page in PAGES)
FRAMES = np.random.default_rng(0).integers(256, size=(8, 32, 32, 3), dtype=np.uint8)
STATES = np.linspace([0, 0.6, 0.2, 1], [0.05, 0.65, 0.15, 1], 8)
ACTIONS = np.tile([0.7, 0.7, -0.7, -1], (8, 1))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(block):
    lines = (shlex.split(line, comments=True) for line in block.splitlines() if line.startswith("ravla "))
    return [words[1:] for words in lines]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], file


def test_commands_have_the_options_that_the_manual_gives_them():
    found = [words for page in PAGES for block in blocks(page, "sh") for words in commands(block)]
    assert len(found) > 20
    for words in found:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {option for parameter in command.params for option in (*parameter.opts, *parameter.secondary_opts)}
        assert {word.split("=")[0] for word in words if word.startswith("-")} <= known, command.name


def test_the_manual_has_the_table_of_methods():
    for name, row in METHODS.items():
        cells = [f"`{name}`", *(f"`{part.__name__}`" for part in row[:3]), ", ".join(f"`{n}`" for n in row.needs)]
        assert f"| {' | '.join(cells)} |".replace("  ", " ") in MANUAL


def test_the_manual_names_every_backbone():
    assert [name for name in BUILT_IN if f"`{name}`" not in MANUAL] == []


def options(command):
    own = {parameter.opts[0] for parameter in command.params if parameter.opts[0].startswith("-")}
    return own.union(*map(options, getattr(command, "commands", {}).values()))


def test_every_option_is_in_the_manual():
    assert [name for name in options(typer.main.get_command(app)) if not re.search(rf"[`\s\[]{name}\b", MANUAL)] == []


@pytest.mark.parametrize("config", [Config(), PlannerConfig(), MotionConfig()], ids=["policy", "planner", "motion"])
def test_every_setting_is_in_the_manual(config):
    names = [f".{setting.name}" for part in fields(config) for setting in fields(getattr(config, part.name))]
    assert [name for name in names if not re.search(rf"`\w*{re.escape(name)}\b", MANUAL)] == []


@pytest.fixture
def names(tmp_path, monkeypatch):
    """A folder with the recordings that the examples name, and the variables that they leave to the reader."""
    monkeypatch.chdir(tmp_path)
    cameras = dict.fromkeys(("scene", "wrist", "cam_high"), FRAMES)
    episode = ravla.Episode(cameras, STATES, ACTIONS, "open the drawer", 80, "metaworld")
    write_lerobot([episode], Path("recordings"))
    write_lerobot([replace(episode, instruction="lock the door")], Path("demos/door-lock"))
    seen = {"rgb": FRAMES[0], "images": dict.fromkeys(cameras, FRAMES[0]), "state": STATES[0], "action": ACTIONS[0]}
    return seen | {"ravla": ravla, "frames": FRAMES, "states": STATES, "actions": ACTIONS, "episodes": [episode]}


def run(words):
    with pytest.raises(SystemExit) as ended:
        main(words)
    assert not ended.value.code, words


def test_the_readme_and_the_reference_teach_and_act(names):
    sent = []
    for page in ("README.md", "docs/reference.md"):
        for block in blocks(page, "python"):
            exec(block, names := names | {"robot": SimpleNamespace(run=sent.append)})
    assert sent[0].shape == names["out"].actions.shape == (4, 4) and len(names["episode"]) == 8


def test_the_guides_to_data_and_buffers(names):
    exec(blocks("docs/data.md", "python")[0], names)
    assert names["episode"].instruction == "fold the towel" and Path("converted/meta/info.json").is_file()
    for words in commands(blocks("docs/buffers.md", "sh")[0]):
        run(words)
    exec(blocks("docs/buffers.md", "python")[0], names)
    assert Path("kitchen.html").is_file() and len(names["ids"]) == 1 and not names["buffer"].episodes


def test_the_guide_to_serving(names):
    run(["index", "recordings", "-o", "buffers/kitchen"])
    client, recorder, *_ = blocks("docs/serving.md", "python")
    with Server(ravla.Policy.load(buffer="buffers/kitchen"), port=0) as server:
        exec(client.replace("8000", server.url.rpartition(":")[2]), names)
    exec(recorder.replace("while teleoperating", "for state in states"), names)
    assert names["reply"]["actions"].shape == (4, 4)
    assert names["episode_id"] in [episode.id for episode in ravla.Buffer.open("buffers/kitchen").episodes]


def test_the_guide_to_teaching_ends_with_the_task_done(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for words in commands(blocks("docs/teach.md", "sh")[0].replace("--trials 4", "--trials 1")):
        run(words)
    successes = []
    with closing(make_simulator("metaworld/sweep-into-v3")) as simulator:
        simulator.reset(1001)
        robot = SimpleNamespace(
            observe=lambda: ((seen := simulator.observe()).images, seen.state),
            send=lambda action: successes.append(simulator.step(action)[0]),
        )
        exec(blocks("docs/teach.md", "python")[0], names := {"robot": robot})
    assert any(successes) and names["out"].done


def test_the_guide_to_your_own_robot_at_a_tiny_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = "".join(blocks("docs/own-robot.md", "sh")).replace("-n 80", "-n 3").replace("-n 3 --seed", "-n 1 --seed")
    briefly = [f"{stage}.{name}" for stage in ("retriever", "comparer", "expert") for name in ("steps=2", "batch=8")]
    for words in commands(script.replace("--trials 30", "--trials 1")):
        run(words + briefly * (words[0] == "train"))
    assert Path("runs/arm/offline-ravla.html").is_file()
    assert ravla.Policy.load("runs/arm/model", "buffers/arm-three").method == "ravla"
