import numpy as np
import pytest

import reinstate
from reinstate import Document, Wording
from reinstate._models.planted import DECOYS, PLANTED_HEAD
from reinstate._run.folder import RunFolder
from reinstate._tools.trace.timecode import Clock, quoting, quoting_by_word
from reinstate._tools.trace.tracer import Tracer
from reinstate._tools.trace_command import chosen_heads


def tracer_of(memory, run, head=PLANTED_HEAD):
    return Tracer(memory, [head], run.direction(head), Wording())


def draw(document, count):
    rng = np.random.default_rng(0)
    starts, lengths = rng.integers(0, len(document) - 40, count), rng.integers(8, 41, count)
    return [reinstate.Passage(document, start, start + length) for start, length in zip(starts, lengths, strict=True)]


def hits(entries, quotes, document):
    middles = [sum(document.chars(quote.start, quote.stop)) / 2 for quote in quotes]
    best = [entry["passages"][0] for entry in entries]
    return np.mean(
        [p["start"] <= m < p["end"] and len(p["text"].split()) <= 60 for p, m in zip(best, middles, strict=True)]
    )


@pytest.fixture(scope="module")
def memory(planted):
    text = " ".join(reinstate.document(f"story:{name}").text for name in ("tram", "orchard"))
    return planted.read(Document.from_text(text, "two-stories"))


@pytest.fixture(scope="module")
def traced(memory, run):
    quotes = draw(memory.document, 100)
    return quotes, tracer_of(memory, run).quotes([quote.text for quote in quotes])


def test_the_source_is_found(memory, run, traced):
    quotes, entries = traced
    assert chosen_heads(RunFolder(run.path)) == ([PLANTED_HEAD], [])
    assert hits(entries, quotes, memory.document) >= 0.95
    assert np.mean([entry["clear_source"] for entry in entries]) >= 0.95


def test_the_time_code_keeps_to_its_stated_error(memory, traced):
    places = [(entry["time_code"]["place"], quote) for quote, entry in zip(*traced, strict=True)]
    errors = np.array([(abs(p["position"] - (q.start + q.stop) / 2), p["error_words"]) for p, q in places if p])
    assert len(errors) >= 95
    assert np.mean(errors[:, 0] <= errors[:, 1]) >= 0.8
    assert np.median(errors[:, 1]) < 0.1 * len(memory.document)


def test_a_place_far_from_the_passage_is_marked(memory, run, traced):
    by_start = sorted(zip(*traced, strict=True), key=lambda each: each[0].start)
    (quote, early), (_, late) = by_start[10], by_start[-1]
    clock = Clock(memory, memory.document, Wording(), PLANTED_HEAD, run.direction(PLANTED_HEAD))
    read = [
        clock.read(early["time_code"]["projection"], quote.stop - quote.start, each["passages"][0])
        for each in (early, late)
    ]
    assert read[0]["place"]["agrees"]
    assert read[1]["place"] == read[0]["place"] | {"agrees": False}


def test_a_quote_is_traced_alike_whatever_comes_with_it(memory, run, traced):
    quote, together = min(zip(*traced, strict=True), key=lambda each: len(each[0].text))
    [alone] = tracer_of(memory, run).quotes([quote.text])
    assert alone["passages"][0] == pytest.approx(together["passages"][0], abs=1e-4)
    assert alone["time_code"]["place"]["position"] == pytest.approx(together["time_code"]["place"]["position"], abs=1)


def test_foreign_text_has_no_source_and_no_place(memory, run):
    entries = tracer_of(memory, run).quotes([quote.text for quote in draw(reinstate.document("story:glacier"), 40)])
    unclear = [entry for entry in entries if not entry["clear_source"]]
    assert len(unclear) >= 38
    assert all(entry["passages"] and entry["time_code"]["place"] is None for entry in unclear)


def test_a_head_that_does_not_retrieve_finds_nothing(memory, run):
    quotes = draw(memory.document, 20)
    entries = tracer_of(memory, run, DECOYS["local"]).quotes([quote.text for quote in quotes])
    assert hits(entries, quotes, memory.document) <= 0.1
    assert not any(entry["clear_source"] for entry in entries)


def test_a_direction_without_time_gives_no_place(memory):
    noise = np.eye(16)[-1]  # the planted head's values leave this dimension empty
    [entry] = Tracer(memory, [PLANTED_HEAD], noise, Wording()).quotes([memory.document.passage(500, 520)])
    assert entry["clear_source"]
    assert entry["time_code"]["place"] is None
    assert "no usable code" in entry["time_code"]["reason"]


def test_a_passage_that_occurs_twice_is_listed_twice(planted, run, story):
    quote = story.passage(100, 125)
    document = Document.from_text(f"{story.passage(0, 400)} {quote} {story.passage(400, 600)}", "twice")
    [entry] = tracer_of(planted.read(document), run).quotes([quote])
    assert sorted(passage["position"] for passage in entry["passages"][:2]) == pytest.approx([100, 400], abs=10)


def test_a_short_text_has_sources_but_no_calibration(planted, run, story):
    [entry] = tracer_of(planted.read(story.cut(130)), run).quotes([story.passage(60, 75)])
    assert entry["clear_source"]
    assert story.passage(64, 73) in entry["passages"][0]["text"]
    assert "too short" in entry["time_code"]["reason"]


@pytest.mark.parametrize(
    "text", ["One {a} two <|end|> three, four five.", "我在年青时候也曾经做过许多梦， ok 后来大半忘却了。"]
)
def test_quotes_and_probes_are_shown_as_the_run_showed_segments(memory, text):
    document, wording = Document.from_text(text, "text"), Wording("Order {{these}}.\nX: {b}\nY: {a}")
    shown, quote = memory.prompt(wording("other", text)), memory.prompt(quoting(wording, text))
    end = shown.spans["b"][1]
    assert quote.spans["quote"] == shown.spans["b"]
    assert quote.input_ids[:end] == shown.input_ids[:end]
    assert memory.prompt(quoting_by_word(wording, document, 0, len(document))).input_ids == quote.input_ids
