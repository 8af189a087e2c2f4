import pytest

import reinstate


@pytest.fixture(scope="package")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trace") / "run"
    sizes = {"max_words": 600, "segments": 16, "pairs": 4}
    return reinstate.run_study(folder, model="planted", device="cpu", steps="localize", **sizes)


@pytest.fixture(scope="package")
def story():
    return reinstate.document("story:tram")
