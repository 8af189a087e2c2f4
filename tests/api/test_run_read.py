"""`Run.read` gives the memory with which the run answered."""

import shutil

import numpy as np
import pytest

import reinstate
from reinstate import InputError

PROMPT = {"intro": "Read: {document}", "question": "{a} or {b}?", "reply": "It is", "system": "Be brief.", "shots": 1}


def pairs_of(trials):
    names = {"position_a": "earlier", "position_b": "later", "segment_a": "earlier_text", "segment_b": "later_text"}
    return trials[trials["a_is_first"]].rename(columns=names)[["pair", *names.values()]]


@pytest.mark.filterwarnings("ignore:The model has no thinking block")
@pytest.mark.parametrize(
    "settings",
    [
        PROMPT | {"think": 3},
        {"chat": False, "no_rope": True, "dtype": "bfloat16"},
        {"yarn": 2.0, "random_init": True, "seed": 5},
    ],
    ids=" ".join,
)
def test_its_trials_are_the_runs(settings, make_run):
    run = reinstate.Run(make_run(**settings, steps="behaviour,shuffled", fit=None, segment_words=6, pairs=3))
    for condition, name in (("intact", None), ("shuffled", "glacier-shuffled")):
        trials = run.table("trials").query(f"condition == {condition!r}")
        again = run.read(name, device="cpu").judge(pairs_of(trials))
        tolerance = 0.1 if "dtype" in settings else 1e-4  # in bf16 a result depends on its batch
        np.testing.assert_allclose(again[["logp_a", "logp_b"]], trials[["logp_a", "logp_b"]], atol=tolerance)


def test_a_moved_model_reads_another_text(localised, tmp_path):
    run, text = reinstate.Run(localised), reinstate.document("story:orchard").cut(50)
    moved = shutil.copytree(run.manifest["model"]["source"], tmp_path / "moved")
    assert run.read(text, model=moved, device="cpu").document == text


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"document": "story:orchard"}, "Give a Document or one of"),
        ({"pairs": 3}, "no setting 'pairs'"),
        ({"think": -1}, "think cannot be -1"),
        ({"model": "planted"}, "weights, config or tokenizer differ"),
    ],
)
def test_bad_input_is_refused_before_the_weights_load(given, message, localised, no_weights):
    with pytest.raises(InputError, match=message):
        reinstate.Run(localised).read(**given)
