"""The public calls: a whole path, a move that keeps looking, and one reactive step."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from ravla.core.errors import CheckpointError, ConfigError, NoPathError
from ravla.core.files import suggest
from ravla.core.threads import one_thread
from ravla.models.checkpoint import WEIGHTS
from ravla.motion import starts
from ravla.motion.inputs import checked_camera, checked_cloud, checked_joints, checked_target
from ravla.motion.kinematics import arrived, as_pose, capped, within_limits
from ravla.motion.library import LIBRARY, Library
from ravla.motion.network import STEP, MotionNetwork
from ravla.motion.obstacles import CLEARANCE, WORKSPACE, Obstacles, without_arm
from ravla.motion.occupancy import OccupancyMap
from ravla.motion.paths import split
from ravla.motion.refinement import clear_paths, reach

BUNDLED = Path(__file__).parent / "bundled"
SOURCES = ("library", "line", "network")
BATCHES = (8, 16, 24)  # how many guesses are refined together, in turn
CAUTIONS = (1, 0.25)  # shares of the risk: all of it can push every path into what was seen
ROOM = 0.02  # a path that keeps this from the cloud is preferred
FIRST_LOOK, LOOK_EVERY = 0.05, 0.3  # metres that any part moves, at most; at first the arm hides most
MOST_LOOKS = 100
NEAR = 0.05, 20  # metres and degrees within which the direct way is tried first


class MotionRobot(Protocol):
    """What `Planner.move` needs of an arm and its depth camera."""

    def look(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The 7 joint angles, the point cloud and the camera's position if it is known, all at the same moment."""

    def follow(self, path: np.ndarray) -> None:
        """Move along the straight lines between the waypoints (n, 7), and return on arriving."""


class Planner:
    """Joints are 7 angles in radians. A cloud (n, 3) is in metres from the base, with z up; the arm may be in it.

    A target is the hand's pose (4, 4), or 7 joint angles. The arm stays above the height `floor`, seen or not.
    """

    def __init__(
        self, network: MotionNetwork, library: Library, floor: float = 0.0, sources: Sequence[str] = SOURCES
    ) -> None:
        if not (isinstance(floor, int | float) and WORKSPACE[0, 2] <= floor <= 0):
            raise ConfigError(f"floor is {floor!r}; expected a height from {WORKSPACE[0, 2]} to 0 metres, the base's.")
        for source in set(sources) - set(SOURCES):
            raise ConfigError(f"Unknown source of paths {source!r}. {suggest(str(source), list(SOURCES))}")
        self.network, self.library, self.floor, self.sources = network, library, floor, sources

    @classmethod
    def load(
        cls, checkpoint: str | Path | None = None, floor: float = 0.0, sources: Sequence[str] = SOURCES
    ) -> "Planner":
        """From a folder that `ravla motion train` wrote; by default the bundled one."""
        folder = BUNDLED if checkpoint is None else Path(checkpoint).expanduser()
        if not ((folder / WEIGHTS).is_file() and (folder / LIBRARY).is_file()):
            raise CheckpointError(
                f"There is no motion checkpoint at {folder}: expected a folder with {WEIGHTS} and {LIBRARY}, as "
                "`ravla motion train` leaves when it finishes."
            )
        return cls(MotionNetwork.load(folder), Library.load(folder), floor, sources)

    def plan(
        self, joints: np.ndarray, cloud: np.ndarray, target: np.ndarray, camera: np.ndarray | None = None
    ) -> np.ndarray:
        """Waypoints (n, 7) from `joints` to the target, clear of the cloud all the way; or else `NoPathError`.

        Given the `camera`'s position, the path also avoids what the camera could not see.
        """
        occupancy, joints = OccupancyMap(self.floor), checked_joints(joints)
        occupancy.add(joints, checked_cloud(cloud), checked_camera(camera))
        return self._plan(joints, checked_target(target), Obstacles(occupancy.points, self.floor), occupancy, None)

    def move(self, robot: MotionRobot, target: np.ndarray) -> None:
        """Take `robot` to the target, looking again on the way, since the arm itself hides part of the scene.

        What was seen is remembered, and each stretch is clear of all of it. On `NoPathError` the arm has stopped.
        """
        target, occupancy, rest = checked_target(target), OccupancyMap(self.floor), None
        for look in range(MOST_LOOKS):
            joints, cloud, camera = robot.look()
            occupancy.add(joints := checked_joints(joints), checked_cloud(cloud), checked_camera(camera))
            obstacles = Obstacles(occupancy.points, self.floor)
            path = None if rest is None else np.r_[joints[None], rest]
            if path is None or not obstacles.clear(path):
                path = self._plan(joints, target, obstacles, occupancy, path)
            stretch, rest = split(path, min(FIRST_LOOK * (look + 1), LOOK_EVERY))
            robot.follow(stretch)
            if rest is None:
                return
        raise NoPathError(f"The arm has not arrived after {MOST_LOOKS} looks. Check that it follows its waypoints.")

    @one_thread()
    def step(self, joints: np.ndarray, cloud: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The network's next joints, pushed away from this cloud. If that step is not clear, they are `joints`."""
        joints = checked_joints(joints)
        obstacles = Obstacles(without_arm(checked_cloud(cloud), joints, self.floor), self.floor)
        step = self.network.step(joints, obstacles.points, checked_target(target), np.random.default_rng(0)) - joints
        for _ in range(8):
            step = capped(step + capped(0.02 * obstacles.proximity(joints + step).push, STEP / 3), STEP)
        after = within_limits(joints + step)
        return after if obstacles.clear(np.array([joints, after])) else joints

    @one_thread()
    def _plan(
        self, joints: np.ndarray, target: np.ndarray, obstacles: Obstacles, seen: OccupancyMap, rest: np.ndarray | None
    ) -> np.ndarray:
        if not obstacles.keeps(joints[None], CLEARANCE):
            raise NoPathError("The arm is too near an obstacle, the floor or itself to start. Move it clear by hand.")
        risk, tried = seen.risk(), 0
        for weighed in [None] if risk is None else (caution * risk for caution in CAUTIONS):
            obstacles.risk = weighed
            for guesses in filter(len, self._guesses(joints, target, obstacles, rest)):
                tried += len(guesses)
                for path in clear_paths(guesses, target, obstacles, ROOM):
                    return path
        place = as_pose(target)[:3, 3].round(3).tolist()
        if not tried:
            raise NoPathError(f"No posture was found that puts the hand at {place}, turned that way. Bring it nearer.")
        raise NoPathError(f"None of {tried} paths to {place} is clear of the cloud. Move the target or the obstacle.")

    def _guesses(
        self, joints: np.ndarray, target: np.ndarray, obstacles: Obstacles, rest: np.ndarray | None
    ) -> Iterator[np.ndarray]:
        if rest is not None:
            yield rest[None]
        if arrived(joints, target, *NEAR):
            yield np.array([[joints, reach(joints, target, obstacles)]])
        for source in self.sources:
            if source == "library":
                found = starts.retrieved(self.library, joints, target, obstacles)
            elif source == "network":
                found = starts.learned(self.network, joints, target, obstacles)
            else:
                found = starts.straight(joints, target, obstacles)
            yield from np.split(found, np.cumsum(BATCHES[:-1]))
