from itertools import pairwise

import numpy as np
import pytest

from reinstate._tools.trace.passages import PassageFinder, find_sinks
from reinstate._tools.trace.timecode import calibrate


def finder_of(document, sinks=None):
    """With a token for each word."""
    offsets = np.stack([document.word_starts, document.word_ends], 1)
    return PassageFinder(document, offsets, np.zeros(len(document), bool) if sinks is None else sinks)


def attending(document, *stretches):
    attention = np.zeros(len(document))
    for start, stop, mass in stretches:
        attention[start:stop] += mass / (stop - start)
    return attention


def test_a_sink_is_neither_a_source_nor_part_of_a_mass(story):
    unrelated = np.stack([attending(story, (0, 1, 0.3), (100 * n, 100 * n + 1, 0.5)) for n in range(1, 8)])
    sinks = find_sinks(unrelated)
    assert np.flatnonzero(sinks).tolist() == [0]
    attention = attending(story, (0, 1, 0.7), (300, 320, 0.2))
    assert finder_of(story).find(attention, 20, 20)[0][0]["position"] == 0
    [passage], clear = finder_of(story, sinks).find(attention, 20, 20)
    assert clear and story.passage(302, 318) in passage["text"]
    assert not finder_of(story, sinks).find(attending(story, (0, 1, 0.95)), 20, 20)[1]


def test_a_slight_bias_for_the_end_of_a_long_text_makes_no_sinks():
    unrelated = np.zeros((7, 100_000))
    unrelated[:, -50:], unrelated[:, 0] = 0.01 / 50, 0.01
    assert np.flatnonzero(find_sinks(unrelated)).tolist() == [0]


@pytest.mark.parametrize("words", [1, 20, 40, 100, 1000])
def test_even_attention_is_no_source_however_short_the_text(story, words):
    document = story.cut(words)
    passages, clear = finder_of(document).find(attending(document, (0, words, 1)), 20, 26)
    assert passages and not clear


def test_a_faint_peak_is_no_source(story):
    assert not finder_of(story).find(attending(story, (300, 320, 0.01)), 20, 26)[1]


def test_a_long_quote_gets_a_passage_of_its_length(story):
    passages, clear = finder_of(story).find(attending(story, (300, 700, 0.6)), 400, 400)
    assert clear and passages[0]["mass"] > 0.57


def test_passages_are_short_apart_sorted_and_hold_their_mass(story):
    rng, finder = np.random.default_rng(0), finder_of(story)
    for _ in range(300):
        attention, words = rng.dirichlet(np.full(len(story), 0.003)), int(rng.integers(1, 61))
        attention = np.convolve(attention, np.ones(words * 2) / (words * 2), "same")
        passages, _ = finder.find(attention, words, words)
        assert all(first["mass"] >= second["mass"] for first, second in pairwise(passages))
        assert all(a["end"] < b["start"] for a, b in pairwise(sorted(passages, key=lambda each: each["start"])))
        for passage in passages:
            length = len(passage["text"].split())
            assert length <= 60 and passage["text"] == story.text[passage["start"] : passage["end"]]
            assert passage["mass"] == pytest.approx(attention[passage["position"] :][:length].sum())


def test_the_stated_error_holds_for_new_passages():
    rng, probes, covered = np.random.default_rng(0), np.linspace(10, 3000, 40), []
    for _ in range(60):
        positions = np.append(probes, rng.uniform(10, 3000, 100))
        projections = positions / (positions + 1000) + rng.normal(0, 0.04, len(positions))
        found = calibrate(projections[:40], probes)
        guesses = np.interp(projections[40:], found.projections, found.positions)
        covered.append(abs(guesses - positions[40:]) <= found.error)
    assert 0.88 <= np.mean(covered) <= 0.95


def test_noise_a_constant_and_a_reversed_code_are_not_usable():
    rng, probes = np.random.default_rng(0), np.linspace(10, 3000, 40)
    assert sum(calibrate(rng.normal(size=40), probes) is not None for _ in range(200)) <= 4
    assert calibrate(np.ones(40), probes) is None
    assert calibrate(-probes, probes) is None
