"""The limit on BLAS threads holds, and is lifted, whichever threads set it."""

from concurrent.futures import ThreadPoolExecutor

import scipy.linalg  # noqa: F401 (it has a BLAS of its own)
from threadpoolctl import threadpool_info, threadpool_limits

from hone_ray.blas import one_thread


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_steps_in_any_threads_have_one_blas_thread_and_give_the_others_back():
    with threadpool_limits(2), ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as last:
        before = threads()
        first.submit(one_thread.__enter__).result()
        assert threads() == {1}
        last.submit(one_thread.__enter__).result()
        first.submit(one_thread.__exit__).result()
        assert threads() == {1}
        last.submit(one_thread.__exit__).result()
        assert threads() == before
        with threadpool_limits(1):
            assert threads() == {1}
