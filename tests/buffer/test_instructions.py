"""Only a taught wording or an alias runs, and two wordings that differ in anything that matters are two tasks."""

import shlex
import unicodedata

import pytest
from picker import TASK, Picker, bare, demonstration, untaught

from ravla.buffer.instructions import resolve
from ravla.buffer.store import Store
from ravla.cli import main
from ravla.core.errors import InstructionError

DISTINCT = [
    ("start the machine", "stop the machine"),
    ("move from rack A to rack B", "move from rack B to rack A"),
    ("turn to 90", "turn to -90"),
    ("pour 1.5 ml", "pour 15 ml"),
    ("pour 1.5 ml", "pour 1 5 ml"),
    ("pour .5 ml", "pour 5 ml"),
    ("set the dial to 10²", "set the dial to 102"),
    ("press +", "press -"),
    ("打开抽屉", "关闭抽屉"),
    ("दिल उठाओ", "दाल उठाओ"),
    ("หยิบปู", "หยิบป่า"),
    ("lấy cà", "lấy cá"),
    ("Wasser holen", "Wasser holen?"),
]


def ravla(*words):
    with pytest.raises(SystemExit) as end:
        main([str(word) for word in words])
    return end.value.code


@pytest.mark.parametrize(("taught", "other"), DISTINCT)
def test_another_wording_is_another_task(taught, other):
    assert [resolve(wording, [taught, other], {}) for wording in (taught, other)] == [[taught], [other]]
    with pytest.raises(InstructionError, match="ravla alias"):
        resolve(other, [taught], {})


@pytest.mark.parametrize(
    ("taught", "typed"),
    [
        ("lock the door", "  LOCK\tthe\u00a0door . "),
        ("öffne die Tür.", unicodedata.normalize("NFD", "Öffne die Tür")),
        ("把1号方块放好", "把 １ 号方块放好。"),
        ("don't stop, go", "\ufeffDon’t stop ,go"),
    ],
)
def test_case_spacing_unicode_form_and_a_full_stop_do_not_matter(taught, typed):
    assert resolve(typed, [taught, "wave"], {}) == [taught]


@pytest.mark.parametrize("instruction", [" ", "...", 7, ["wave"], "a" * 2001])
def test_an_instruction_must_be_text(instruction):
    with pytest.raises(InstructionError, match="expected text"):
        resolve(instruction, ["wave"], {})


def test_the_refusal_gives_a_command_that_makes_the_alias_for_a_running_policy(tmp_path):
    policy, wording = untaught(tmp_path), "grab Bob's $block"
    policy.teach([demonstration(), demonstration(instruction="wave")])
    with pytest.raises(InstructionError, match=f"nearest in spelling is '{TASK}'") as refusal:
        policy.act(*Picker().observe(), wording)
    command = shlex.split(str(refusal.value).partition("run: ")[2])
    assert ravla(*(tmp_path if word == "BUFFER" else word for word in command[1:])) == 0
    policy.buffer.tasks.forget()
    assert policy.act(*Picker().observe(), wording.upper()).sources[0].episode == policy.buffer.episodes[0].id
    assert ravla("remove", tmp_path, "--alias", wording) == 0 and not Store(tmp_path).aliases()


def test_an_alias_cannot_take_another_tasks_wording_and_goes_with_its_task(tmp_path):
    buffer = bare(tmp_path)
    buffer.add([demonstration(instruction=wording) for wording in ("turn to 90", "turn to -90")])
    buffer.alias("Turn to 90.", "turn left")
    for task, wording in (("turn to -90", "turn left"), ("turn to 90", "turn to -90"), ("turn", "spin")):
        with pytest.raises(InstructionError, match=r"already names|No task is worded"):
            buffer.alias(task, wording)
    assert ravla("remove", tmp_path, "--task", "turn left") == 2
    assert ravla("remove", tmp_path, "--task", "turn to 90") == 0
    assert [episode.instruction for episode in buffer.episodes] == ["turn to -90"] and not buffer.store.aliases()
