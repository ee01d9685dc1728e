"""The block world's physics and pictures: Meta-World's table, arm and cameras, two more cameras, and the blocks."""

from collections.abc import Iterator, Mapping, Sequence
from colorsys import hsv_to_rgb
from pathlib import Path
from typing import Any

import numpy as np

from ravla.sim.blocks_rules import BLOCKS, COLOURS, Arrangement
from ravla.sim.metaworld import IMAGE_SIZE, _import_mujoco
from ravla.sim.rendering import Cameras, cast_rays

SIZE = np.array([0.06, 0.06, 0.04])  # of a block, in metres
AREA = np.array([[-0.15, 0.6], [0.15, 0.8]])  # where the middles of towers lie at the start
GAP = np.array([0.075, 0.1])  # towers are this far apart in x or in y, which leaves room for the fingers
UNTIDY_AREA = np.array([[-0.19, 0.47], [0.21, 0.85]])
UP = np.array([0, 0, 1])
REST = np.array([-0.1, 0.66, 0.27])
REACH = np.array([[-0.5, 0.4, 0.05], [0.5, 1.0, 0.5]])
GRIP = np.array([0.015, 0, 0.04])  # the hand's place from a held block, which then hides little from the wrist camera
CAMERAS = {"scene": "corner4", "wrist": "gripperPOV", "left": "left", "right": "right"}
BODIES = len(BLOCKS) + 1  # the last is a cylinder
GROUP = 2  # of the objects' shapes


def _build(mujoco: Any) -> Any:
    import metaworld

    spec = mujoco.MjSpec.from_file(str(Path(metaworld.__file__).parent / "assets/sawyer_xyz/sawyer_pick_place_v3.xml"))
    if hasattr(spec, "delete"):
        spec.delete(spec.body("obj"))
        spec.delete(spec.site("goal"))
    else:  # MuJoCo 3.3.0, which Meta-World pins on Python 3.13
        spec.detach_body(spec.body("obj"))
        spec.site("goal").delete()
    for name, side in (("left", -1), ("right", 1)):
        back = np.array([0.55 * side, 0.7, 0.75])
        right = np.cross(UP, back)
        spec.worldbody.add_camera(
            name=name, pos=back + np.array([0, 0.67, 0.05]), fovy=26, xyaxes=[*right, *np.cross(back, right)]
        )
    # The bundled policy does not see that a block stands high. Without a stop, it would take the one below as well.
    stop = spec.body("hand").add_geom(name="stop", type=mujoco.mjtGeom.mjGEOM_BOX, size=[0.003, 0.008, 0.015], group=3)
    stop.pos, stop.contype, stop.conaffinity = [0.012, 0, 0], 1, 1
    stop.solref, stop.solimp[:3] = [0.01, 1], [0.99, 0.99, 0.01]
    spec.add_material(name="matte", specular=0)
    shapes = [(mujoco.mjtGeom.mjGEOM_BOX, SIZE / 2)] * len(BLOCKS)
    for number, (kind, size) in enumerate([*shapes, (mujoco.mjtGeom.mjGEOM_CYLINDER, [*SIZE[1:] / 2, 0])]):
        name = f"object{number}"
        body = spec.worldbody.add_body(name=name, mass=0.2, inertia=[2e-4] * 3, ipos=[0, 0, 0], explicitinertial=True)
        body.add_freejoint(name=name)
        geom = body.add_geom(name=name, type=kind, size=size, group=GROUP, material="matte", condim=4)
        geom.friction, geom.solref, geom.solimp[:3] = [1, 0.1, 0.002], [0.01, 1], [0.99, 0.99, 0.01]  # as the puck's
    model = spec.compile()
    model.eq_data[0, :11] = [0, 0, 0, 0, 0, 0, -1, 0, 0, 0, 5]  # the weld by which Meta-World moves the hand
    model.opt.jacobian, model.opt.tolerance = mujoco.mjtJacobian.mjJAC_SPARSE, 1e-6
    model.geom_group[model.geom_group == 0] = 1  # `Cameras` hides group 0
    model.vis.quality.offsamples, model.light_castshadow[:], model.mat_reflectance[:] = 0, 0, 0
    return model


def colour_of(obj: str) -> tuple[float, float, float]:
    return hsv_to_rgb(COLOURS[obj.split()[0]] / 360, 0.97, 0.72)


def free_spot(rng: np.random.Generator, taken: Sequence[np.ndarray], untidy: bool = False) -> np.ndarray | None:
    """A random place for a tower, if one is found. An untidy one may touch others, or lie outside `AREA`."""
    low, high = UNTIDY_AREA if untidy and rng.random() < 0.5 else AREA
    spots = rng.uniform(low, high, (200, 2))
    gap = SIZE[:2] + 0.002 if untidy else GAP
    return next((spot for spot in spots if all((abs(spot - other[:2]) > gap).any() for other in taken)), None)


class CameraFrames(Mapping[str, np.ndarray]):
    """Each camera's frame of one instant, rendered when it is first asked for, which must be before the next reset."""

    def __init__(self, cameras: Cameras, data: Any) -> None:
        self._cameras, self._pose, self._frames = cameras, cameras.pose(data), dict[str, np.ndarray]()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._frames:
            frame = self._cameras.render(CAMERAS[name], self._pose)
            self._frames[name] = frame[::-1, ::-1].copy() if name == "scene" else frame
        return self._frames[name]

    def __iter__(self) -> Iterator[str]:
        return iter(CAMERAS)

    def __len__(self) -> int:
        return len(CAMERAS)


