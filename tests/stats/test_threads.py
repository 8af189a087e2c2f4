import pytest

from reinstate._stats.threads import _openblas_threads, map_in_threads


def test_blas_gets_its_threads_back_even_after_an_error():
    if _openblas_threads() is None:
        pytest.skip("numpy is not built on OpenBLAS")
    get_threads, set_threads = _openblas_threads()
    before = get_threads()
    set_threads(2)
    try:
        assert map_in_threads(lambda item: (item, get_threads()), range(3)) == [(0, 1), (1, 1), (2, 1)]
        with pytest.raises(ZeroDivisionError):
            map_in_threads(lambda item: 1 / item, range(3))
        assert get_threads() == 2
    finally:
        set_threads(before)
