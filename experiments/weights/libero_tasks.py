"""Pick-and-place tasks of our own in LIBERO's Object, Goal and Long scenes, and the ones held out for validation.

Nothing here comes from Spatial, and the black bowl is never on the plate. Each validation task is an environment, as
`experiments.weights.libero_tasks:bowl_on_stove`. With `_moved` added, its object and destination are 5 to 10 cm away.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from ravla.core.errors import SimulatorError
from ravla.sim.libero import Libero
from ravla.sim.libero_scene import SHIFT
from ravla.sim.libero_tasks import find_tasks
from ravla.sim.rendering import Pose, corners

NEAR = (0.0, 0.015)  # how far things stray from one episode to the next, much as in the suites
BOWL = "akita_black_bowl"
MUGS = {"porcelain_mug": "white mug", "red_coffee_mug": "red mug", "white_yellow_mug": "yellow and white mug"}
BOXES = ("cream_cheese", "butter", "chocolate_pudding")
WORDS = {BOWL: "black bowl", "black_book": "book", "chefmate_8_frypan": "frying pan", **MUGS}
BY_THE_RIM = {BOWL, *MUGS}
NEVER_PICKED = {"plate", "basket", "chefmate_8_frypan"}
SIDES = {"left of": (0, -1), "right of": (0, 1), "in front of": (1, 0), "behind": (-1, 0)}
BESIDE = 0.15  # between the centres of two things that stand side by side
APART = 0.12  # the least way from an object to its goal
PALM = np.array([[-0.045, -0.13, 0.04], [0.045, 0.13, 0.3]])  # the room that it needs, from an object's top
DRAWER_OUT = -0.155


def kind(name: str) -> str:
    return re.sub("_[0-9]+$", "", name)


def words(name: str) -> str:
    return WORDS.get(kind(name), kind(name).replace("_", " "))


@dataclass(frozen=True)
class Place:
    """On, in or beside the thing `owner`."""

    owner: str
    words: str
    site: str = ""  # marks the spot, where that is not the owner's centre
    wall: float = 0.0  # the height of what surrounds the spot
    tolerance: float = 0.03  # as in LIBERO's own test of one thing on another
    side: str = ""


def places(name: str) -> list[Place]:
    on, drawer = f"on the {words(name)}", "top" if kind(name) == "wooden_cabinet" else "bottom"
    if kind(name) == "flat_stove":
        return [Place(name, "on the stove", "cook_region")]
    if kind(name).endswith("cabinet"):
        return [
            Place(name, "on the cabinet", "top_side", tolerance=0.05),
            Place(name, "in the drawer", f"{drawer}_region", wall=0.06, tolerance=0.05),
        ]
    if kind(name) == "basket":
        return [Place(name, "in the basket", wall=0.14, tolerance=0.06)]
    if kind(name) == BOWL:
        return [Place(name, "in the black bowl", wall=0.045)]
    return [Place(name, on, wall=0.015 * (kind(name) == "plate"))] if kind(name) in ("plate", *BOXES) else []


@dataclass(frozen=True)
class Job:
    thing: str
    destination: Place
    source: Place | None = None  # None is the table

    @property
    def pair(self) -> tuple[str, str]:
        return kind(self.thing), self.destination.words

    @property
    def instruction(self) -> str:
        if self.source:
            return f"pick up the {words(self.thing)} {self.source.words} and put it {self.destination.words}"
        return f"put the {words(self.thing)} {self.destination.words}"


_STOVE, _PLATE, _BASKET = (places(name)[0] for name in ("flat_stove_1", "plate_1", "basket_1"))
_CABINET, _DRAWER = places("wooden_cabinet_1")
VALIDATION = {
    "bowl_on_stove": ("libero_goal/1", Job(f"{BOWL}_1", _STOVE)),
    "bowl_from_cabinet": ("libero_goal/1", Job(f"{BOWL}_1", _STOVE, _CABINET)),
    "cheese_on_plate": ("libero_goal/1", Job("cream_cheese_1", _PLATE)),
    "bottle_on_stove": ("libero_goal/1", Job("wine_bottle_1", _STOVE)),
    "mug_on_plate": ("libero_10/6", Job("porcelain_mug_1", _PLATE)),
    "milk_in_basket": ("libero_object/7", Job("milk_1", _BASKET)),
}
UNSEEN = {"porcelain_mug", "milk"}  # never picked in training, for any destination


def training_jobs(loose: list[str], fixtures: list[str]) -> list[Job]:
    """All that may be trained on in a scene with these things."""
    spots = [place for name in [*loose, *fixtures] for place in places(name)]
    beside = [Place(name, f"{side} the {words(name)}", side=side) for name in loose for side in SIDES]
    things = [name for name in loose if kind(name) not in NEVER_PICKED | UNSEEN]
    held_out = {job.pair for _, job in VALIDATION.values()}
    jobs = []
    for thing, destination, source in product(things, [*spots, *beside], [None, *spots]):
        job, used = Job(thing, destination, source), [destination, *filter(None, [source])]
        owners = [thing, *(place.owner for place in used)]
        fitting = all(_fits(thing, place) for place in used) and not (source and source.wall > 0.1)
        if len(set(owners)) == len(owners) and fitting and job.pair not in held_out:
            jobs.append(job)
    return jobs


def _fits(thing: str, place: Place) -> bool:
    if place.side:
        return True
    if kind(thing) == BOWL and kind(place.owner) == "plate":  # that is Spatial's task
        return False
    return kind(thing) in BOXES if kind(place.owner) == BOWL else True


class PickAndPlace(Libero):
    """One scene, in which `arrange` sets a job. Until then it is the suite's own task."""

    def __init__(self, scene: str, span: tuple[float, float] = NEAR) -> None:
        super().__init__(find_tasks(scene)[0])
        self.span, self.max_steps = span, 220  # how far the object and the destination move at a reset
        self.closing = False  # the gripper's last command
        self.start(self._initial_states[0], 0)
        self._suites = self._layout()
        self._roots, self._colours = self.model.body_rootid[self.model.geom_bodyid], self.model.mat_rgba.copy()
        self.table = float(np.median([self.scene.bounds(name)[0, 2] for name in self.scene.loose]))
        self._heights = {name: self.scene.position(name)[2] - self.table for name in self.scene.loose}

    def _layout(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.env.sim.get_state().flatten(), self.model.body_pos.copy(), self.model.body_quat.copy()

    def _restore(self, layout: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
        self.place(layout[0], 0)
        self.model.body_pos[:], self.model.body_quat[:] = layout[1:]
        self.data.qvel[:] = 0
        self.scene.update()

    def arrange(self, job: Job, rng: np.random.Generator | None = None) -> None:
        """Set the job, and the layout that its episodes stray from: the suite's, or with `rng` a shuffled one."""
        self.job, self.instruction, scene = job, job.instruction, self.scene
        self._restore(self._suites)
        for place in filter(None, (job.source, job.destination)):
            if place.words == "in the drawer":
                self.data.joint(f"{place.owner}_{place.site.replace('region', 'level')}").qpos[:] = DRAWER_OUT
        scene.update()
        if rng:
            for name in sorted(scene.bodies, key=lambda name: name in scene.loose):
                loose, before = name in scene.loose, scene.placement(name)[1].copy()
                self._turn(name, rng.normal(0, 0.45 if loose else 0.2))
                fits = partial(scene.usable, name) if loose else lambda: True
                if not scene.shift([[name]], (0, 0.3 if loose else 0.08), rng, fits, attempts=50):
                    scene.placement(name)[1][:] = before
                    scene.update()
        if job.source:
            scene.placement(job.thing)[0][:] = self.resting_at(job.source) + np.array([0, 0, 0.002])
        self._nominal = self._layout()

    def recolour(self, rng: np.random.Generator, share: float) -> None:
        """Tint this `share` of the materials, and give the rest their own colours back."""
        self.model.mat_rgba[:] = self._colours
        robot = self._roots == self._roots[self.model.geom("gripper0_hand_visual").id]
        for material in np.setdiff1d(self.model.geom_matid[~robot], [-1, *self.model.geom_matid[robot]]):
            if rng.random() < share:
                self.model.mat_rgba[material, :3] = rng.uniform(0.45, 1) * (1 - rng.random(3) * rng.uniform(0, 0.7))

    def redraw(self, pose: Pose, name: str, shift: np.ndarray) -> None:
        """Move the thing `name` in this picture alone."""
        pose["geom_xpos"][self._roots == self.scene.bodies[name]] += shift

    def reset(self, seed: int) -> None:
        job, scene, rng = self.job, self.scene, np.random.default_rng(seed)
        moving = [[job.thing, *([job.source.owner] if job.source else [])], [job.destination.owner]]
        for _ in range(5):
            self._restore(self._nominal)
            for name in scene.bodies:
                if name in scene.loose:
                    self._turn(name, rng.normal(0, 0.06))
                if name not in moving[0] + moving[1]:
                    scene.shift([[name]], NEAR, rng, attempts=3)
            if not scene.shift(moving, self.span, rng, self._possible, attempts=100):
                continue
            self._drop = self.resting_at(job.destination) - self._anchor(job.destination)
            self.data.qpos[self.arm._ref_joint_pos_indexes] += rng.normal(0, 0.015, 7)
            put = np.stack([scene.position(name) for name in scene.loose])
            self.settle()
            self._upright = self.data.xmat[scene.bodies[job.thing], 6:].copy()
            if np.abs(put - [scene.position(name) for name in scene.loose]).max() < 0.008:  # nothing fell or slid
                return
        raise SimulatorError(f"There is no room to {self.instruction} from seed {seed}.")

    def _possible(self) -> bool:
        """Whether the object is in reach and in view, both where it is and at its goal, and has room there."""
        job, scene = self.job, self.scene
        home, goal = scene.position(job.thing), self.resting_at(job.destination)
        if np.linalg.norm((goal - home)[:2]) < APART or not scene.usable(job.thing):
            return False
        if not self._room_for_hand():
            return False
        others = [name for name in scene.bodies if name != job.thing]
        others = others if job.destination.side else [name for name in others if name != job.destination.owner]
        scene.placement(job.thing)[0][:] = goal + np.array(
            [0, 0, job.destination.wall]
        )  # a container hides what is in it
        scene.update()
        possible = scene.usable(job.thing) and scene.clear([job.thing], others)
        scene.placement(job.thing)[0][:] = home
        scene.update()
        return possible

    def _room_for_hand(self) -> bool:
        """Whether nothing tall stands where the palm will be, but for what the object is taken from."""
        job, scene = self.job, self.scene
        centre = np.append(scene.position(job.thing)[:2], scene.bounds(job.thing)[1, 2])
        low, high = centre + PALM
        others = [geoms for name, geoms in scene.geoms.items() if not (job.source and name == job.source.owner)]
        boxes = corners(self.model, self.data, np.concatenate(others))
        return not ((boxes.max(1) > low) & (boxes.min(1) < high)).all(1).any()

    def _turn(self, name: str, angle: float) -> None:
        quaternion = self.scene.placement(name)[1]
        turned = Rotation.from_rotvec([0, 0, angle]) * Rotation.from_quat(quaternion, scalar_first=True)
        quaternion[:] = turned.as_quat(scalar_first=True)

    def _anchor(self, place: Place) -> np.ndarray:
        if place.site:
            return self.data.site(f"{place.owner}_{place.site}").xpos.copy()
        return self.scene.position(place.owner) + BESIDE * np.array([*SIDES.get(place.side, (0, 0)), 0])

    def resting_at(self, place: Place) -> np.ndarray:
        """Where the job's object would be if it stood at `place`."""
        spot = self._anchor(place) + np.array([0, 0, 0.02 if place.site else 0.05])
        surface = self.table if place.side else spot[2] - self.scene.ray(spot, np.array([0, 0, -1.0]))
        return np.append(spot[:2], surface + self._heights[self.job.thing])

    @property
    def object(self) -> np.ndarray:
        return self.scene.position(self.job.thing)

    @property
    def goal(self) -> np.ndarray:
        """Where the object is to come to rest. It follows the destination, should that be pushed."""
        return self._anchor(self.job.destination) + self._drop

    @property
    def tipped(self) -> bool:
        return bool(self.data.xmat[self.scene.bodies[self.job.thing], 6:] @ self._upright < 0.7)

    def touching(self, name: str) -> np.ndarray:
        """The geoms that touch the thing `name`."""
        pairs = self.data.contact.geom
        return pairs[:, ::-1][self._roots[pairs] == self.scene.bodies[name]]

    def rests_on(self, name: str, other: str | None) -> bool:
        """Whether `name` touches the thing `other`, or with None anything but the robot."""
        touched = self._roots[self.touching(name)]
        hand = self.model.body_rootid[self.model.site_bodyid[self.arm.eef_site_id]]
        return bool((touched == self.scene.bodies[other] if other else touched != hand).any())

    def advance(self, action: np.ndarray) -> None:
        super().advance(action)
        self.closing = bool(action[6] > 0)

    def succeeded(self) -> bool:
        place, (*across, above) = self.job.destination, self.object - self.goal
        arrived = np.hypot(*across) < place.tolerance and -0.04 < above < 0.01 + place.wall / 2
        return bool(arrived) and self.rests_on(self.job.thing, None if place.side else place.owner)


def validation_task(name: str) -> PickAndPlace:
    scene, job = VALIDATION[name.removesuffix("_moved")]
    task = PickAndPlace(scene, SHIFT if name.endswith("_moved") else NEAR)
    task.arrange(job)
    return task


def __getattr__(name: str) -> Callable[[], PickAndPlace]:
    if name.removesuffix("_moved") not in VALIDATION:
        raise AttributeError(f"there is no validation task {name!r}, only {', '.join(VALIDATION)}")
    return partial(validation_task, name)
