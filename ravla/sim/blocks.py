"""The block world as a simulator, and the scripted demonstrations of its skills."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ravla.core.errors import SimulatorError
from ravla.core.progress import track
from ravla.robots.episode import Episode
from ravla.sim import make_simulator
from ravla.sim.base import Observation, Simulator
from ravla.sim.blocks_rules import BLOCKS, COLOURS, PICK, PLACE, Arrangement, named_in, random_objects, skills_for
from ravla.sim.blocks_table import GRIP, REST, SIZE, UP, Table

OPEN, CLOSED = -1.0, 1.0
SPOTS = np.array([[-0.08, 0.65], [-0.06, 0.75], [0.02, 0.7]])  # where a skill's demonstrations have their block
ROW = np.array([0.05, 0.495, SIZE[2] / 2])  # where a block is set aside; the next one pushes it along
STRIDE = 4  # of the robot's spec: only these frames are read from a demonstration


class Leg(NamedTuple):
    """Steer the hand towards a point, until it is `near` or the `steps` are used up."""

    x: float
    z: float
    grip: float
    near: float = 0.0
    steps: int = 80
    gain: float = 12


PICKING = [Leg(0, 0.12, OPEN, 0.012), Leg(0, 0, OPEN, 0.008), Leg(0, 0, CLOSED, steps=12), Leg(0, 0.09, CLOSED, 0.05)]
# A held block hides what is right below it from the wrist camera, so the hand aims slowly from one side.
PLACING = [
    Leg(-0.1, 0.13, CLOSED, 0.015),
    Leg(-0.06, 0.085, CLOSED, steps=24, gain=6),
    Leg(-0.018, 0.03, CLOSED, 0.012, gain=20),
]
SLIDING = [Leg(-0.08, 0.17, CLOSED, 0.02), Leg(-0.08, 0.012, CLOSED, 0.012), Leg(0, 0.012, CLOSED, 0.012)]
# The bundled policy aims far better along a demonstration that ends with closed fingers, as its training ones did.
LEAVING = [Leg(-0.01, 0.2, OPEN, steps=9), Leg(-0.01, 0.13, CLOSED, steps=18)]


class BlockWorld(Simulator):
    """3 to 5 blocks at random, among them those `wanted`. The goal is the user's, so no step reports success."""

    fps = 80.0
    robot = "metaworld"
    max_steps = 10_000

    def __init__(self, wanted: Sequence[str] = ()) -> None:
        self.table, self._wanted, self._grip = Table(), list(wanted), OPEN

    def reset(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        drawn = random_objects(rng)
        others = [obj for obj in drawn if all(obj.split()[0] != w.split()[0] for w in self._wanted)]
        objects = (self._wanted + others)[: max(len(drawn), len(self._wanted))]
        self.arrange(Arrangement.random(rng, [objects[i] for i in rng.permutation(len(objects))]), rng)

    def arrange(self, arrangement: Arrangement, rng: np.random.Generator, spots: Sequence[np.ndarray] = ()) -> None:
        self.table.arrange(arrangement, rng, spots=spots)
        for _ in range(10):
            self.step(np.array([0, 0, 0, CLOSED if arrangement.held else OPEN]))

    def observe(self) -> Observation:
        state = np.append(self.table.hand, self.table.opening).astype(np.float32)
        return Observation(self.table.views(), state, "")  # type: ignore[arg-type]

    def step(self, action: np.ndarray) -> tuple[bool, bool]:
        self.table.move(action)
        self._grip = float(action[3])
        return False, False

    def expert_action(self) -> np.ndarray:
        """With no task of its own, the world's demonstrator holds still; see `script`."""
        return np.array([0, 0, 0, self._grip])

    def rest(self) -> Iterator[np.ndarray]:
        """Actions that lift the hand and take it to where skills begin. They depend on the robot's own state alone."""
        grip = CLOSED if self._grip > 0 and self.table.opening > 0.5 else OPEN  # fingers that hold nothing open again
        above = np.append(self.table.hand[:2], REST[2])
        yield from self._follow(above, [Leg(0, 0, grip, near=0.05)])
        yield from self._follow(REST, [Leg(0, 0, grip, near=0.004)])

    def script(self, skill: str) -> Iterator[np.ndarray]:
        """Actions that do `skill`, from the simulator's state."""
        table = self.table
        if picked := named_in(PICK, skill):
            yield from self._follow(table.where(picked[0]) + GRIP, PICKING)
            return
        base, grip = named_in(PLACE, skill), table.hand - table.where(str(table.arrangement().held))
        end = grip + (table.where(base[0]) + SIZE * UP if base else ROW)
        yield from self._follow(end, PLACING if base else SLIDING)
        yield from self._follow(table.hand, [Leg(0, 0, OPEN, steps=3)])
        yield from self._follow(end, LEAVING)

    def _follow(self, origin: np.ndarray, legs: Sequence[Leg]) -> Iterator[np.ndarray]:
        for leg in legs:
            for _ in range(leg.steps):
                if np.linalg.norm(way := origin + np.array([leg.x, 0, leg.z]) - self.table.hand) < leg.near:
                    break
                yield np.append(np.clip(leg.gain * way, -1, 1), leg.grip)

    def lessons(self) -> Iterator[Episode]:
        """The demonstrations of all skills."""
        for skill in track(skills := skills_for(BLOCKS), "Recording skills", len(skills)):
            yield from self.demonstrations(skill)

    def demonstrations(self, skill: str) -> Iterator[Episode]:
        """Three, with nothing else on the table. A block in the hand has another colour in each."""
        named = named_in(PICK, skill) or named_in(PLACE, skill)
        others = [block for block in BLOCKS[::2] if not named or block.split()[0] != named[0].split()[0]]
        for number, spot in enumerate(SPOTS):
            held = None if named_in(PICK, skill) else others[number]
            self.arrange(
                Arrangement((named,) if named else (), held), np.random.default_rng(number), [spot] * len(named)
            )
            observed, actions = [], []
            for action in self.script(skill):
                observed.append(self.observe())
                actions.append(action)
                self.step(action)
            kept = [observed[step - step % STRIDE].images for step in range(len(observed))]
            images = {camera: [frames[camera] for frames in kept] for camera in ("scene", "wrist")}
            states = np.stack([step.state for step in observed])
            yield Episode(images, states, np.stack(actions), skill, self.fps, self.robot, f"{skill} {number}")

    def close(self) -> None:
        self.table.close()


def make_world(name: str, goal: str) -> Simulator:
    """`blocks`, whose scenes have the colours that `goal` names, or any other environment by its usual name."""
    if name != "blocks":
        return make_simulator(name)
    named = re.findall(rf"\b({'|'.join(COLOURS)})\b( cylinder)?", goal.casefold())
    if sum(bool(shape) for _, shape in set(named)) > 1:
        raise SimulatorError(f"The goal {goal!r} names several cylinders; the block world has one.")
    return BlockWorld(list({colour: colour + (shape or " block") for colour, shape in named}.values()))