class Table:
    def __init__(self) -> None:
        self._mujoco = _import_mujoco()
        self._model = _build(self._mujoco)
        self._data, self._cameras = self._mujoco.MjData(self._model), Cameras(self._model, IMAGE_SIZE)
        self._at_rest = self._data.qpos.copy()
        self._clear()
        for _ in range(100):
            self.move(np.array([0, 0, 0, -1.0]))
        self._at_rest = self._data.qpos.copy()

    def _clear(self) -> None:
        self._mujoco.mj_resetData(self._model, self._data)
        self._data.qpos[:], self._data.mocap_pos[0], self._data.mocap_quat[0] = self._at_rest, REST, [1, 0, 1, 0]
        self._names: dict[str, str] = {}
        for number in range(BODIES):  # what is not in use falls freely below the floor
            geom = self._model.geom(f"object{number}")
            geom.contype[:], geom.conaffinity[:] = 0, 0
            self._data.joint(f"object{number}").qpos[:] = [number, 0, -3, 1, 0, 0, 0]

    def arrange(
        self, arrangement: Arrangement, rng: np.random.Generator, untidy: bool = False, spots: Sequence[Any] = ()
    ) -> None:
        """Set up a scene, with the towers at `spots` or at random. An `untidy` one looks as if a robot had built it."""
        self._clear()
        slack = rng.uniform(0.003, 0.014) if untidy else 0.002
        if arrangement.held:
            self._data.joint("r_close").qpos, self._data.joint("l_close").qpos = 0.0145, -0.0145
        for push in [np.append(rng.normal(0, 0.1, 3), 0)] * 8 * untidy:
            self.move(push + np.array([0, 0, 0, 0.03 if arrangement.held else -1]))
        while len(spots) < len(arrangement.towers):
            spot = free_spot(rng, spots, untidy)
            spots = [] if spot is None else [*spots, spot]
        for tower, spot in zip(arrangement.towers, spots, strict=True):
            for level, obj in enumerate(tower):
                spot = spot + rng.normal(0, slack, 2).clip(-0.025, 0.025) * (level > 0)
                self.put(obj, np.append(spot, SIZE[2] * (level + 0.5)), rng.normal(0, 20 * slack))
        if arrangement.held:
            self._mujoco.mj_kinematics(self._model, self._data)
            self.put(arrangement.held, self.hand - GRIP + rng.normal(0, [slack / 2, 0, slack / 2]))
        self._mujoco.mj_forward(self._model, self._data)

    def put(self, obj: str, position: np.ndarray, turn: float = 0.0) -> None:
        name = self._names.setdefault(obj, f"object{BLOCKS.index(obj) if obj in BLOCKS else len(BLOCKS)}")
        geom, joint = self._model.geom(name), self._data.joint(name)
        geom.contype[:], geom.conaffinity[:], geom.rgba[:3] = 1, 1, colour_of(obj)
        joint.qpos[:], joint.qvel[:] = [*position, np.cos(turn / 2), 0, 0, np.sin(turn / 2)], 0

    def move(self, action: np.ndarray) -> None:
        """One of Meta-World's steps."""
        action = np.clip(action, -1, 1)
        self._data.mocap_pos[0] = np.clip(self._data.mocap_pos[0] + action[:3] / 100, *REACH)
        self._data.ctrl[:] = action[3], -action[3]
        self._mujoco.mj_step(self._model, self._data, 5)
        self._mujoco.mj_kinematics(self._model, self._data)
        self._mujoco.mj_camlight(self._model, self._data)

    @property
    def hand(self) -> np.ndarray:
        return self._data.body("hand").xpos.copy()

    @property
    def opening(self) -> float:
        return min(
            1.0, 10 * float(np.linalg.norm(self._data.body("rightclaw").xpos - self._data.body("leftclaw").xpos))
        )

    def views(self) -> CameraFrames:
        return CameraFrames(self._cameras, self._data)

    def where(self, obj: str) -> np.ndarray:
        return self._data.joint(self._names[obj]).qpos[:3].copy()

    def arrangement(self) -> Arrangement:
        """The truth, read from where objects are."""
        towers: list[tuple[str, ...]] = []
        held = None
        for obj in sorted(self._names, key=lambda obj: self.where(obj)[2]):
            at = self.where(obj)
            gaps = [abs(at - self.where(tower[-1]) - SIZE * UP) for tower in towers]
            bases = [i for i, gap in enumerate(gaps) if gap[2] < 0.005 and gap[:2].max() < 0.6 * SIZE[0]]
            if np.linalg.norm(at - self.hand) < 0.07 and self.opening < 0.95:
                held = obj
            elif bases:
                towers[bases[0]] += (obj,)
            else:
                towers.append((obj,))
        return Arrangement(tuple(towers), held)

    def masks(self, camera: str, objects: Sequence[str], side: int) -> np.ndarray:
        """bool (objects, side, side): where each shows in the camera's picture, if the arm is left out."""
        seen, steps = self._data.camera(camera), (2 * np.arange(side) + 1) / side - 1
        across, down = np.meshgrid(*[steps * np.tan(np.radians(self._model.camera(camera).fovy[0]) / 2)] * 2)
        rays = np.stack([across, -down, -np.ones_like(down)], -1) @ seen.xmat.reshape(3, 3).T
        groups = (np.arange(6) == GROUP).astype(np.uint8)
        hits, _ = cast_rays(self._model, self._data, seen.xpos, rays.reshape(-1, 3), 2.5, groups)
        return np.stack([hits.reshape(side, side) == self._model.geom(self._names[obj]).id for obj in objects])

    def close(self) -> None:
        self._cameras.close()
