import threading

import numpy as np  # noqa: F401  loads BLAS
import pytest
from threadpoolctl import ThreadpoolController

from reinstate._stats.threads import map_in_threads


def test_jobs_replace_the_threads_of_blas_and_give_them_back_even_after_an_error():
    blas = ThreadpoolController().select(user_api="blas")
    if not blas.info():
        pytest.skip("threadpoolctl cannot control this BLAS")
    both_running = threading.Barrier(2, timeout=30)

    def threads():
        return min(library["num_threads"] for library in blas.info())

    def job(item):
        both_running.wait()
        return item, threads()

    with blas.limit(limits=2):
        assert map_in_threads(job, range(2)) == [(0, 1), (1, 1)]
        with pytest.raises(ZeroDivisionError):
            map_in_threads(lambda item: 1 / item, range(3))
        assert threads() == 2
