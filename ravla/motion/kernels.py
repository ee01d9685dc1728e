"""The inner loops, compiled by Numba at first use and cached. A plan runs them for some 20,000 postures."""

import numpy as np
from numba import njit

from ravla.motion.franka import MOVING, Arm

FAR = 10.0  # metres
SELF_MARGIN = 0.01
compiled = njit(cache=True, nogil=True, error_model="numpy")


@compiled
def fill_frames(joints: np.ndarray, origins: np.ndarray, frames: np.ndarray) -> None:
    """Write the 8 links' frames and the tip's into `frames` (n, 9, 4, 4), which hold identities."""
    for n in range(len(joints)):
        for link in range(8):
            angle = joints[n, link] if link < 7 else 0.0
            cos, sin = np.cos(angle), np.sin(angle)
            for row in range(3):
                a, b, c = frames[n, link, row, 0], frames[n, link, row, 1], frames[n, link, row, 2]
                for column in range(4):
                    frames[n, link + 1, row, column] = (
                        a * origins[link, 0, column] + b * origins[link, 1, column] + c * origins[link, 2, column]
                    )
                x, y = frames[n, link + 1, row, 0], frames[n, link + 1, row, 1]
                frames[n, link + 1, row, 0], frames[n, link + 1, row, 1] = cos * x + sin * y, cos * y - sin * x
                frames[n, link + 1, row, 3] += frames[n, link, row, 3]


@compiled
def fill_places(frames: np.ndarray, rows: np.ndarray, first: int, end: int, places: np.ndarray) -> None:
    """Write where `rows[first:end]` lie, for one posture's `frames`. A row is x, y, z, anything, and its frame."""
    for row in range(first, end):
        frame, x, y, z = int(rows[row, 4]), rows[row, 0], rows[row, 1], rows[row, 2]
        for axis in range(3):
            turned = frames[frame, axis, 0] * x + frames[frame, axis, 1] * y + frames[frame, axis, 2] * z
            places[row, axis] = turned + frames[frame, axis, 3]


