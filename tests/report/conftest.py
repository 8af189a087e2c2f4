import pytest
from browser import chromium
from simulated_runs import HOSTILE, whole_study

from reinstate._report import write_report


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Every step, with a partial sweep and awkward names, and its report written."""
    run = whole_study(tmp_path_factory.mktemp("study"), swept=5, model=HOSTILE, heldout=("=1+1", HOSTILE))
    write_report([run.path])
    return run


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started
