"""The shipped model shows the paper's mechanism, on stories that it never saw."""

import json
import shutil
from pathlib import Path

import pytest
from manual import DOCS
from pages import follow

import reinstate
from reinstate._models.spec import describe
from reinstate._run.settings import read_study_file
from reinstate._tools.train.recipe import Recipe

FOLDER = Path(reinstate.__file__).parent / "_models/learned"
CAVEAT = "no evidence about the paper"

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{CAVEAT}")


def test_the_walk_through_finds_one_head_that_the_answer_depends_on(tmp_path, monkeypatch, no_print):
    monkeypatch.chdir(tmp_path)
    out, *_ = follow(DOCS / "walkthrough.md", ("sh", "python"))
    run = reinstate.Run("runs/first")
    summary = run.summary
    assert summary["reinstates"] and summary["accuracy"] >= 0.85
    assert summary["accuracy"] - summary["accuracy_ablated"] >= 0.2
    [random] = [edit for edit in summary["interventions"]["edits"] if edit["direction"] == "random"]
    assert abs(random["delta_accuracy"]["value"]) < 0.05
    assert (summary["dominant"], summary["dominant_among_reinstating"]) == (False, True)
    assert f"{summary['top_head']} is the only head that reinstates" in out
    assert CAVEAT in out and CAVEAT in (run.path / "report.html").read_text("utf-8").partition('id="findings"')[0]


def test_it_is_small_and_follows_its_rule():
    record, default = json.loads((FOLDER / "training.json").read_text()), Recipe()
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 15e6
    assert record["validation_accuracy"] >= 0.9 and tuple(record["sources"]) == default.texts
    for key in ("seed", "steps", "rope", "copy_weight", "peak_learning_rate"):
        assert record["recipe"][key] == getattr(default, key)


def test_a_users_model_folder_of_that_name_still_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "learned").mkdir()  # as for a run
    (tmp_path / "study.toml").write_text('model = "learned"')
    assert read_study_file(tmp_path / "study.toml")[0]["model"] == "learned"
    assert describe("learned").source is None
    shutil.copytree(FOLDER, tmp_path / "learned", dirs_exist_ok=True)
    with pytest.warns(UserWarning, match="taken to be the folder"):
        assert describe("learned").source == str(tmp_path.resolve() / "learned")
