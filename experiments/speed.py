"""The figures in docs/speed.md. Run it on an idle machine.

`search` and `growth` first build buffers, which takes minutes and 4 GB under runs/. The `lerobot` rows need Python 3.13
and `pip install . 'lerobot[dataset]' num2words accelerate`, and the recording that `chunk` leaves under runs/.
With no GPU, the `gpu` rows rehearse on the CPU and are not saved.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from experiments.common.encoded import EncodedSession
from experiments.common.runner import Result, ravla, run
from experiments.common.timing import (
    CPU,
    SHOWN,
    acting,
    encoding,
    episodes,
    first,
    live,
    race,
    recording,
    seconds,
    server_process,
    threads,
    untrained,
    varied,
)
from experiments.common.trials import metaworld_setups, score
from experiments.parts import speed_search
from ravla import Policy
from ravla.backbones import Shape, quantise
from ravla.buffer.caches import Caches
from ravla.buffer.store import Store
from ravla.config import load_config
from ravla.core.devices import fast_dtype, fast_math
from ravla.core.files import load_function
from ravla.core.processes import cores
from ravla.models import compiled
from ravla.models.backbones import smolvlm
from ravla.models.backbones.light import ResNet
from ravla.models.backbones.table import load_backbone
from ravla.models.checkpoint import Checkpoint
from ravla.models.encoder import Encoder
from ravla.models.model import Model
from ravla.policy import indexing
from ravla.policy.settings import Settings
from ravla.serving import RemotePolicy
from ravla.sim.metaworld_tasks import VALIDATION
from ravla.training.optimisers import Muon
from ravla.training.pairs import Item, Sampler, pair_up
from ravla.training.stages import OBJECTIVES

TRIALS = 10
VIDEO = "SPEED_VIDEO"  # an environment variable that may name another data set to index


def policy_with(shown: int, *settings: str) -> Policy:
    return Policy.load(buffer=first(shown), device=CPU, overrides=settings)


def chunk() -> Result:
    """One look, by setting and by way in, beside its backbone. K above 1 has a buffer of 8 demonstrations."""
    seen, words = live()
    vga = [
        ({name: np.asarray(Image.fromarray(f).resize((640, 640)))[80:-80] for name, f in i.items()}, s) for i, s in seen
    ]
    three, eight = policy_with(3), policy_with(8)
    contestants = {"backbone": encoding(three.networks.encoder.backbone, seen, words)}
    for name, fast in (("default", False), ("fast", True)):
        for suffix, base, k in (("", three, 1), ("_k3", eight, 3), ("_k8", eight, 8)):
            contestants[name + suffix] = acting(varied(base, k=k, fast=fast), seen, words)
    with server_process(first(3)) as (url, _), RemotePolicy(url) as client:
        others = {"served": acting(client, seen, words), "default_640x480": acting(three, vga, words)}
        result = race(contestants | others, rounds=6)
    with threads(1):
        return result | {"one_thread": race(contestants, rounds=3)}


def busy() -> Result:
    """Beside programs that never rest: one, then one for each core."""
    act, result = acting(policy_with(3), *live()), {}
    act()
    with ExitStack() as stack:
        for rivals in range(1, cores() + 1):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
            if rivals in (1, cores()):
                result[f"{rivals}_rivals"] = race({"act": act}, rounds=1, turn_s=3)["act"]
    return result


def vlm() -> Result:
    """SmolVLM2 as the backbone. The other networks have random weights, which take the same time."""
    backbone, (seen, words) = load_backbone(load_config("smolvlm2").backbone, CPU), live()
    seen = seen[:1]
    frames = np.stack(list(seen[0][0].values()))[None]
    shape = Shape.of(backbone.encode(frames, words))

    def policy(context: str, method: str, k: int) -> Policy:
        config = load_config("smolvlm2", [f"expert.context={context}", f"policy.k={k}"])
        return Policy(store, untrained(config, shape), method)

    store = Store(None)
    for episode in episodes()[:8]:
        images = {name: [frames[step] for step in range(8)] for name, frames in episode.images.items()}
        store.add(replace(episode, images=images, states=episode.states[:8], actions=episode.actions[:8]))
    contestants = {f"k{k}": acting(policy("aimed", "ravla", k), seen, words) for k in (1, 4, 8)}
    contestants |= {f"raea_k{k}": acting(policy("prompt", "raea", k), seen, words) for k in (1, 4)}
    pixels, ids = 2 * backbone.pixels(frames) - 1, backbone.tokenizer(words).input_ids
    for dtype in {torch.float32, fast_dtype(CPU)}:
        plain = smolvlm.SOURCE.model(CPU, dtype)
        places = [plain.config.image_token_id] * 2 * shape.patches
        contestants[f"plain_{dtype}"] = partial(plain, torch.tensor([ids + places]), pixel_values=pixels.to(dtype))
    return race(contestants, rounds=4, turn_s=0.5)


def index() -> Result:
    """Milliseconds for a whole data set. Only the command's time includes starting up."""
    result = {}
    sources = {"recording": recording()} | ({Path(video).name: video} if (video := os.environ.get(VIDEO)) else {})
    for name, source in sources.items():
        with tempfile.TemporaryDirectory() as folder:
            fresh = (Path(folder, str(number)) for number in count())
            indexing.index([source], store := Store(next(fresh)), Settings(device="cpu"))
            backbone, stored = load_backbone(Checkpoint.load().config.backbone, CPU), store.episodes
            frames = np.stack([frames for episode in stored for frames in episode.frames()])
            batches = np.split(frames, range(backbone.batch, len(frames), backbone.batch))
            contestants = {
                "backbone": lambda: [backbone.encode(batch, "a task") for batch in batches],  # noqa: B023
                "python": lambda: indexing.index([source], Store(next(fresh)), Settings(device="cpu")),  # noqa: B023
            }
            result[name] = race(contestants, rounds=3) | {
                "command_s": round(seconds(partial(ravla, "index", source, "-o", next(fresh))), 1),
                "segments": len(frames),
                "cameras": frames.shape[1],
                "bytes_a_segment": store.shelf.size() // len(frames),
            }
    return result


