"""Localising in memory gives a run's numbers, and edits act in the phases that were named."""

import numpy as np
import pandas as pd
import pytest
from families import tiny_model, tokenizer

import reinstate
from reinstate import InputError, Zero

FIT, HELDOUT = reinstate.document("nouns:400"), reinstate.document("story:tram").cut(400).shuffled()
SIZES = {"segments": 12, "segment_words": 12}


OTHER_PROMPT = {
    "chat": False,
    "intro": "Read: {document}",
    "question": "{b} or {a}?",
    "system": "Think.",
    "shots": 1,
}


@pytest.mark.filterwarnings("ignore:With no chat template")
@pytest.mark.parametrize("changes", [{}, OTHER_PROMPT | {"seed": 3, "no_rope": True, "segment_words": 8}])
def test_it_equals_a_run(changes, tiny, make_run, localised):
    run = reinstate.Run(make_run(**changes, steps="localize") if changes else localised)
    settings = run.manifest["settings"]
    found = reinstate.localize(
        reinstate.LanguageModel(tiny, tokenizer()),
        run.document("nouns"),
        [run.document("tram-shuffled")],
        **{key: settings[key] for key in ("segments", "segment_words", "seed", "intro", "chat", "system", "shots")},
        wording=reinstate.Wording(settings["question"]),
        rope=not settings["no_rope"],
    )
    pd.testing.assert_frame_equal(found.to_frame(), run.table("heads"), atol=1e-4)
    assert found.top_head == run.summary["top_head"] and found.top_head in repr(found) and len(repr(found)) < 100
    for phase in ("encoding", "retrieval"):
        np.testing.assert_allclose(found.direction("L2H1", phase), run.direction("L2H1", phase), atol=1e-3)


@pytest.mark.parametrize(
    ("edit", "during", "encodes", "retrieves"),
    [
        (Zero("L0H0"), "both", False, False),  # the clock's writer
        (Zero("L0H0"), "reading", False, False),
        (Zero("L0H0"), "questions", True, True),
        (Zero("L0H0", at=["a", "b"]), "both", True, True),
        (Zero("L1H1"), "reading", True, True),  # the planted head
        (Zero("L1H1"), "both", None, False),
    ],
)
def test_an_ablation_acts_when_it_is_told_to(edit, during, encodes, retrieves, planted):
    head = reinstate.localize(planted, FIT, HELDOUT, **SIZES, edits=edit, during=during).heads.set_index("head")
    assert encodes in (None, head.loc["L1H1", "tau_enc_own"] > 0.8)
    assert (head.loc["L1H1", "tau_ret"] > 0.8) == retrieves


def test_a_hybrid_lists_the_heads_that_it_has_and_a_short_text_is_noted():
    lm = reinstate.LanguageModel(tiny_model("lfm2"), tokenizer())
    with pytest.warns(UserWarning, match="has room for .* of the 200 segments"):
        found = reinstate.localize(lm, FIT.cut(200), HELDOUT.cut(250), segment_words=12)
    assert found.heads["head"].tolist() == lm.heads
    assert np.linalg.norm(found.direction("L2H3")) == pytest.approx(1)
    with pytest.raises(InputError, match="no head L0H0"):
        found.direction("L0H0")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"heldout": []}, "needs a `heldout`"),
        ({"heldout": "story:tram"}, "cannot serve as heldout"),
        ({"heldout": FIT}, "hold the same text"),
        ({"heldout": HELDOUT.cut(40)}, "localisation needs 8"),
        ({"segments": 5}, "8 `segments` or more"),
        ({"edits": Zero("L0H0", at=reinstate.Passage(FIT, 0, 5))}, "belongs to one document"),
        ({"during": "encoding"}, "cannot serve as during"),
    ],
)
def test_bad_input_is_refused_before_any_reading(given, message, planted, monkeypatch):
    monkeypatch.setattr(planted, "read", lambda *_, **__: pytest.fail("A document was read."))
    with pytest.raises(InputError, match=message):
        reinstate.localize(planted, FIT, **{"heldout": HELDOUT, **SIZES} | given)
