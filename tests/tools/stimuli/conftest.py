import shutil

import pytest
from command import succeed

import reinstate

# Every kind of opening that a page or a spreadsheet might act on.
OPENINGS = ["=1+1", "</script><script>alert(1)</script>", "@SUM(A1)", '"Zoë," he said,', "- <b>so</b> &amp;", "'Tis"]


@pytest.fixture(scope="package")
def source(tmp_path_factory):
    """A story whose sentences open awkwardly."""
    paragraphs = reinstate.document("story:tram").cut(700).paragraphs
    lines = [f"{OPENINGS[k % len(OPENINGS)]} {paragraph}" for k, paragraph in enumerate(paragraphs)]
    text = "\n\n".join(line.replace(". ", f". {OPENINGS[k % len(OPENINGS)]} ") for k, line in enumerate(lines))
    (path := tmp_path_factory.mktemp("source") / "story.txt").write_text(text, "utf-8")
    return path


@pytest.fixture(scope="package")
def sorted_run(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("sorted")
    succeed("sort", "--model", "planted", "--text", source, "--pairs", 24, "--segment-words", 10, "--out", out)
    return out


@pytest.fixture
def run(sorted_run, tmp_path):
    return reinstate.Run(shutil.copytree(sorted_run, tmp_path / "run"))
