"""Small work on several cores, in a way that stays fast when other programs want them too.

torch splits each operation over OpenMP threads, which spin until the slowest has finished. A look has hundreds of small
operations, and on a busy machine each of them can wait for a thread that is not running. So ravla gives each thread
whole items, such as one camera's frame, and a thread that gets no turn takes none.
"""

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from ravla.core.processes import cores

_helpers = ThreadPoolExecutor(max(cores() - 1, 1), "ravla-helper")  # a thread starts when it is first needed
_this_thread = threading.local()


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


@cache
def _limit_mkl() -> Callable[[int], int]:
    """Sets this thread's count and gives the last one. After `torch.set_num_threads`, MKL ignores OpenMP's limit."""
    return getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", lambda count: 0)


@contextmanager
def one_thread() -> Iterator[int]:
    """Keep this thread's torch operations to itself, and give the number of threads that torch would have used.

    Other threads are not affected, as they would be by `torch.set_num_threads`.
    """
    if allowed := getattr(_this_thread, "allowed", 0):
        yield allowed
        return
    _this_thread.allowed = torch.get_num_threads()
    before = _limit_mkl()(1)
    try:
        with _openmp().limit(limits=1):
            yield _this_thread.allowed
    finally:
        _limit_mkl()(before)
        _this_thread.allowed = 0


def spread[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[work(item) for item in items]`, on as many threads as torch is set to use. This thread is one of them."""
    waiting, results = iter(list(enumerate(items))), dict[int, Result]()

    def take_items() -> None:
        try:
            for place, item in waiting:
                results[place] = work(item)
        finally:
            deque(waiting, maxlen=0)  # after an error, the other threads stop too

    with one_thread() as allowed:
        offers = [_helpers.submit(one_thread()(take_items)) for _ in range(min(allowed, len(items)) - 1)]
        take_items()
        for offer in offers:
            if not offer.cancel():  # a helper that has not begun is not waited for
                offer.result()
    return [results[place] for place in range(len(items))]
