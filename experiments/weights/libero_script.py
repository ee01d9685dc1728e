"""A scripted pick-and-place for LIBERO's Panda, and an operator who carries it out as unevenly as a person.

The script acts on the simulator's present state alone, so it can say what to do from anywhere that a rollout gets to.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from experiments.weights.libero_tasks import BY_THE_RIM, PickAndPlace, kind
from ravla.sim.rendering import corners

METRES, RADIANS = 0.05, 0.5  # what an action of 1 asks for
DOWN = Rotation.from_rotvec([np.pi, 0, 0])  # the hand, with its fingers closing along y
OPEN, SHUT = 0.072, 0.0025  # between the fingers
BERTH = 0.08  # things this near to the way are passed over
HIGH = 0.25  # above the table; only an obstacle takes a path higher
ARM, WRIST = 0.7, (0.088, 0.205)  # from shoulder to wrist, a little bent; and the wrist behind and above the hand
NO_ERROR = np.zeros(3)


@dataclass(frozen=True)
class Style:
    yaw: float  # of the hand at the grasp, as far as the object's shape leaves a choice
    side: int  # which of the two sides of a rim is taken
    depth: float  # of the grasp, below the object's top
    tilt: tuple[float, float]
    speed: float  # the largest action
    gain: float
    arc: float  # the height kept above obstacles
    slope: float  # of the descent
    veer: float  # the angle by which the hand heads beside its target, which bends the path
    drop: float  # the height from which the object is let go

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Style":
        yaw = rng.normal(0, 0.25) if rng.random() < 0.75 else rng.uniform(-1.5, 1.5)
        return cls(yaw, rng.choice([-1, 1]), rng.uniform(0.02, 0.032), **_manner(rng))

    def again(self, rng: np.random.Generator, switch: float = 0.0) -> "Style":
        """Much the same grasp, in another manner. With the chance `switch`, a rim is taken from its other side."""
        side = -self.side if rng.random() < switch else self.side
        yaw, depth = self.yaw + rng.normal(0, 0.12), self.depth + rng.normal(0, 0.002)
        return replace(self, yaw=yaw, side=side, depth=depth, **_manner(rng))


def _manner(rng: np.random.Generator) -> dict:
    ranges = {"speed": (0.65, 1), "gain": (0.8, 1.3), "arc": (0.02, 0.1), "slope": (0.4, 1.5), "drop": (0, 0.01)}
    drawn = {name: rng.uniform(*ends) for name, ends in ranges.items()}
    return drawn | {"tilt": tuple(rng.normal(0, 0.05, 2)), "veer": rng.normal(0, 0.15)}


class Script:
    """Make it after a reset, while the object stands upright."""

    def __init__(self, task: PickAndPlace, style: Style) -> None:
        self.task, self.style = task, style
        scene, thing = task.scene, task.job.thing
        points = corners(task.model, task.data, scene.geoms[thing]).reshape(-1, 3)
        bottom, top = points[:, 2].min(), points[:, 2].max()
        self._rim = kind(thing) in BY_THE_RIM
        upper = points[points[:, 2] > top - (0.008 if self._rim else style.depth + 0.01), :2]
        yaws = np.linspace(-np.pi / 2, np.pi / 2, 61)
        widths = np.ptp(upper @ [-np.sin(yaws), np.cos(yaws)], axis=0)
        narrow = yaws if self._rim else yaws[widths < widths.min() + 0.004]
        self._yaw = narrow[np.abs(narrow - style.yaw).argmin()]
        grasp = np.append((upper.min(0) + upper.max(0)) / 2, max(top - style.depth, bottom + 0.009))
        self._outward = self._rim * style.side * (widths.min() / 2 - 0.008) * _heading(self._yaw + np.pi / 2)
        self._at_start, self._grasp = self._orientation(), grasp - task.object
        self._height, self._top = task.object[2] - bottom, top - grasp[2]
        others = np.concatenate([geoms for name, geoms in scene.geoms.items() if name != thing])
        self._obstacles = np.percentile(corners(task.model, task.data, others), [0, 100], axis=1)
        self._shoulder = task.data.body("robot0_link2").xpos.copy()
        farthest = max(np.linalg.norm((point - self._shoulder)[:2]) for point in (grasp + self._outward, task.goal))
        self._lean = np.clip(3.5 * (farthest - 0.66), 0, 0.4)  # a hand that points outwards reaches farther
        self._fingers = [
            [task.model.geom(name).id for name in task.arm.gripper.important_geoms[finger]]
            for finger in ("left_finger", "right_finger")
        ]

    def _orientation(self) -> Rotation:
        return Rotation.from_quat(self.task.scene.placement(self.task.job.thing)[1], scalar_first=True)

    def action(self, error: np.ndarray = NO_ERROR, goal_error: np.ndarray = NO_ERROR) -> np.ndarray:
        """The next action, for someone who misjudges the object's place by `error` and the goal's by `goal_error`."""
        task, style, place = self.task, self.style, self.task.job.destination
        state, thing, goal = task.state, task.object, task.goal + goal_error
        hand, opening, left = state[:3], state[6] - state[7], np.linalg.norm((goal - thing)[:2])
        pressing = task.closing and abs(task.arm.gripper.current_action[0]) == 1  # the command takes 8 steps to build
        touches = sum(np.isin(finger, task.touching(task.job.thing)).any() for finger in self._fingers)
        resting = task.rests_on(task.job.thing, None)

        if pressing and opening > SHUT and touches > resting:  # carry
            lowest_hand = goal[2] - self._height + place.wall - 0.035  # the hand is wider than any container
            target = np.append(goal[:2], max(goal[2] + style.drop, lowest_hand - (hand - thing)[2]))
            arrived = left < place.tolerance / 2 and thing[2] < target[2] + 0.006
            if arrived or (resting and left < 0.7 * place.tolerance):
                return _command(NO_ERROR, closing=False)
            move = self._steer(thing, target - [0, 0, 0.004], place.wall + 0.02, self._height, place.tolerance / 2)
            return _command(move, closing=True, turn=self._turn(None))
        if self.delivered(goal_error):  # let go and leave
            return _command(np.array([0, 0, 0.5 * (opening > 0.6 * OPEN)]), closing=False)

        turned = self._orientation() * self._at_start.inv()
        grasp = thing + turned.apply(self._grasp) + self._outward + error
        turn = self._turn(self._yaw + (0 if self._rim else turned.as_rotvec()[2]))
        across, above = np.linalg.norm((grasp - hand)[:2]), hand[2] - grasp[2]
        if task.closing:
            moving = np.abs(task.data.qvel[task.arm._ref_gripper_joint_vel_indexes]).max() > 0.01
            closing = across < 0.03 and above < 0.03 and (moving or not pressing)
        else:
            closing = across < 0.01 and above < 0.008 and opening > OPEN
        if closing:
            return _command((grasp - hand) / METRES / 2, closing=True)
        unready = opening < OPEN or np.linalg.norm(turn) > 0.25
        target = grasp + np.array([0, 0, self._top + 0.025 if unready else -0.003])
        move = self._steer(hand, target, 0 if unready else self._top + 0.02, 0.015, 0.01)
        return _command(move, closing=False, turn=turn)

    def delivered(self, goal_error: np.ndarray = NO_ERROR) -> bool:
        task, (*across, above) = self.task, self.task.object - self.task.goal - goal_error
        place = task.job.destination
        return bool(not task.closing and np.hypot(*across) < place.tolerance and above < place.wall + 0.04)

    def _turn(self, yaw: float | None) -> np.ndarray:
        """From the hand's orientation to the wanted one; with no `yaw`, the present one is kept. The controller itself
        holds no orientation: each command starts from wherever the hand has drifted."""
        hand = Rotation.from_rotvec(self.task.state[3:6])
        yaw = (hand * DOWN.inv()).as_rotvec()[2] if yaw is None else yaw
        wanted = (
            Rotation.from_rotvec([self.style.tilt[0], self.style.tilt[1] - self._lean, 0])
            * Rotation.from_rotvec([0, 0, yaw])
            * DOWN
        )
        return (wanted * hand.inv()).as_rotvec()

    def _steer(self, here: np.ndarray, target: np.ndarray, wall: float, below: float, slack: float) -> np.ndarray:
        """Over the obstacles and down onto `target`, for something that reaches `below` `here`.

        Farther than `slack` from the target, it keeps above a `wall` around that.
        """
        style, gap = self.style, target - here
        across = np.linalg.norm(gap[:2])
        safe = max(self._above(np.linspace(here, target, 8), BERTH) + below, target[2] + wall)
        funnel = target[2] + wall * np.clip((across - slack) / 0.02, 0, 1) + style.slope * max(across - slack, 0)
        if across > 2 * BERTH:
            funnel = max(funnel, self._above(here[None], BERTH) + below)  # not yet clear of a neighbour
        # The arm cannot be both far out and high up. Past the straight elbow, the controller finds no way back.
        hand = self.task.state[:3]
        out = np.linalg.norm((hand - self._shoulder)[:2]) + 0.02 - WRIST[0] - WRIST[1] * np.sin(self._lean)
        ceiling = self._shoulder[2] + np.sqrt(max(ARM**2 - out**2, 0)) - WRIST[1] + (here - hand)[2]
        funnel = min(funnel, max(ceiling, target[2] + wall, self._above(here[None], BERTH / 2) + below))
        too_low = min(safe, funnel) - here[2]
        gap[:2] = Rotation.from_rotvec([0, 0, style.veer]).apply(gap)[:2] * np.clip(1 - too_low / 0.03, 0, 1)
        gap[2] = min(safe + style.arc, max(safe + 0.01, self.task.table + HIGH), funnel) - here[2]
        move = style.gain * gap / METRES
        move[:2] *= min(1, style.speed / (np.abs(move[:2]).max() + 1e-9))
        return move.clip(-style.speed, style.speed)

    def _above(self, points: np.ndarray, berth: float) -> float:
        """A height that clears all that stands within `berth` of any of `points`."""
        (low, high), flat = self._obstacles, points[:, None, :2]
        near = ((flat > low[:, :2] - berth) & (flat < high[:, :2] + berth)).all(2).any(0)
        return high[near, 2].max(initial=self.task.table) + 0.01


class Operator:
    """Starts late, hesitates, lags, trembles and aims a little off. With `disturbed`, also misjudges where things
    are by centimetres, for a while each time, and may let go. With `astray`, believes in a wrong goal throughout."""

    def __init__(self, script: Script, rng: np.random.Generator, disturbed: bool = False, astray: bool = False) -> None:
        self.script, self.rng = script, rng
        self._misjudges = rng.choice([0.01, 0.02, 0.04]) if disturbed and not astray else 0.0
        self._trembles = rng.choice([0.05, 0.1, 0.2]) if disturbed else rng.uniform(0.02, 0.07)
        self._errors = self._aim = rng.normal(0, [[0.002, 0.002, 0], [0.005, 0.005, 0]])
        self._aim[1] += astray * rng.uniform(0.05, 0.14) * _heading(rng.uniform(0, 2 * np.pi))
        self._lag, self._pause = rng.uniform(0.1, 0.45), int(rng.integers(0, 6))
        self._move, self._tremor, self._fumble = np.zeros(6), np.zeros(6), 0

    @property
    def finished(self) -> bool:
        return self.script.delivered(self._errors[1]) and self.script.task.state[6] > OPEN / 2

    def action(self) -> np.ndarray:
        rng = self.rng
        if self._misjudges and rng.random() < 0.06:
            self._errors = self._aim + rng.normal(0, self._misjudges, (2, 3)) * [1, 1, 0.4] * (rng.random() < 0.65)
        action = self.script.action(*self._errors)
        self._pause = max(self._pause - 1, 0) or int(rng.integers(2, 7) * (rng.random() < 0.015))
        self._fumble = max(self._fumble - 1, 0) or 6 * (self._misjudges > 0 and rng.random() < 0.003)
        self._tremor = 0.85 * self._tremor + rng.normal(0, 0.53 * self._trembles, 6) * [1, 1, 1, 0.2, 0.2, 0.2]
        meant = action[:6] + self._tremor * min(1, 0.3 + np.linalg.norm(action[:3]))
        self._move = self._lag * self._move + (1 - self._lag) * meant * (not self._pause)
        return np.append(self._move.clip(-1, 1), -1 if self._fumble else action[6])


def _heading(angle: float) -> np.ndarray:
    return np.array([np.cos(angle), np.sin(angle), 0])


def _command(move: np.ndarray, closing: bool, turn: np.ndarray = NO_ERROR) -> np.ndarray:
    return np.array([*move, *(0.7 * turn / RADIANS).clip(-0.4, 0.4), 1 if closing else -1])