def start() -> Result:
    """Teaching three demonstrations from video; and what a new process takes, with the models downloaded."""
    teach = partial(Policy.teach, demonstrations=recording(), episodes=[0, 1, 2])
    result = race({"teach": lambda: teach(Policy.load())}, rounds=3)
    script = f"import ravla; ravla.Policy.load().teach({str(recording())!r}, episodes=[0, 1, 2])"
    traced = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ravla", "--help"], capture_output=True, text=True
    )
    with ExitStack() as stack:
        times = {
            "teach_in_new_process_s": seconds(partial(subprocess.run, [sys.executable, "-c", script], check=True)),
            "serve_s": seconds(lambda: stack.enter_context(server_process(first(3)))),
            "help_s": seconds(partial(ravla, "--help")),
        }
    imported = {line.split("|")[-1].strip() for line in traced.stderr.splitlines()}
    return result | {name: round(value, 2) for name, value in times.items()} | {"help_loads_torch": "torch" in imported}


def training() -> Result:
    """A step of each stage at the default batch size, from cached features and from frames that are decoded already."""
    bundled, config, rng = Checkpoint.load().models["metaworld"], load_config(), np.random.default_rng(0)
    caches = Caches(Store(first(SHOWN)), encoder := Encoder(config.backbone, CPU))
    items = [Item(episode, caches) for episode in caches.store.episodes]
    frames = {item: np.stack(list(item.episode.frames())) for item in items}
    pair_up(items, items, bundled.stats, 0)
    model, sampler = Model(config, bundled.spec, caches.shape, bundled.stats), Sampler(items)

    def through_backbone(objective: Any, segments: Any) -> Any:
        return objective.centred([encoder.encode(np.stack([frames[item][i] for item, i in segments]), "a task")])

    @torch.enable_grad()
    def step(objective: Any, optimiser: Muon) -> None:
        with fast_math(CPU):
            loss = objective(objective.draw(sampler, rng))["loss"]
        model.zero_grad()
        loss.backward()
        optimiser.step()

    result = {}
    for kind in OBJECTIVES["aimed"]:
        cached, uncached = kind(model.eval().requires_grad_(False), encoder), kind(model, encoder)
        network = getattr(model, kind.part).train().requires_grad_()
        uncached.features_of, optimiser = partial(through_backbone, uncached), Muon(network.parameters())
        steps = {"cached": partial(step, cached, optimiser), "backbone": partial(step, uncached, optimiser)}
        result[kind.part] = race(steps, rounds=3, turn_s=0.5)
    return result


