"""Data sets that state an episode's task in two places."""

import pytest
import recordings as make
from recordings import TASKS

from ravla.core.errors import DataError
from ravla.data import ReadOptions, open_dataset


@pytest.fixture(params=["v2.1", "v3.0"])
def root(request, tmp_path):
    return make.lerobot(tmp_path, request.param, "image")


def tasks(root, **options):
    dataset = open_dataset(root, ReadOptions(**options))
    loaded = [episode.instruction for episode in dataset]
    assert dataset.tasks == list(dict.fromkeys(loaded))
    return loaded


def test_a_merge_that_kept_the_task_indices_is_refused_until_it_is_settled(root):
    make.edit_all_rows(root, lambda row: row | {"task_index": 0})
    dataset = open_dataset(root)
    assert dataset.tasks == [dataset.load(2).instruction] == [TASKS[0]]
    assert "Episodes 1 are refused" in dataset.problems[0]
    with pytest.raises(DataError, match=r"#1 .*rows say 'open.*metadata says 'close.*data.task_from=metadata"):
        dataset.load(1)
    assert tasks(root, task_from="metadata") == list(TASKS)
    assert tasks(root, task_from="rows") == [TASKS[0]] * 3
    assert tasks(root, episodes=[1], instruction="shut it") == ["shut it"]


def test_a_task_that_was_edited_in_one_place_is_in_doubt(root):
    make.edit_episodes(root, lambda record: record | {"tasks": ["ring the bell"]})
    dataset = open_dataset(root)
    assert (dataset.tasks, dataset.needs) == ([], [])
    with pytest.raises(DataError, match="in doubt"):
        dataset.load(0)


def test_case_spacing_a_full_stop_and_a_validity_mark_are_no_disagreement(root):
    make.edit_episodes(root, lambda record: record | {"tasks": [f" {record['tasks'][0].upper()}.\0", "valid"]})
    assert tasks(root) == list(TASKS)


def test_an_episode_that_changes_task_is_not_taught_as_its_first(root):
    make.edit_all_rows(root, lambda row: row | {"task_index": int(row["frame_index"] > 6)})
    make.edit_episodes(root, lambda record: record | {"tasks": list(TASKS[:2])})
    with pytest.raises(DataError, match="rows say 'open the door' and 'close the door'"):
        open_dataset(root).load(1)
    assert tasks(root, task_from="rows") == [TASKS[0]] * 3


def test_an_index_that_two_tasks_share_is_settled_by_the_list_of_episodes(tmp_path):
    root = make.lerobot(tmp_path, "v2.1", "image")
    make.edit_all_rows(root, lambda row: row | {"task_index": 0})
    make.edit_lines(root / "meta/tasks.jsonl", lambda lines: [line | {"task_index": 0} for line in lines])
    assert tasks(root) == list(TASKS)
    assert "the same task_index: 0" in open_dataset(root).problems[0]
