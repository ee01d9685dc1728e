"""The chunks that each method gives on fixed inputs, to 1% of an action's spread.

`golden.json` changes only with a method's intended behaviour: `python tests/policy/test_golden.py` writes it again.
"""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from ravla import Policy
from ravla.core.tensors import read_tensors, write_tensors
from ravla.models.backbones.table import _load

GOLDEN, RELEASED = Path(__file__).with_name("golden.json"), Path(__file__).parents[1] / "released/format-1"
BACKBONE = "examples.patch_backbone:make"
# Checkpoint, buffer, method and settings. "prompt" is the weights of "paper", read as if trained for the prompt.
CASES = [
    *(f"bundled metaworld {method}" for method in ("ravla", "vanilla", "replay", "track")),
    *(
        f"two-robots {robot} {method}"
        for robot in ("arm", "gantry")
        for method in ("ravla", "vanilla", "replay", "track")
    ),
    "two-robots gantry ravla policy.k=3",
    "two-robots gantry ravla policy.k=3 policy.fast=true policy.refinement=0.5",
    "two-robots pose track",
    "base base ravla",
    "paper gantry paper",
    "paper gantry paper policy.k=3",
    "prompt gantry raea policy.k=2",
    "prompt gantry ricl policy.k=2",
    *(f"pi0 pi0 {method}" for method in ("ravla", "vanilla", "primed", "track")),
    *(f"stock-pi0 pi0 {method}" for method in ("primed", "vanilla", "replay")),
]


def copy_files(folder):
    files = shutil.copytree(RELEASED, folder / "released")
    shutil.copytree(files / "stock-pi0", files / "checkpoints/stock-pi0")
    tensors, header = read_tensors(files / "checkpoints/paper/model.safetensors")
    header["config"]["expert"]["context"] = "prompt"
    write_tensors(files / "checkpoints/prompt/model.safetensors", tensors, header)
    return files


def run(case, files):
    """What the policy gives along a demonstration that it sees a little shifted, and that demonstration."""
    checkpoint, buffer, method, *settings = case.split()
    settings += [f"backbone.source={files / 'stock-pi0'}"] * (checkpoint == "pi0")
    folder = None if checkpoint == "bundled" else files / "checkpoints" / checkpoint
    policy = Policy.load(folder, files / "buffers" / buffer, "cpu", method, backbone=BACKBONE, overrides=settings)
    episode, outputs = policy.buffer.episodes[0], []
    for segment, frames in enumerate(episode.frames(0, min(episode.segments, 6))):
        state = episode.states[segment * episode.spec.stride] + 0.1 * episode.spec.state_space.unwrap(
            episode.states
        ).std(0)
        images = dict(zip(episode.spec.cameras, np.roll(frames, 1 + frames.shape[1] // 64, 2), strict=True))
        output = policy.act(images, state, episode.instruction)
        outputs.append(replace(output, sources=[[source.episode, source.frame] for source in output.sources]))
    return outputs, episode


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    _load.cache_clear()  # a backbone keeps the precision that it was loaded in
    yield copy_files(tmp_path_factory.mktemp("golden"))
    _load.cache_clear()


@pytest.mark.parametrize("case", CASES)
def test_a_method_gives_the_chunks_that_it_gave(case, files, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)  # float32 holds on any processor
    outputs, episode = run(case, files)
    for output, golden in zip(outputs, json.loads(GOLDEN.read_bytes())[case], strict=True):
        assert (
            np.abs(output.chunk - golden["chunk"])
            <= 0.01 * episode.spec.action_space.unwrap(episode.actions).std(0) + 1e-4
        ).all()
        assert (output.sources, output.confidence) == (golden["sources"], pytest.approx(golden["confidence"], abs=0.02))


if __name__ == "__main__":
    torch.cpu._is_avx512_bf16_supported = lambda: False
    with tempfile.TemporaryDirectory() as temporary:
        copied = copy_files(Path(temporary))
        rows = {
            case: [
                {
                    "chunk": o.chunk.astype(float).round(5).tolist(),
                    "sources": o.sources,
                    "confidence": round(o.confidence, 3),
                }
                for o in run(case, copied)[0]
            ]
            for case in CASES
        }
    GOLDEN.write_text("{\n" + ",\n".join(f'"{case}": {json.dumps(row)}' for case, row in rows.items()) + "\n}\n")
