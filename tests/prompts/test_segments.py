"""Segments and pairs, checked against the text itself."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import reinstate
from reinstate._prompts.segments import EDGES, most_pairs, partners, usable_starts
from reinstate._prompts.sort import trials_of

GLACIER = reinstate.document("story:glacier")


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(300, 1600), st.integers(3, 50), st.integers(1, 40), st.integers(0, 1000))
def test_pairs_are_true_to_the_text(words, length, count, seed):
    document = GLACIER.cut(words)
    pairs, split = reinstate.pairs(document, count, length, seed), document.text.split()
    for trial in trials_of(pairs).itertuples():
        assert trial.segment_a.split() == split[trial.position_a : trial.position_a + length]
        assert document.text.count(trial.segment_a) == 1
        assert trial.a_is_first == (document.text.index(trial.segment_a) < document.text.index(trial.segment_b))
        assert length <= trial.distance_words == abs(trial.position_a - trial.position_b)
        assert trial.bin_low < trial.distance_words <= trial.bin_high
        assert trial.position_a in document.sentence_starts
    assert len(pairs.drop_duplicates(["earlier", "later"])) == count
    assert np.ptp(pairs["bin_high"].value_counts().to_numpy()) <= 1
    assert pairs.equals(reinstate.pairs(document.renamed(document.name), count, length, seed))


def test_a_long_text_gets_the_human_studys_bins():
    pairs = reinstate.pairs(reinstate.document("nouns:60000"), 90)
    assert sorted(set(pairs["bin_low"])) == [0, *EDGES]


def test_a_segment_that_occurs_twice_is_never_drawn():
    refrain = "Round and round the old wheel went again."
    verses = [f"{GLACIER.passage(n, n + 20).rstrip('.')}. {refrain}" for n in range(0, 600, 20)]
    document = reinstate.Document.from_text(" ".join(verses), "song")
    drawn = reinstate.pairs(document, most_pairs(document, 8), 8)
    assert refrain not in {*drawn["earlier_text"], *drawn["later_text"]}
    assert any(document.passage(start, start + 8) == refrain for start in document.sentence_starts[:-1])


@pytest.mark.parametrize("words", [1, 2, 5, 30])
@pytest.mark.parametrize(
    "sentences", [["It rang.", "It rang on.", "Mr.It rang.", "A bell."], ["他走了。", "她說他走了。", "好。"]]
)
def test_a_segment_is_usable_if_its_characters_stand_once_in_the_text(sentences, words):
    document = reinstate.Document.from_text("\n".join(np.random.default_rng(0).choice(sentences, 60)), "d")
    text, starts = document.text, [start for start in document.sentence_starts if start + words <= len(document)]
    passages = {start: document.passage(start, start + words) for start in starts}
    once = [start for start, passage in passages.items() if text.find(passage) == text.rfind(passage)]
    assert usable_starts(document, words).tolist() == once


def test_a_refusal_says_how_many_pairs_fit():
    document = GLACIER.cut(150)
    room = most_pairs(document, 30)
    assert len(reinstate.pairs(document, room, 30)) == room
    with pytest.raises(reinstate.InputError, match=f"Only {room} pairs"):
        reinstate.pairs(document, room + 1, 30)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(1, 30), st.integers(1, 20), st.integers(0, 1000))
def test_segments_never_overlap(length, count, seed):
    drawn = reinstate.segments(GLACIER, count, length, seed)
    assert len(drawn) == count
    assert np.diff([passage.start for passage in drawn], prepend=-length).min() >= length


def test_a_partner_says_nothing_of_position():
    generator = np.random.default_rng(0)
    drawn = [partners(200, generator) for _ in range(200)]
    assert all(sorted(each) == list(range(200)) and (each != np.arange(200)).all() for each in drawn)
    assert abs(np.mean([stats.kendalltau(np.arange(200), each).statistic for each in drawn])) < 0.02


def test_numpy_integers_draw_what_pythons_do():
    assert reinstate.pairs(GLACIER, *np.uint8([9, 200, 3])).equals(reinstate.pairs(GLACIER, 9, 200, 3))
    assert repr(reinstate.segments(GLACIER, *np.int64([9, 20, 3]))) == repr(reinstate.segments(GLACIER, 9, 20, 3))


@pytest.mark.parametrize("draw", [reinstate.pairs, reinstate.segments])
@pytest.mark.parametrize(
    "mistake", [{"document": "story:tram"}, {"count": 2.5}, {"count": None}, {"segment_words": 0}, {"seed": -1}]
)
def test_a_mistaken_call_names_the_argument(draw, mistake):
    with pytest.raises(reinstate.InputError, match=f"`{min(mistake)}`"):
        draw(**{"document": GLACIER, "count": 3} | mistake)
