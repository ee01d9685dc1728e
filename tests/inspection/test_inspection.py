"""`ravla inspect`, its page, and the page of offline scores."""

import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from toy_arm import TASKS, TINY, TRUSTED, contents, demonstration, flip_byte, open_buffer, save_checkpoint

from ravla.data import write_lerobot
from ravla.inspection import page
from ravla.inspection.plots import HEIGHT, WIDTH, action_charts
from ravla.inspection.problems import idle_stretches

MARKUP = """</title><script>alert(1)</script><img src=x onerror="alert(2)"> [bold]{{ 7 * 7 }} :smile:"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_json_has_the_same_facts_for_a_data_set_and_its_buffer(ravla, recording, indexed):
    facts = {"episodes": 6, "frames": 72, "fps": 20, "cameras": ["top"], "tasks": list(TASKS), "problems": []}
    assert ravla("inspect", recording, "--json").json.items() >= facts.items()
    facts |= {"segments": 18, "bytes": sum(map(len, contents(indexed).values()))}
    assert ravla("inspect", indexed, "--json").json.items() >= facts.items()
    assert all(episode.id in ravla("inspect", indexed).out for episode in open_buffer(indexed).episodes)


def test_quick_reads_only_metadata(ravla, indexed):
    flip_byte(min(indexed.glob("episodes/*")))
    assert (ravla("inspect", indexed, "--quick").status, ravla("inspect", indexed).status) == (0, 2)


def test_each_planted_problem_is_found_in_a_data_set_and_in_its_buffer(ravla, tmp_path):
    episodes = [demonstration(2 * seed, steps=40) for seed in range(7)]
    for episode in episodes:
        episode.actions[:, 1] = 0.5
    episodes[1].states[:25] = episodes[1].states[25]
    episodes[2].images["top"][:] = 0
    episodes[3].states[:, 2] += 9
    write_lerobot(episodes, tmp_path / "source")
    ids = ravla("index", tmp_path / "source", "-o", tmp_path / "buffer", "--json", *TINY).json["added"]
    for path, names in (("source", [f"#{n}" for n in range(7)]), ("buffer", ids)):
        blank, idle, constant, outlying = ravla("inspect", tmp_path / path, "--json").json["problems"]
        assert blank == f"The camera 'top' is blank in 1 episode(s): {names[2]}."
        assert f"1 episode(s): {names[1]} (steps 0 to 25" in idle
        assert "action[1]" in constant
        assert f"1 episode(s): {names[3]} (mean state[2]" in outlying


def test_a_pause_is_idle_despite_noise_and_a_slow_steady_move_is_not():
    moving = np.linspace(0, 1, 100)
    states = np.c_[np.r_[moving, np.ones(40), 1 - moving], np.random.default_rng(0).normal(0, 5e-5, 240)]
    assert idle_stretches(states, fps=20) == [(99, 140)]
    assert idle_stretches(np.linspace(0, 1, 6000)[:, None], fps=20) == []


def test_timestamps_that_contradict_the_rate_are_reported(ravla, recording, tmp_path):
    source = shutil.copytree(recording, tmp_path / "source")
    for path in source.glob("data/*/*.parquet"):
        table = pq.read_table(path)
        slow = pa.array(table["timestamp"].to_numpy() * 2)
        pq.write_table(table.set_column(table.column_names.index("timestamp"), "timestamp", slow), path)
    assert "read at 20 steps a second, but its timestamps give 10" in ravla("inspect", source).err
    assert "data.recorded_fps=10" in ravla("index", source, "-o", tmp_path / "buffer", *TINY).err
    assert "timestamps give" not in ravla("inspect", source, "data.recorded_fps=10").out


@pytest.mark.parametrize("kind", ["data set", "buffer"])
def test_the_page_shows_episodes_and_what_each_query_retrieves_from_the_others(ravla, tmp_path, kind):
    backwards = demonstration(2, images={"top": demonstration(0).images["top"][[8] * 4 + [4] * 4 + [0] * 4]})
    write_lerobot([demonstration(0), backwards], path := tmp_path / "source")
    if kind == "buffer":
        ravla("index", path, "-o", path := tmp_path / "buffer", *TINY)
    assert ravla("inspect", path, "--html", tmp_path / "page.html", *TINY).status == 0
    shown = Page(tmp_path / "page.html")
    pairs = re.findall(r"(\S+)step (\d+), the query (\S+)step (\d+), similarity", shown.text)
    assert [(asked, found) for _, asked, _, found in pairs] == [("0", "8"), ("4", "4"), ("8", "0")]
    assert all(query != other for query, _, other, _ in pairs)
    assert len(shown.all("svg")) == 2 * 3
    assert all(image["src"].startswith("data:image/jpeg;base64,") for image in shown.all("img"))


def test_the_page_is_bounded_and_survives_damage(ravla, indexed, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MOST_EPISODES", 2)
    flip_byte(damaged := indexed / f"episodes/{open_buffer(indexed).episodes[1].id}.zip")
    assert ravla("inspect", indexed, "--html", tmp_path / "page.html", *TINY).status == 2
    text = Page(tmp_path / "page.html").text
    assert "2 of the 5 episodes" in text and f"{damaged} is damaged" in text and "the query" in text


def test_the_page_replaces_no_other_kind_of_file(ravla, indexed):
    before = contents(indexed)
    assert ravla("inspect", indexed, "--html", indexed / "buffer.json", *TINY).status == 2
    assert contents(indexed) == before


def test_users_text_stays_text(ravla, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    buffer, frames = open_buffer(tmp_path / "<b>\x1b[2J"), demonstration(0).images["top"]
    named = {"instruction": MARKUP + "\x1b]0;x\x07", "source": MARKUP + "\udcff", "images": {MARKUP: frames}}
    buffer.add([demonstration(seed, robot=MARKUP, **named) for seed in range(2)])
    result = ravla("inspect", buffer.store.path, "--html", tmp_path / "page.html", *TINY)
    assert result.out.count(MARKUP) >= 7 and not re.search("[\x1b\x07]", result.out + result.err)
    model = save_checkpoint(tmp_path / "model", buffer)
    ravla("eval", "--buffer", buffer.store.path, "--checkpoint", model, "-o", tmp_path, TRUSTED)
    for shown in map(Page, (tmp_path / "page.html", tmp_path / "offline-ravla.html")):
        assert MARKUP in shown.text and not shown.all("script") + shown.all("b")
        assert not any("onerror" in attributes for _, attributes in shown.tags)


def test_a_chart_keeps_a_spike_of_one_step():
    actions = np.zeros((100_001, 2))
    actions[25_000, 0] = 3
    spiky, flat = action_charts([actions])
    points = spiky.lines[0][1].split()
    assert f"{WIDTH / 4},2.0" in points and len(points) < WIDTH and (spiky.low, spiky.high) == (0, 3)
    assert {point.split(",")[1] for point in flat.lines[0][1].split()} == {str(HEIGHT / 2)}


def test_offline_scores_are_plotted_beside_the_baselines(ravla, indexed, tmp_path):
    model = save_checkpoint(tmp_path / "model", open_buffer(indexed))
    result = ravla("eval", "--buffer", indexed, "--checkpoint", model, "-o", tmp_path / "out", "--json", TRUSTED).json
    shown = Page(tmp_path / "out/offline-ravla.html")
    assert list(result["errors"]) == ["ravla", "replay", "track", "hold still"]
    assert all(f"{method} {error:.3f}" in shown.text for method, error in result["errors"].items())
    assert len(shown.all("polyline")) == 6 * 3 * 5  # episodes, dimensions, and the recording with four methods
