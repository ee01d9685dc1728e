"""Kills, full disks and rival writers. RAVLA_KILLS=100 runs the long form of the first test."""

import errno
import io
import multiprocessing
import os
import random
import signal
import sys
from pathlib import Path

import pytest
from toy_arm import TASKS, TINY, contents, demonstration, look, open_buffer

from ravla.buffer.store import Store
from ravla.cli import main
from ravla.core.errors import RobotError

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")
KILLS = int(os.environ.get("RAVLA_KILLS", 6))
WRITING = ("ravla/files.py", "buffer/store.py", "buffer/caches.py", "buffer/records.py")


@pytest.fixture(scope="module")
def processes():
    """Processes that start with ravla already imported."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["ravla.cli", "ravla.policy.indexing", "omegaconf", "pytest"])
    return context


def finish(*started):
    for process in started:
        process.join()
    return [process.exitcode for process in started]


def start(processes, target, *arguments):
    (process := processes.Process(target=target, args=arguments, daemon=True)).start()
    return process


def run_until(arguments, fatal_line, lines):
    """Run a command, counting the lines that it runs in the code that writes, and die at `fatal_line`."""

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.endswith(WRITING):
            return None
        lines.value += 1
        if lines.value == fatal_line:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    sys.settrace(trace)
    main(list(map(str, arguments)))


def traced(processes, arguments, fatal_line=0):
    lines = processes.RawValue("i")
    [status] = finish(start(processes, run_until, arguments, fatal_line, lines))
    assert status == (-signal.SIGKILL if fatal_line else 0)
    return lines.value


def assert_sound(ravla, buffer, orphans=1):
    """An episode's caches are written before it is, so those of one may be left."""
    if Store(buffer).exists:
        report = ravla("inspect", buffer, "--json").json
        assert not report["damaged"]
        store = Store(buffer)
        assert len({entry for ids in store.cached().values() for entry in ids} - set(store.ids())) <= orphans


def finished_caches(buffer):
    return {name: content for name, content in contents(buffer / "caches").items() if not name.endswith(".partial")}


def test_a_kill_at_any_line_leaves_every_finished_episode_and_the_same_command_completes(
    ravla, processes, recording, tmp_path
):
    whole = tmp_path / "whole"
    lines = traced(processes, ["index", recording, "-o", whole, *TINY])
    order, counts = [episode.id for episode in Store(whole).episodes], []
    for seed in range(KILLS):
        command = ["index", recording, "-o", buffer := tmp_path / str(seed), *TINY]
        traced(processes, command, 1 + int((seed + random.Random(seed).random()) / KILLS * lines))
        assert_sound(ravla, buffer)
        survivors = [episode.id for episode in Store(buffer).episodes]
        assert survivors == order[: len(survivors)]
        counts.append(len(survivors))
        assert ravla(*command, "--json").json["added"] == order[len(survivors) :]
        assert finished_caches(buffer) == contents(whole / "caches")
    assert counts == sorted(counts) and len(set(counts)) > 2  # a later kill never keeps less


def test_a_kill_while_removing_leaves_whole_episodes(ravla, processes, recording, indexed):
    command = ["remove", indexed, "--task", TASKS[0]]
    lines, kept = traced(processes, command), Store(indexed).ids()
    for fatal_line in range(lines - 45, lines - 10, 7):
        ravla("index", recording, "-o", indexed, *TINY)
        traced(processes, command, fatal_line)
        assert_sound(ravla, indexed, orphans=0)
        ravla(*command)
        assert Store(indexed).ids() == kept and list(Store(indexed).cached().values()) == [kept, kept]


@pytest.mark.parametrize("failing", range(7))  # the header; then an episode's features, keys and file, twice
def test_a_full_disk_loses_nothing(ravla, recording, tmp_path, monkeypatch, failing):
    writes, real_open = [], Path.open

    class Full(io.FileIO):
        def write(self, content):
            super().write(content[: len(content) // 2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def open_file(path, mode="r", *arguments, **options):
        writes.extend([path] * (mode == "wb"))
        return (
            Full(path, mode) if mode == "wb" and len(writes) > failing else real_open(path, mode, *arguments, **options)
        )

    command = ["index", recording, "-o", tmp_path, "--episodes", "0,1", *TINY]
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_file)
        result = ravla(*command)
    assert result.status == 2 and "No space left" in result.err
    assert len(contents(tmp_path)) == failing and len(Store(tmp_path).ids()) == max(failing - 1, 0) // 3
    assert_sound(ravla, tmp_path)
    assert ravla(*command).status == 0 and len(contents(tmp_path)) == 7


def add(path, seeds, together, robot="toy"):
    buffer, episodes = open_buffer(path), [demonstration(seed, robot=robot) for seed in seeds]
    together.wait()
    try:
        buffer.add(episodes)
    except RobotError:
        sys.exit(2)


def test_two_writers_make_one_buffer_of_both_their_episodes(ravla, processes, tmp_path):
    together = processes.Barrier(2)
    assert finish(*(start(processes, add, tmp_path, range(n, 12 + n), together) for n in (0, 1))) == [0, 0]
    assert Store(tmp_path).ids() == sorted(open_buffer(None).add(map(demonstration, range(13))))
    assert_sound(ravla, tmp_path)


def test_of_two_robots_that_race_for_a_new_buffer_one_is_refused(processes, tmp_path):
    together = processes.Barrier(2)
    statuses = finish(*(start(processes, add, tmp_path, [n], together, f"robot {n}") for n in (0, 1)))
    assert sorted(statuses) == [0, 2] and Store(tmp_path).spec.name == f"robot {statuses.index(0)}"
    assert len(Store(tmp_path).ids()) == 1


def churn(path, rounds, stop):
    buffer = open_buffer(path)
    while not stop.value:
        buffer.remove(buffer.add([demonstration(2 + 2 * rounds.value)]))
        rounds.value += 1


def test_readers_work_while_episodes_come_and_go(ravla, processes, tmp_path):
    reader, shown = open_buffer(tmp_path), demonstration(0)
    [kept] = reader.add([shown])
    rounds, stop = processes.RawValue("i"), processes.RawValue("i")
    writer, seen = start(processes, churn, tmp_path, rounds, stop), set()
    try:
        while writer.is_alive() and (rounds.value < 30 or len(seen) < 2):
            reader.tasks.forget()
            hits = reader.search(*look(shown, 4), TASKS[0], k=9)
            assert (hits[0].episode, hits[0].frame) == (kept, 4)
            seen |= {hit.episode for hit in hits}
            assert ravla("inspect", tmp_path, "--json").json["damaged"] == []
    finally:
        stop.value = 1
    assert finish(writer) == [0]
