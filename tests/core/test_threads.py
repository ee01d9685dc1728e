import threading

import pytest
import torch

from ravla.core import threads
from ravla.core.threads import one_thread, spread


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_items_run_at_once_with_one_torch_thread_each_and_the_callers_setting_stays():
    both = threading.Barrier(2, timeout=30)

    def work(item):
        both.wait()
        return item, torch.get_num_threads()

    assert spread(work, range(4)) == [(item, 1) for item in range(4)]
    assert torch.get_num_threads() == 2


def test_a_process_set_to_one_thread_uses_no_other():
    torch.set_num_threads(1)
    idents = spread(lambda _: threading.get_ident(), range(50))
    assert set(idents) == {threading.get_ident()}


def test_nothing_waits_for_a_helper_that_gets_no_turn():
    release = threading.Event()
    blocked = [threads._helpers.submit(release.wait, 30) for _ in range(threads.cores())]
    try:
        with one_thread():
            assert spread(lambda row: sum(spread(abs, [row, -row])), range(3)) == [0, 2, 4]
        assert not any(job.done() for job in blocked)
    finally:
        release.set()


def test_an_error_on_a_helper_reaches_the_caller():
    both, caller = threading.Barrier(2, timeout=30), threading.get_ident()

    def work(item):
        both.wait()
        return 1 / (threading.get_ident() == caller)

    with pytest.raises(ZeroDivisionError):
        spread(work, range(2))
    assert torch.get_num_threads() == 2


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="this torch has no MKL")
def test_mkl_keeps_to_one_thread_after_a_count_was_set():
    with one_thread():
        assert "mkl_get_max_threads() : 1" in torch.__config__.parallel_info()
    assert "mkl_get_max_threads() : 2" in torch.__config__.parallel_info()
