"""Spread many small array jobs over the cores; numpy releases the interpreter's lock while it computes.

OpenBLAS's own threads gain nothing on matrices of a head's size, and cost five times over on a busy machine. So the
jobs take its threads' place while they run. With another BLAS they run in turn, and it threads as it likes.
"""

import ctypes
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from numpy.linalg import _umath_linalg

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 16
_BLAS_SETTING = threading.Lock()  # the thread count is the whole process's


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Uses as many threads as OpenBLAS would, so OMP_NUM_THREADS is obeyed. Calls must not be nested."""
    controls = _openblas_threads()
    if controls is None or controls[0]() == 1:
        return [function(item) for item in items]
    get_threads, set_threads = controls
    with _BLAS_SETTING:
        threads = get_threads()
        set_threads(1)
        try:
            with ThreadPoolExecutor(min(threads, _MOST_THREADS)) as pool:
                return list(pool.map(function, items))
        finally:
            set_threads(threads)


@cache
def _openblas_threads() -> tuple[Any, Any] | None:
    try:
        library = ctypes.CDLL(_umath_linalg.__file__)  # its symbols include those of the BLAS that it links
    except OSError:
        return None
    for name in ("scipy_openblas_{}_num_threads64_", "openblas_{}_num_threads"):
        if hasattr(library, name.format("set")):
            return getattr(library, name.format("get")), getattr(library, name.format("set"))
    return None