def floor() -> Result:
    """Billions of multiply-adds: in one look, and in a second of large matrix products."""

    def counted(call: Any) -> float:
        with FlopCounterMode(display=False) as counter, threads(1):
            call()
        return round(counter.get_total_flops() / 2e9, 3)

    seen, words = live()
    with (
        patch("ravla.backbones.fast_dtype", lambda device: torch.float32),
        patch.dict(compiled.RECORDERS, cpu=compiled.eager),
    ):
        plain = {"resnet": ResNet(load_config().backbone, CPU)}
        plain["smolvlm2"] = smolvlm.SmolVLM(load_config("smolvlm2").backbone, CPU)
        calls = {name: encoding(backbone, seen, words) for name, backbone in plain.items()}
        for k in (1, 3, 8):
            policy = policy_with(8, f"policy.k={k}")
            features = encoding(policy.networks.encoder.backbone, seen, words)()
            look = policy.buffer.task(words), features, seen[0][1], policy.buffer.spec.stride
            calls[f"networks_k{k}"] = partial(EncodedSession(policy).step, *look)
        work = {name: (call(), counted(call))[1] for name, call in calls.items()}
    narrow, wide = torch.randn(2048, 2048).to(fast_dtype(CPU)), np.ones((2048, 2048), np.float32)
    peaks = {
        str(narrow.dtype): race({"": lambda: narrow @ narrow}, 3),
        "numpy.float32": race({"": lambda: wide @ wide}, 3),
    }
    return {"work": work, "rate": {name: round(2048**3 / 1e6 / peak[""]["ms"]) for name, peak in peaks.items()}}


def agreement() -> Result:
    """The tuned backbone's features beside those of transformers' own ResNet in float32, on recorded frames."""
    backbone = load_backbone(load_config().backbone, CPU)
    frames = np.stack(list(Store(first(3)).episodes[0].frames()))
    pixels = (backbone.pixels(frames).flatten(0, 1) - backbone.mean) / backbone.std
    maps = backbone.source.model(CPU, torch.float32)(pixels, output_hidden_states=True).hidden_states[3]
    plain, tuned = quantise(maps.flatten(2).mT).float(), backbone.encode(frames, "a task").patches.flatten(0, 1).float()
    cosines = torch.cosine_similarity(plain, tuned, dim=-1)
    found = {"equal": (plain == tuned).float().mean(), "mean_cosine": cosines.mean(), "least_cosine": cosines.min()}
    return {name: round(float(value), 4) for name, value in found.items()} | {"images": len(pixels)}


def success() -> Result:
    """On the validation tasks."""
    settings = {"default": (), "fast": ("policy.fast=true",)}
    return {name: score(metaworld_setups(VALIDATION, overrides=each), TRIALS) for name, each in settings.items()}


def on_request(name: str) -> Result:
    """Its module is imported only now, since it may need LeRobot."""
    return load_function(f"experiments.parts.speed_{name.partition('_')[0]}:{name}")()


ON_REQUEST = ("lerobot_policies", "lerobot_indexing", "gpu_agreement", "gpu_chunk")
ROWS = {row.__name__: row for row in (chunk, busy, vlm, index, start, training, floor, agreement, success)}
ROWS |= {"search": speed_search.search, "growth": speed_search.growth}
ROWS |= {name: partial(on_request, name) for name in ON_REQUEST}

if __name__ == "__main__":
    run(ROWS, ON_REQUEST)
