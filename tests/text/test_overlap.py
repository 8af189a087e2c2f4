import itertools

import pytest

from reinstate._text import Document, load_source, shared_fraction
from reinstate._text.sources import STORIES

TRAM, ORCHARD = load_source("story:tram"), load_source("story:orchard")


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
