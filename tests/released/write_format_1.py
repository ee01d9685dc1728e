"""How `format-1/` was written: by commit 24ff92e under Python 3.11, as `python write_format_1.py FOLDER` in its root.

It uses that commit's modules, and does not run with later ones. The files are never written again.
"""

import hashlib
import json
import shutil
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

sys.path += [".", "tests/pi0"]

import numpy as np
import small
import torch
from ravla.checkpoint import Checkpoint
from ravla.tensors import read_tensors

from ravla import Episode, Policy, RobotSpec
from ravla.buffer.store import Store
from ravla.cli import main
from ravla.config import load_config
from ravla.data import write_lerobot
from ravla.motion import examples
from ravla.motion import settings as motion_settings
from ravla.motion import training as motion_training
from ravla.planner import config as planner_settings
from ravla.planner import training as planner_training
from ravla.sim import demonstrations, make_simulator
from ravla.training.run import train

OUT, DATA, BACKBONE = Path(sys.argv[1]), Path("/data"), "examples.patch_backbone:make"
TINY = [f"backbone.name={BACKBONE}", "train.init=none", "train.device=cpu", "train.validation=0"]
TINY += [f"{p}.{s}" for p in ("retriever", "comparer", "expert") for s in ("width=16", "layers=1", "steps=20")]


def ravla(*words):
    try:
        main([str(word) for word in words])
    except SystemExit as end:
        assert not end.code


def pictures(seed, steps):
    return np.random.default_rng(seed).integers(256, size=(steps, 4, 4, 3), dtype=np.uint8).repeat(4, 1).repeat(4, 2)


def shown(path, instruction, robot, seed, actions=None, **more):
    actions = path[1:] if actions is None else actions
    return Episode({"top": pictures(seed, len(actions))}, path[:-1], actions, instruction, 20, robot, **more)


def arm(seed, instruction):
    """Absolute joint targets in degrees, with a gripper."""
    u = np.linspace(0, 1, 25)
    path = np.c_[10 + seed + 30 * u**2, -95 + 60 * np.sin(1.5 * u), 40 - 30 * np.clip(4 * u - 2, 0, 1)]
    names = ("pan.pos", "lift.pos", "gripper.pos")
    return shown(path, instruction, "arm", seed, state_names=names, action_names=names)


def gantry(seed):
    """Changes of position, with labels."""
    u = np.linspace(0, 1, 17)
    path = np.c_[0.3 * u**2 + seed / 50, 0.2 * np.sin(2 * u)]
    spec = RobotSpec("gantry", ("top",), 20, 2, 2, window=4, stride=2, image_size=16)
    labels = {"object": np.tile(path[-1], (8, 1)), "goal": np.tile(path[-1], (8, 1))}
    return shown(path, "push the puck", spec, seed, 20 * np.diff(path, axis=0), labels=labels, retrievable=seed < 3)


def base(seed):
    """Two joint targets, and then a base's velocity. Format 1 calls all three absolute."""
    u = np.linspace(0, 1, 25)
    reach = np.sin(np.pi * np.clip(2 * u - 1, 0, 1)) ** 2
    path = np.c_[0.3 * reach + seed / 100, 0.7 * reach**2 - 0.96]
    drive = 0.4 * np.sin(np.pi * np.clip(2 * u[:-1], 0, 1)) ** 2
    return shown(path, "drive up and reach", "base", seed, np.c_[path[1:], drive])


def pose(seed):
    """The next pose, whose roll is stored on either side of the cut at π."""
    u = np.linspace(0, 1, 25)
    roll = (3.139 + 0.03 * np.sin(2 * np.pi * u) + np.pi) % (2 * np.pi) - np.pi
    path = np.c_[0.3 + 0.2 * u**2 + seed / 100, 0.3 - 0.15 * u**3, roll]
    return shown(path, "lift the cup", "pose", seed, state_names=("x", "z", "roll"), action_names=("x", "z", "roll"))


def sha(*arrays):
    return hashlib.sha256(b"".join(np.ascontiguousarray(array).tobytes() for array in arrays)).hexdigest()[:16]


def acted(checkpoint, buffer, method, **options):
    """The chunk at the start of the buffer's first demonstration."""
    policy = Policy.load(checkpoint and OUT / checkpoint, OUT / buffer, "cpu", method, **options)
    episode = policy.buffer.episodes[0]
    images = dict(zip(episode.spec.cameras, next(episode.frames()), strict=True))
    chunk = policy.act(images, episode.states[0], episode.instruction).chunk
    return {
        "checkpoint": checkpoint,
        "buffer": buffer,
        "method": method,
        "chunk": chunk.astype(float).round(5).tolist(),
    }


