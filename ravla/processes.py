"""Work spread over processes: those that a launcher started, or a pool with one on each core."""

import ctypes
import os
import platform


def rank_and_count() -> tuple[int, int]:
    """This process's place among those that torchrun or SLURM's srun started."""
    for rank, count in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")):
        if rank in os.environ and count in os.environ:
            return int(os.environ[rank]), int(os.environ[count])
    return 0, 1


def keep_freed_memory() -> None:
    """Stop glibc from handing large freed blocks back at once: faulting them in again for every tensor is slow.

    This changes the whole process, so only ravla's own commands and workers call it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 1 << 30)
        mallopt(mmap_threshold, 1 << 28)
