"""Work spread over processes: those that a launcher started, or a pool with one on each core."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager

from ravla.core.errors import RavlaError


def rank_and_count() -> tuple[int, int]:
    """This process's place among those that torchrun or SLURM's srun started."""
    for rank, count in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")):
        if rank in os.environ and count in os.environ:
            return int(os.environ[rank]), int(os.environ[count])
    return 0, 1


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def worker_pool(jobs: int | None = None) -> Iterator[ProcessPoolExecutor]:
    """Fresh one-thread processes, one for each core but no more than `jobs`. Leaving the block drops waiting work."""
    pool = ProcessPoolExecutor(min(cores(), jobs or cores()), multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield pool
    except BrokenProcessPool as error:
        raise RavlaError(
            "A worker process died. If memory ran out, use fewer with --workers. "
            "If a library crashed, PYTHONFAULTHANDLER=1 shows where."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def quiet_libraries() -> None:
    """Keep download bars and loading reports out of ravla's own commands, unless the user asks for them."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def _start_worker() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    os.dup2(2, 1)  # whatever an environment prints must not mix with a command's result
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    quiet_libraries()
    if torch := sys.modules.get("torch"):  # a script's own imports run before this does
        torch.set_num_threads(1)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
