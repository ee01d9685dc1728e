import numpy as np
import pytest

from ravla.planner.focus import Focus
from ravla.sim.blocks_rules import Arrangement, random_problem
from ravla.sim.blocks_table import AREA


def test_seeds_repeat_and_differ_and_fill_the_area(world):
    def places(seed):
        world.reset(seed)
        return np.array([world.table.where(obj) for obj in sorted(world.table.arrangement().things)])

    first, others = places(0), np.vstack([places(seed) for seed in range(1, 40)])
    assert np.array_equal(first, places(0))
    assert np.ptp(others[:, :2], axis=0) == pytest.approx(AREA[1] - AREA[0], abs=0.02)
    assert 0.1 < np.mean(others[:, 2] > 0.04) < 0.5  # some are stacked


@pytest.mark.parametrize("seed", range(4))
def test_scripted_skills_do_in_physics_what_they_do_in_symbols(world, seed):
    rng = np.random.default_rng(seed)
    expected, goal = random_problem(rng, stack=True)
    world.arrange(expected, rng)
    for skill in expected.plan(goal):
        for actions in (world.script(skill), world.rest()):
            for action in actions:
                world.step(action)
        expected, found = expected.after(skill), world.table.arrangement()
        assert (set(found.towers), found.held) == (set(expected.towers), expected.held)


def test_masks_lie_where_the_picture_has_the_thing(world):
    world.arrange(Arrangement((("blue block", "yellow cylinder"),)), np.random.default_rng(0))
    frame = world.observe().images["left"].astype(int)
    blue, yellow = world.table.masks("left", ["blue block", "yellow cylinder"], len(frame))
    for mask, shown in ((blue, frame[..., 2] > 2.5 * frame[..., 1]), (yellow, frame[..., 1] > 8 * frame[..., 2] + 40)):
        assert (mask & shown).sum() > 0.85 * (mask | shown).sum() > 0


def test_focus_keeps_only_the_colours_that_all_demonstrations_show():
    def picture(*colours):
        frame = np.full((32, 32, 3), 90, np.uint8)
        for number, colour in enumerate(colours):
            frame[8 * number : 8 * number + 4, 4:8] = colour
        return frame

    blue, green, pink, yellow = (0, 40, 200), (0, 200, 40), (200, 0, 180), (200, 190, 0)
    focus = Focus([picture(blue, other)[None, None] for other in (green, green, pink)])
    assert np.array_equal(focus(picture(blue, green, pink, yellow)), picture(blue))
