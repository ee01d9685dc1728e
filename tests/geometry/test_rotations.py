import numpy as np
import pytest

from ravla.geometry.rotations import Space

HALF = np.sqrt(0.5)


@pytest.mark.parametrize(
    ("unit", "first", "second", "between"),
    [
        ("wrapped-rad", [np.pi - 0.1], [0.1 - np.pi], [np.pi]),
        ("wrapped-deg", [350], [30], [370]),
        ("quaternion", [1, 0, 0, 0], [-HALF, -HALF, 0, 0], [np.cos(np.pi / 8), np.sin(np.pi / 8), 0, 0]),
        ("axis-angle", [0, np.pi - 0.1, 0], [0, 0.1 - np.pi, 0], [0, np.pi, 0]),
    ],
)
def test_a_blend_and_a_path_go_the_short_way_round(unit, first, second, between):
    space, path = Space(["", *[unit] * len(first)]), np.array([[0, *first], [20, *second]], float)
    assert space.blend(*path, 0.5) == pytest.approx([10, *between])
    assert space.valid(space.unwrap(path).mean(0)) == pytest.approx([10, *between])
