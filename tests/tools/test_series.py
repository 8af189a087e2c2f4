"""`reinstate series`, on the planted model."""

import re
from pathlib import Path

import pytest
from command import invoke
from report.reading import data_of, page_of, text_of

from reinstate._experiments import STEPS
from reinstate._report.lineup import shortfall
from reinstate._run.folder import RunFolder
from reinstate._run.settings import resolve
from reinstate._runner.plan import plan
from reinstate._runner.worker import Worker
from reinstate._tools.series import members_of

pytestmark = pytest.mark.usefixtures("no_print")

SMALL = ["--segments", "12", "--heldout", "story:tram", "--device", "cpu"]


def series(out, *arguments):
    return invoke("series", "--out", out, *SMALL, *arguments)


def forbid_work(monkeypatch):
    monkeypatch.setattr(Worker, "run", lambda *_: pytest.fail("The model was asked something."))


def test_context_lengths_are_localised_flagged_and_resumed(tmp_path, monkeypatch):
    arguments = ["--model", "planted", "--max-tokens", 3000, "--max-tokens", 800]
    status, printed, progress = series(tmp_path, *arguments)
    assert status == 0
    runs, data = [RunFolder(tmp_path / f"{length}-tokens") for length in (800, 3000)], data_of(tmp_path, "series")
    assert list(data["trs"]) == pytest.approx([run.table("heads")["trs"].max() for run in runs])
    assert list(data["tokens"]) == [run.manifest.documents["tram-shuffled"].tokens for run in runs]
    for line, row in zip(printed.splitlines()[1:3], data.itertuples(), strict=True):
        assert line.split()[:5] == [f"{row.max_tokens:,}", "tokens", f"{row.tokens:,}", "L1H1", f"{row.trs:.2f}"]
    for shown in (printed, progress, text_of(page_of(tmp_path), "shortfalls")):
        assert shown.count("Too short to fill") == 1
        assert "Too short to fill 3,000 tokens: glacier has" in shown
        assert "nouns has" not in shown

    forbid_work(monkeypatch)
    assert series(tmp_path, *arguments)[:2] == (0, printed)
    status, _, message = series(tmp_path, *arguments, "--seed", 1)
    assert status == 2
    assert "holds a different run" in message


def test_every_seed_runs_the_study_and_the_seeds_are_pooled(tmp_path):
    small = ["--model", "planted", "--max-words", 400, "--pairs", 8, "--steps", "behaviour,localize"]
    status, printed, _ = series(tmp_path, *small, "--seed", 1, "--seed", 2)
    assert status == 0
    runs = [RunFolder(tmp_path / f"seed-{seed}") for seed in (1, 2)]
    assert [run.manifest.settings.seed for run in runs] == [1, 2]
    assert not runs[0].table("segments").equals(runs[1].table("segments"))
    assert all(run.has("methods.md", "results.tex") for run in runs)
    mean = sum(run.table("heads")["trs"].max() for run in runs) / 2
    for shown in (printed, text_of(page_of(tmp_path), "seeds-1")):
        assert re.search(rf"Top head: TRS\s*{mean:.2f} \(", shown)
        assert "The same head, L1H1, came first with each of the 2 seeds." in shown
    members = members_of({}, {}, {"seed": [1, 2]}, tmp_path / "new")
    assert all("intervene" in resolve(settings)[0].steps for settings in members.values())


def test_a_files_steps_hold_for_seeds_and_the_flags_for_any_series(tmp_path):
    def steps(given, **varied):
        return [each["steps"] for each in members_of({"steps": ["sweep"]}, given, varied, tmp_path).values()]

    assert steps({}, seed=[1, 2]) == [["sweep"]] * 2
    assert steps({}, max_tokens=[600, 900]) == [["localize"]] * 2
    assert steps({"steps": ["all"]}, max_tokens=[600, 900]) == [["all"]] * 2


def test_checkpoints_keep_their_order(tmp_path, planted):
    planted.model.save_pretrained(tmp_path / "step-9")
    planted.tokenizer.save_pretrained(tmp_path / "step-9")
    models = ["--model", tmp_path / "step-9", "--model", "planted"]
    assert series(tmp_path / "out", *models, "--max-tokens", 600)[0] == 0
    data = data_of(tmp_path / "out", "series")
    assert list(data["run"]) == ["step-9", "planted"]
    assert data["trs"][0] == pytest.approx(data["trs"][1], abs=0.01)
    assert "the same documents" in text_of(page_of(tmp_path / "out"), "stimuli")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--model planted", "varies one thing"),
        ("--model a --model b --max-tokens 900 --max-tokens 1000", "varies one thing"),
        ("--max-tokens 900 --max-tokens 900", "given twice"),
        ("--max-tokens 900 --max-tokens 0", "max_tokens cannot be 0"),
        ("--max-tokens 900 --max-tokens 1000 --steps behaviour", "Add localize"),
        ("--model planted --model ./absent --max-tokens 900", "no model folder ./absent"),
        ("--model planted --max-tokens 900 --max-tokens 20000", "past the context"),
    ],
)
def test_a_fault_in_any_run_is_refused_before_the_first_starts(tmp_path, monkeypatch, arguments, cause):
    forbid_work(monkeypatch)
    status, _, message = series(tmp_path / "out", *arguments.split())
    assert status == 2
    assert cause in message
    assert not (tmp_path / "out").exists()


def test_every_checkpoint_gets_a_folder_of_its_own():
    models = ["org/m@step1", "org/m@refs/step1", "a/final", "b/Final/", ".."]
    folders = list(members_of({}, {}, {"model": models}, Path("out")))
    assert [folder.name for folder in folders[:2]] == ["m-step1", "m-refs-step1"]
    assert len({folder.name.lower() for folder in folders}) == len(models)
    assert all(folder.resolve().parent == Path("out").resolve() for folder in folders)


def test_a_base_models_leading_token_does_not_break_the_check_of_lengths():
    manifest = plan(STEPS, {"model": "planted", "chat": False, "max_tokens": 9000}, None).manifest
    assert isinstance(manifest.model.frame[0], int)
    assert "Too short to fill 9,000 tokens: glacier has" in shortfall(manifest)