if __name__ == "__main__":
    torch.cpu._is_avx512_bf16_supported = lambda: False  # float32, so that the chunks hold on any processor
    tasks = ["Lift the cup.", "lift the cup", "turn to -90", "turn to 90"]
    write_lerobot([arm(seed, tasks[seed // 2]) for seed in range(8)], DATA / "recordings")
    tiny = ["--checkpoint", "none", f"backbone.name={BACKBONE}", "robot.image_size=16"]
    ravla("index", DATA / "recordings", "-o", OUT / "buffers/arm", *tiny)
    for make, count in ((gantry, 4), (base, 2), (pose, 2)):
        store = Store(OUT / "buffers" / make.__name__)
        for seed in range(count):
            store.add(episode := make(seed), store.spec_for(episode, {"image_size": 16}))
    whole = next(islice(demonstrations(make_simulator("metaworld/drawer-open-v3")), 1))
    cut = {"states": whole.states[:8], "actions": whole.actions[:8]}
    Store(OUT / "buffers/metaworld").add(replace(whole, images={c: f[:8] for c, f in whole.images.items()}, **cut))
    for episode in small.episodes(2):
        Store(OUT / "buffers/pi0").add(episode)

    both = [OUT / "buffers/arm", OUT / "buffers/gantry"]
    train(both, OUT / "checkpoints/two-robots", load_config("default", TINY))
    train(both[1:], OUT / "checkpoints/paper", load_config("default", [*TINY, "expert.context=retrieved"]))
    train([OUT / "buffers/base"], OUT / "checkpoints/base", load_config("default", TINY))
    (DATA / "pi0").mkdir()
    shutil.copytree(small.save_lerobot(small.model(), DATA / "pi0"), OUT / "stock-pi0")
    memory = [f"backbone.source={DATA / 'pi0'}", *small.TRAINING, "expert.steps=20", "train.validation=0"]
    memory += [f"{p}.{s}" for p in ("retriever", "comparer") for s in ("width=16", "layers=1")]
    train([OUT / "buffers/pi0"], OUT / "checkpoints/pi0", load_config("pi0", memory))
    examples.generate(DATA / "scenes", 1, workers=1)
    widths = [f"network.{part}=[8]" for part in ("first", "second", "third", "features", "joints", "decoder")]
    settings = motion_settings.load_config("default", [*widths, "network.steps=2", "train.validation=0"])
    motion_training.train(DATA / "scenes", OUT / "checkpoints/motion", settings)
    brief = ["decoder.layers=1", "decoder.rank=1", "encoder.width=8", "encoder.layers=1", "encoder.steps=2"]
    brief += ["encoder.batch=2", "data.plans=2", "data.scenes=6", "train.steps=2", "train.plans=1", "train.scenes=1"]
    planner_training.train(OUT / "checkpoints/planner", planner_settings.load_config("default", brief), DATA / "blocks")

    own = {"backbone": BACKBONE}
    expected = {
        "acts": [
            acted("checkpoints/two-robots", "buffers/arm", "ravla", **own),
            acted("checkpoints/two-robots", "buffers/gantry", "ravla", **own),
            acted("checkpoints/paper", "buffers/gantry", "paper", **own),
            acted("checkpoints/base", "buffers/base", "ravla", **own),
            acted("checkpoints/pi0", "buffers/pi0", "ravla"),
            acted(None, "buffers/metaworld", "track"),
        ],
        "buffers": {
            path.name: [
                {"id": e.id, "instruction": e.instruction, "retrievable": e.retrievable, "labels": sorted(e.labels)}
                | {"numbers": sha(e.states, e.actions, *e.labels.values()), "frames": len(list(e.frames()))}
                for e in Store(path).episodes
            ]
            for path in sorted((OUT / "buffers").iterdir())
        },
        "weights": {
            path.name: float(sum(t.double().abs().sum() for t in Checkpoint.load(path).weights().values()))
            for path in sorted((OUT / "checkpoints").iterdir())
            if path.name not in ("motion", "planner")
        },
    }
    motion = read_tensors(OUT / "checkpoints/motion/model.safetensors")[0].values()
    expected["weights"]["motion"] = float(torch.stack([t.double().abs().sum() for t in motion]).sum())
    (OUT / "expected.json").write_text(json.dumps(expected) + "\n")
    for path in [*OUT.glob("checkpoints/*/logs"), *OUT.glob("buffers/[mp]*/caches")]:
        shutil.rmtree(path)
