"""Spread many small array jobs over the cores; numpy releases the interpreter's lock while it computes.

BLAS's own threads gain nothing on matrices of a head's size, and cost five times over on a busy machine. So the jobs
take the place of its threads while they run.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 16
_BLAS_SETTING = threading.Lock()  # the thread count is the whole process's


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Uses as many threads as BLAS would, so OMP_NUM_THREADS is obeyed. Calls must not be nested."""
    with _BLAS_SETTING:
        threads = min((library["num_threads"] for library in _blas().info()), default=1)
        with _blas().limit(limits=1), ThreadPoolExecutor(min(threads, _MOST_THREADS)) as pool:
            return list((pool.map if threads > 1 else map)(function, items))


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
