"""Any sequence of operations leaves a buffer that agrees with a dict."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from toy_arm import demonstration, flip_byte, look, open_buffer

from ravla.core.errors import EmptyBufferError, RobotError, StoreError

SEEDS = st.integers(0, 7)
SMALL = {"image_size": 32}


def episode_for(seed):
    return demonstration(seed, steps=5 + seed)


class BufferAndDict(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.path = self.folder / "0"
        self.buffer = open_buffer(self.path)
        self.model = {}  # seed -> id, oldest first
        self.ids = {}  # every id ever given out

    def teardown(self):
        shutil.rmtree(self.folder)

    @rule(seeds=st.lists(SEEDS, min_size=1, max_size=3), by_another=st.booleans())
    def add(self, seeds, by_another):
        writer = open_buffer(self.path) if by_another else self.buffer
        robot = SMALL | {"actions": "absolute"}
        for seed, episode_id in zip(seeds, writer.add(list(map(episode_for, seeds)), robot), strict=True):
            assert self.ids.setdefault(seed, episode_id) == episode_id
            self.model.setdefault(seed, episode_id)

    @rule(seed=SEEDS)
    def add_a_list_with_a_misfit(self, seed):
        with pytest.raises(RobotError):
            self.buffer.add([episode_for(seed), demonstration(seed, fps=50)])

    @rule(seeds=st.sets(SEEDS, min_size=1, max_size=2))
    def remove(self, seeds):
        ids = [self.ids.get(seed, "0" * 16) for seed in seeds]
        if seeds <= set(self.model):
            self.buffer.remove(ids)
            self.model = {seed: episode_id for seed, episode_id in self.model.items() if seed not in seeds}
        else:
            with pytest.raises(StoreError, match="no episode"):
                self.buffer.remove(ids)

    @rule()
    def clear_caches(self):
        self.buffer.store.clear_caches()

    @precondition(lambda self: any(path.is_file() for path in self.path.glob("caches/*/*")))
    @rule(choice=st.integers(0, 99), share=st.floats(0, 0.99))
    def damage_a_cache(self, choice, share):
        files = sorted(self.path.glob("caches/*/*"))
        flip_byte(files[choice % len(files)], share)

    @precondition(lambda self: self.path.exists())
    @rule()
    def move(self):
        self.path = self.path.rename(self.folder / str(int(self.path.name) + 1))
        self.buffer = open_buffer(self.path)

    @invariant()
    def holds_what_the_model_holds(self):
        episodes = self.buffer.episodes
        assert [episode.id for episode in episodes] == list(self.model.values())
        for seed, stored in zip(self.model, episodes, strict=True):
            assert np.array_equal(stored.actions, episode_for(seed).actions)
        assert {path.stem for path in self.path.glob("*/**/*") if path.is_file()} == set(self.model.values())

    @invariant()
    def finds_exactly_the_segments_of_a_task(self):
        self.buffer.tasks.forget()
        if not self.model:
            with pytest.raises(EmptyBufferError):
                self.buffer.search(*look(episode_for(0), 0))
        for seed in list(self.model)[-2:]:
            hits = self.buffer.search(*look(episode_for(seed), 4), episode_for(seed).instruction, k=1000)
            assert (hits[0].episode, hits[0].frame) == (self.model[seed], 4)
            task = [(i, step) for s, i in self.model.items() if s % 2 == seed % 2 for step in range(0, 5 + s, 4)]
            assert sorted((hit.episode, hit.frame) for hit in hits) == sorted(task)


TestBufferAndDict = BufferAndDict.TestCase
TestBufferAndDict.settings = settings(max_examples=20, stateful_step_count=20, deadline=None, derandomize=True)
