"""Two CPU processes on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
from toy_arm import ROOT, TINY, TRUSTED

from ravla.buffer.store import Store
from ravla.checkpoint import Checkpoint

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
# Each process trains, and leaves a digest of its own weights after each stage.
WATCHED = """
import os, sys, torch, ravla.cli
from ravla.training.loop import Run
fit = Run.fit
def watched(run, part, network, objective, *others):
    fit(run, part, network, objective, *others)
    total = sum(weights.double().sum().item() for weights in objective.parameters())
    with open(f"{sys.argv[1]}/rank{os.environ['RANK']}", "a") as file:
        print(torch.distributed.get_world_size(), total, file=file)
Run.fit = watched
ravla.cli.main(sys.argv[2:])
"""


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, *launcher, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600)


def test_each_process_takes_its_own_share(ravla, recording, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    for rank, held in ((1, "135"), (0, "135024")):
        monkeypatch.setenv("SLURM_PROCID", str(rank))
        assert ravla("index", recording, "-o", tmp_path, *TINY).status == 0
        assert "".join(episode.source[-1] for episode in Store(tmp_path).episodes) == held


def test_indexing_gives_one_result_and_one_damaged_episode_stops_no_process(recording, indexed, tmp_path):
    source = shutil.copytree(recording, tmp_path / "source")
    sorted(source.rglob("*.mp4"))[1].write_bytes(b"")
    ended = torchrun("-m", "ravla", "index", source, "-o", tmp_path / "split", "--json", *TINY)
    assert ended.returncode and ended.stdout, ended.stderr
    result, alone = json.loads(ended.stdout), Store(indexed).episodes
    assert (
        sorted(result["added"]) == Store(tmp_path / "split").ids() == sorted(e.id for e in alone if e is not alone[1])
    )
    assert len(result["damaged"]) == 1 and "#1 cannot be read" in result["damaged"][0]


def test_training_keeps_the_processes_weights_equal(indexed, tmp_path):
    (tmp_path / "watched.py").write_text(WATCHED)
    shutil.rmtree(indexed / "caches")
    brief = [f"{part}.{setting}" for part in ("retriever", "comparer", "expert") for setting in ("steps=3", "batch=8")]
    command = ["train", indexed, "-o", tmp_path / "model", TRUSTED, "train.init=none", *brief]
    ended = torchrun(tmp_path / "watched.py", tmp_path, *command)
    assert ended.returncode == 0, ended.stderr
    first, second = ((tmp_path / f"rank{rank}").read_text().splitlines() for rank in (0, 1))
    assert first == second and len(set(first)) == 3 and first[0].startswith("2 ")
    assert list(Checkpoint.load(tmp_path / "model").models) == ["toy"]
