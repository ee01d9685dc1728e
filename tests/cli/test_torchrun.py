"""Two CPU processes on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from toy_arm import ROOT, TINY, TRUSTED

from ravla.buffer.store import Store
from ravla.models.checkpoint import Checkpoint

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
# Each process trains, and leaves a digest of its own weights after each stage.
WATCHED = """
import sys, torch, ravla.cli
from ravla.training.trainer import Run
fit = Run.fit
def watched(run, module, data):
    fit(run, module, data)
    total = sum(weights.double().sum().item() for weights in module.parameters())
    with open(f"{sys.argv[1]}/rank{run.rank}", "a") as file:
        print(torch.distributed.get_world_size(), total, file=file)
    with open(f"{sys.argv[1]}/batch{run.rank}", "w") as file:
        print(next(data.train_dataloader()).seed, file=file)
Run.fit = watched
ravla.cli.main(sys.argv[2:])
"""
ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


def python(*arguments, **variables):
    command, environment = [sys.executable, *map(str, arguments)], os.environ | ENVIRONMENT | variables
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600)


def torchrun(*arguments):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    return python(*launcher, f"--master-port={free_port()}", *arguments)


def plain(*arguments):
    return python(*arguments, "trainer.devices=2", MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port())


def srun(*arguments):
    """Two processes with the variables that SLURM would give them. Returns the first."""
    job = dict.fromkeys(["SLURM_NTASKS", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS_PER_NODE"], "2")
    job |= {"SLURM_NNODES": "1", "SLURM_NODEID": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    with ThreadPoolExecutor(2) as pool:
        return next(pool.map(lambda rank: python(*arguments, **job, SLURM_PROCID=rank, SLURM_LOCALID=rank), "01"))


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


@pytest.mark.parametrize("launch", [plain, torchrun, srun])
def test_training_keeps_the_processes_weights_equal(indexed, tmp_path, launch):
    (tmp_path / "watched.py").write_text(WATCHED)
    shutil.rmtree(indexed / "caches")
    brief = [f"{part}.{setting}" for part in ("retriever", "comparer", "expert") for setting in ("steps=3", "batch=8")]
    command = ["train", indexed, "-o", tmp_path / "model", TRUSTED, "train.init=none", *brief]
    ended = launch(tmp_path / "watched.py", tmp_path, *command)
    assert ended.returncode == 0, ended.stderr
    first, second = ((tmp_path / f"rank{rank}").read_text().splitlines() for rank in (0, 1))
    assert first == second and len(set(first)) == 3 and first[0].startswith("2 ")
    assert (tmp_path / "batch0").read_text() != (tmp_path / "batch1").read_text()
    assert len(ended.stdout.splitlines()) == ended.stderr.count("Training the expert...") == 1, ended.stdout
    assert "distributed_backend" not in ended.stderr
    assert list(Checkpoint.load(tmp_path / "model").models) == ["toy"]
