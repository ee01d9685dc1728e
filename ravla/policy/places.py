"""Where in its demonstrations the robot is, judged from retrieval, its own state and its progress."""

import numpy as np

from ravla.buffer.stored import StoredEpisode
from ravla.buffer.task import Task
from ravla.robots.aiming import mismatch
from ravla.robots.statistics import Statistics

Place = tuple[StoredEpisode, int]  # a demonstration and a step in it
SHORTLIST = 256  # nearest segments, whose demonstrations are considered
SIMILARITY = 0.1  # a cosine lower by this counts as much as a state that fits e times worse
LATE = 1.0  # and as much as joining a demonstration at its end: where all else is equal, start early
NEARER = 4.0  # an arm was put back at the start if it is this many times nearer to it than it should be
LEAST_STEPS = 2.0  # and should be at least this many of its fastest steps away


def find_places(task: Task, key: np.ndarray, state: np.ndarray, stats: Statistics, count: int) -> list[Place]:
    """The best place to join each of the `count` best demonstrations, best first."""
    scored = []
    for episode in list(dict.fromkeys(episode for episode, _, _ in task.search(key, SHORTLIST)))[: 4 * count + 4]:
        spec = episode.spec
        cost = np.log1p(mismatch(spec.state_space.difference(episode.states[:: spec.stride], state), stats, spec))
        cost += LATE * np.linspace(0, 1, episode.segments) - task.keys[episode] @ key / SIMILARITY
        scored.append((cost.min(), episode.id, (episode, int(cost.argmin()) * spec.stride)))
    return [place for _, _, place in sorted(scored)[:count]]


def speed(before: np.ndarray, now: np.ndarray, steps: int, task: Task, stats: Statistics) -> float:
    """How fast the arm came from `before` in `steps` steps, where 1 is the fastest that was demonstrated."""
    spec = task.episodes[0].spec
    scale = stats.state_scale[list(spec.positions)]
    fastest = np.linalg.norm(np.maximum(task.stats.state_step, stats.state_step)[list(spec.positions)] / scale)
    moved = spec.state_space.difference(now, before)[list(spec.positions)]
    return float(np.linalg.norm(moved / scale) / (fastest * max(steps, 1) + 1e-9))


def back_at_start(before: np.ndarray, now: np.ndarray, steps: int, task: Task, followed: Place) -> bool:
    """Whether the arm has suddenly come to where demonstrations begin, though the one it follows does not lead there.

    This catches the reset after a task that ends close to its start, which is too small a move to count as a jump.
    """
    episode, step = followed
    positions = list(episode.spec.positions)
    scale = task.stats.state_scale[positions]
    ahead = episode.states[min(step, len(episode) - 1) : step + steps + episode.spec.stride + 1]
    starts = np.stack([other.states[0] for other in task.sample])
    gaps = episode.spec.state_space.difference(np.vstack([now, before, ahead])[:, None], starts)[..., positions] / scale
    distances = np.linalg.norm(gaps, axis=2).min(1)
    fastest = float(np.linalg.norm(task.stats.state_step[positions] / scale))
    return bool(distances[1:].min() > max(NEARER * distances[0], LEAST_STEPS * fastest))
