"""The scripts of experiments/ still load and still name their published rows, and their runner does its job."""

import json
import sys
from importlib import import_module
from pathlib import Path

import pytest

from experiments.common import runner
from ravla.core.files import once

ROOT = Path(__file__).parents[1]
FILES = sorted(path for path in ROOT.glob("experiments/**/*.py") if path.stem != "__init__")


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.relative_to(ROOT).as_posix())
def test_a_module_loads_and_has_its_published_rows(file):
    if "lerobot" in file.stem:
        pytest.importorskip("lerobot")
    module = import_module(".".join(file.relative_to(ROOT).with_suffix("").parts))
    if file.parent.name == "experiments" and (results := runner.RESULTS / f"{file.stem}.json").exists():
        published = {row for row, result in json.loads(results.read_bytes()).items() if isinstance(result, dict)}
        assert published - {"machine"} <= set(module.ROWS)


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Runs a script of three rows, and gives its result file's rows."""
    monkeypatch.setattr(runner, "RESULTS", tmp_path)
    rows = dict.fromkeys(("test/a", "test/b", "large"), lambda asked: {"trials": asked.trials})

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["table.py", *map(str, words)])
        runner.run(rows, on_request=["large"], trials=runner.Option("", runner.positive, 10))
        return json.loads(file.read_bytes()) if (file := tmp_path / "table.json").exists() else {}

    return run


def test_a_row_is_saved_with_its_machine_beside_the_others(table):
    assert list(table("test/b")) == ["test/b"] and list(table("test")) == list(table()) == ["test/b", "test/a"]
    saved = table("large")
    assert len(saved) == 3 and saved["large"]["trials"] == 10 and "torch" in saved["large"]["machine"]


def test_another_protocol_leaves_the_published_file_alone(table, tmp_path):
    assert table("--trials", 1) == table("--trials", 1, "-o", tmp_path / "mine.json") == {}
    assert json.loads((tmp_path / "mine.json").read_bytes())["test/a"]["trials"] == 1


def test_an_unknown_row_stops_the_run_before_it_begins(table, capsys):
    with pytest.raises(SystemExit, match="2"):
        table("test/a", "lage")
    printed = capsys.readouterr()
    assert not printed.out and "There is no row 'lage'. Did you mean 'large'?" in printed.err


def test_finished_work_is_not_done_again(tmp_path):
    assert once(tmp_path / "work.json", lambda: (1, 2)) == once(tmp_path / "work.json", None) == [1, 2]
