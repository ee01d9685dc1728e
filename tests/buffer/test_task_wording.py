"""Which task an instruction means. Word counts stand in for the sentence encoder."""

import pytest
import torch

from ravla.buffer.tasks import contradicts, resolve, words
from ravla.errors import InstructionError

TASKS = ["lock the door", "Lock the door!", "put the red cup away", "put the blue cup away", "倒水"]


@pytest.fixture(autouse=True)
def bag_of_words(monkeypatch):
    vocabulary = sorted({word for task in TASKS for word in words(task)})

    def embed(text):
        return torch.nn.functional.normalize(torch.tensor([1.0 * (w in words(text)) for w in vocabulary]), dim=0)

    monkeypatch.setattr("ravla.backbones.text.embed_text", embed)


@pytest.mark.parametrize(
    ("instruction", "meant"),
    [
        ("LOCK_the_door", TASKS[:2]),
        ("please lock that door", TASKS[:2]),
        ("put away a red cup", TASKS[2:3]),
        ("倒水。", TASKS[4:]),
    ],
)
def test_rewordings_find_their_task(instruction, meant):
    assert resolve(instruction, TASKS) == meant


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        ("unlock the door", "No demonstration shows"),
        ("don’t lock the door", "No demonstration shows"),
        ("put the green cup away", "No demonstration shows"),
        ("lock the window", "No demonstration shows"),
        ("undo the lock on the door", "No demonstration shows"),
        ("make coffee", "No demonstration shows"),
        ("put the cup away", "could mean"),
        (" ", "expected text"),
        (7, "expected text"),
    ],
)
def test_anything_else_is_refused_with_the_taught_tasks(instruction, message):
    with pytest.raises(InstructionError, match=f"{message}.*'lock the door'"):
        resolve(instruction, TASKS)


@pytest.mark.parametrize(
    ("first", "second", "opposite"),
    [
        ("open the drawer", "shut the drawer", True),
        ("close the drawer", "shut the drawer", False),
        ("stack red on blue", "stack blue on red", True),
        ("assemble the nut", "disassemble the nut", True),
        ("push the left button", "press the button", False),
        ("press button 5", "press button 6", True),
    ],
)
def test_opposites(first, second, opposite):
    assert contradicts(first, second) == contradicts(second, first) == opposite
