import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reinstate._text import Document, load_source, shared_fraction
from reinstate._text.search import TextIndex
from reinstate._text.sources import STORIES

TRAM, ORCHARD = load_source("story:tram"), load_source("story:orchard")


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["a", "b ", "魯", "👩", "ab" * 40]), min_size=1, max_size=30).map("".join), st.data())
def test_the_index_finds_what_a_scan_finds(text, data):
    index = TextIndex(text)
    start = data.draw(st.integers(0, len(text) - 1))
    passage = text[start : start + data.draw(st.integers(1, 200))]
    for sought in (passage, passage + "a", "b" + passage, text * 2):
        assert sorted(index.find_all(sought)) == [at for at in range(len(text)) if text.startswith(sought, at)]


def test_the_same_text_in_another_form_is_shared():
    edition = TRAM.text.upper().replace(",", "").replace(". ", ".—").replace(" GREY ", " GRAY ")
    for text in (f"A Title\n\n{TRAM.text}", edition, TRAM.passage(300, 420), TRAM.passage(7, 10), TRAM.shuffled().text):
        other = Document.from_text(text, "other")
        assert shared_fraction(TRAM, other) > 0.99 and shared_fraction(other, TRAM) > 0.99


def test_the_fraction_is_that_of_the_shorter_text():
    mixed = Document.from_text(f"{TRAM.passage(0, 200)} {ORCHARD.passage(0, 600)}", "mixed")
    assert shared_fraction(TRAM, mixed) == pytest.approx(0.25, abs=0.01)
    chinese = "傍晚的时候渔民们回到了村子里"
    halves = Document.from_text(chinese + chinese[::-1], "a"), Document.from_text(f"{chinese}。" + "天" * 40, "b")
    assert shared_fraction(*halves) == 0.5


def test_unrelated_texts_share_nothing():
    texts = [load_source(f"story:{name}") for name in STORIES] + [load_source("nouns:9000", seed=n) for n in (0, 1)]
    assert max(itertools.starmap(shared_fraction, itertools.combinations(texts, 2))) == 0
