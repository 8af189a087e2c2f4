import pytest
from simulated_runs import whole_study


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    return whole_study(tmp_path_factory.mktemp("study"), pairs=400)