@compiled
def fill_nearest(points: np.ndarray, nearest: np.ndarray, squares: np.ndarray) -> None:
    """Give each node of a grid its nearest point and the squared distance to that, in units of the grid.

    Nodes beside a point get it exactly. The rest take the best of their neighbours', in two sweeps along each axis.
    """
    nx, ny, nz = nearest.shape
    for point in range(len(points)):
        x, y, z = points[point, 0], points[point, 1], points[point, 2]
        for i in range(max(int(x + 0.5) - 1, 0), min(int(x + 0.5) + 2, nx)):
            for j in range(max(int(y + 0.5) - 1, 0), min(int(y + 0.5) + 2, ny)):
                for k in range(max(int(z + 0.5) - 1, 0), min(int(z + 0.5) + 2, nz)):
                    square = (x - i) ** 2 + (y - j) ** 2 + (z - k) ** 2
                    if square < squares[i, j, k]:
                        nearest[i, j, k], squares[i, j, k] = point, square
    for sweep in range(6):
        step = 1 - 2 * (sweep % 2)
        di, dj, dk = step * (sweep // 2 == 0), step * (sweep // 2 == 1), step * (sweep // 2 == 2)
        for a in range(abs(di), nx):
            i = a if step > 0 else nx - 1 - a
            for b in range(abs(dj), ny):
                j = b if step > 0 else ny - 1 - b
                for c in range(abs(dk), nz):
                    k = c if step > 0 else nz - 1 - c
                    point = nearest[i - di, j - dj, k - dk]
                    if point >= 0:
                        square = (points[point, 0] - i) ** 2 + (points[point, 1] - j) ** 2 + (points[point, 2] - k) ** 2
                        if square < squares[i, j, k]:
                            nearest[i, j, k], squares[i, j, k] = point, square


@compiled
def _node(place: np.ndarray, grid: np.ndarray, shape: tuple[int, ...]) -> tuple[int, int, int]:
    """`grid` is the first node's x, y and z, and the spacing."""
    i = min(max(int((place[0] - grid[0]) / grid[3] + 0.5), 0), shape[0] - 1)
    j = min(max(int((place[1] - grid[1]) / grid[3] + 0.5), 0), shape[1] - 1)
    return i, j, min(max(int((place[2] - grid[2]) / grid[3] + 0.5), 0), shape[2] - 1)


@compiled
def _away(place: np.ndarray, points: np.ndarray, nearest: np.ndarray, grid: np.ndarray) -> tuple[float, float, float]:
    """From the nearest point to `place`."""
    point = nearest[_node(place, grid, nearest.shape)]
    if point < 0:
        return FAR, 0.0, 0.0
    return place[0] - points[point, 0], place[1] - points[point, 1], place[2] - points[point, 2]


@compiled
def _push(wrench: np.ndarray, place: np.ndarray, x: float, y: float, z: float) -> None:
    """Add a force at `place` to a link's force and torque."""
    wrench[0] += x
    wrench[1] += y
    wrench[2] += z
    wrench[3] += place[1] * z - place[2] * y
    wrench[4] += place[2] * x - place[0] * z
    wrench[5] += place[0] * y - place[1] * x


@compiled
def _press(wrench: np.ndarray, place: np.ndarray, x: float, y: float, z: float, gap: float, margin: float) -> float:
    """The cost of a `gap`: a hinge, rounded within the margin. It pushes along (x, y, z)."""
    slope = min((margin - gap) / margin, 1.0)
    scale = slope / (np.sqrt(x * x + y * y + z * z) + 1e-9)
    _push(wrench, place, x * scale, y * scale, z * scale)
    return slope * slope * margin / 2 + max(-gap, 0.0)


@compiled
def _add_torques(frames: np.ndarray, wrenches: np.ndarray, out: np.ndarray) -> None:
    """What the links' `wrenches` do to each joint."""
    for link in range(7, 0, -1):
        for axis in range(6):
            wrenches[link, axis] += wrenches[link + 1, axis]
        for axis in range(3):
            u, v = (axis + 1) % 3, (axis + 2) % 3
            shift = frames[link, u, 3] * wrenches[link, v] - frames[link, v, 3] * wrenches[link, u]
            out[link - 1] += frames[link, axis, 2] * (wrenches[link, 3 + axis] - shift)


@compiled
def add_risk(frames: np.ndarray, arm: Arm, risk: np.ndarray, grid: np.ndarray, out: np.ndarray) -> None:
    """Add the `risk` at each sphere's centre to the push and the cost in `out`."""
    places, wrenches = np.empty((len(arm.spheres), 3)), np.empty((9, 6))
    for n in range(len(frames)):
        wrenches.fill(0.0)
        fill_places(frames[n], arm.spheres, arm.firsts[MOVING], len(places), places)
        for sphere in range(arm.firsts[MOVING], len(places)):
            i, j, k = _node(places[sphere], grid, risk.shape)
            if risk[i, j, k, 3] > 0:
                wrench = wrenches[int(arm.spheres[sphere, 4])]
                _push(wrench, places[sphere], risk[i, j, k, 0], risk[i, j, k, 1], risk[i, j, k, 2])
                out[n, 7] += risk[i, j, k, 3]
        _add_torques(frames[n], wrenches, out[n])


@compiled
def fill_proximity(
    frames: np.ndarray,
    arm: Arm,
    points: np.ndarray,
    nearest: np.ndarray,
    grid: np.ndarray,
    floor: float,
    margin: float,
    out: np.ndarray,
) -> None:
    """For each posture, add to `out` (n, 9): the way down the cost, for 7 joints; the cost; and the least gap.

    Gaps to the points and the floor are looked for up to `margin`. One to the arm itself counts once it has closed.
    """
    spheres, firsts, bounds = arm.spheres, arm.firsts, arm.bounds
    places, centres, wrenches = np.empty((len(spheres), 3)), np.empty((len(bounds), 3)), np.empty((9, 6))
    for n in range(len(frames)):
        cost, least = 0.0, margin
        wrenches.fill(0.0)
        fill_places(frames[n], bounds, 0, len(bounds), centres)
        fill_places(frames[n], spheres, 0, len(spheres), places)
        for body in range(MOVING, len(bounds)):
            x, y, z = _away(centres[body], points, nearest, grid)
            if min(np.sqrt(x * x + y * y + z * z), centres[body, 2] - floor) > bounds[body, 3] + margin:
                continue
            for sphere in range(firsts[body], firsts[body + 1]):
                x, y, z = _away(places[sphere], points, nearest, grid)
                distance = np.sqrt(x * x + y * y + z * z)
                if places[sphere, 2] - floor < distance:
                    x, y, z, distance = 0.0, 0.0, 1.0, places[sphere, 2] - floor
                gap = distance - spheres[sphere, 3]
                if gap < margin:
                    cost += _press(wrenches[min(body, 7)], places[sphere], x, y, z, gap, margin)
                    least = min(least, gap)
        for pair in range(len(arm.touching)):
            one, other = arm.touching[pair, 0], arm.touching[pair, 1]
            if _gap(centres, bounds, one, centres, bounds, other) > SELF_MARGIN:
                continue
            for a in range(firsts[one], firsts[one + 1]):
                if _gap(places, spheres, a, centres, bounds, other) > SELF_MARGIN:
                    continue
                for b in range(firsts[other], firsts[other + 1]):
                    gap = _gap(places, spheres, a, places, spheres, b)
                    if gap < SELF_MARGIN:
                        x, y, z = places[a, 0] - places[b, 0], places[a, 1] - places[b, 1], places[a, 2] - places[b, 2]
                        cost += _press(wrenches[one], places[a], x, y, z, gap, SELF_MARGIN)
                        _press(wrenches[min(other, 7)], places[b], -x, -y, -z, gap, SELF_MARGIN)
                        least = min(least, gap) if gap < 0 else least
        _add_torques(frames[n], wrenches, out[n])
        out[n, 7], out[n, 8] = cost, least


@compiled
def _gap(places: np.ndarray, rows: np.ndarray, a: int, others: np.ndarray, other_rows: np.ndarray, b: int) -> float:
    x, y, z = places[a, 0] - others[b, 0], places[a, 1] - others[b, 1], places[a, 2] - others[b, 2]
    return np.sqrt(x * x + y * y + z * z) - rows[a, 3] - other_rows[b, 3]


@compiled
def farthest_points(clouds: np.ndarray, count: int) -> np.ndarray:
    """(B, count): of float32 `clouds` (B, 3, n), point 0, and then each time the farthest from all that were picked.

    A tie goes to the last point. Trained weights depend on these picks.
    """
    picks = np.zeros((len(clouds), count), np.int64)
    for n in range(len(clouds)):
        xs, ys, zs = clouds[n, 0], clouds[n, 1], clouds[n, 2]
        gaps, farthest = np.full(len(xs), np.inf, np.float32), 0
        for pick in range(1, count):
            a, b, c = xs[farthest], ys[farthest], zs[farthest]
            for point in range(len(xs)):
                x, y, z = xs[point] - a, ys[point] - b, zs[point] - c
                gaps[point] = min(gaps[point], x * x + y * y + z * z)
            widest = np.float32(-1)
            for point in range(len(xs)):
                if gaps[point] >= widest:
                    widest, farthest = gaps[point], point
            picks[n, pick] = farthest
    return picks
