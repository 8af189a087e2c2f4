"""What a notebook shows of each result, and its table."""

import numpy as np
import pytest

import reinstate


@pytest.fixture(scope="module")
def memory(planted):
    return planted.read(reinstate.document("story:glacier").cut(300))


@pytest.fixture(scope="module")
def questions(memory):
    passages = reinstate.segments(memory.document, 4, segment_words=12)
    return [reinstate.Wording()(a, b) for a, b in zip(passages, passages[::-1], strict=True)]


def test_every_result_prints_on_one_short_line(planted, memory, questions):
    recording = memory.record(questions)
    edits = reinstate.Scale("L1H1", np.ones(16), 2, at="a"), reinstate.Patch("L1H1", recording["L1H1"])
    attention = memory.attention(questions[0], planted.heads, by_token=True, own_tokens=True)[0]
    for result in (planted, memory, memory.document, recording, attention, memory.prompt(questions[0]), *edits):
        assert len(repr(result)) < 180 and "\n" not in repr(result)
    assert repr(edits[0]) == "Scale('L1H1', at='a', direction=array of [16], alpha=2.0)"


def test_a_recordings_rows_are_its_cells(memory, questions):
    recording = memory.record(questions, ["L1H1", "L2.resid", "L0H2"], ["b", "a", "answer"])
    table = recording.to_frame()
    assert len(table) == 4 * 3 * 3
    for row in table.itertuples():
        span, head = recording.spans.index(row.span), recording.heads.index(row.head)
        np.testing.assert_array_equal(row.output, recording[row.head][row.question, span])
        expected = recording.attention_mass[row.question, span, head], recording.uniform_mass[row.question, span]
        np.testing.assert_array_equal([row.attention_mass, row.uniform_mass], expected)


def test_the_table_of_attention_names_heads_spans_and_tokens(memory, questions):
    [found] = memory.attention(questions[0], ["L2H0", "L1H1"], own_tokens=True)
    table = found.to_frame().set_index(["span", "head", "part"]).sort_index()
    assert table.loc[("b", "L1H1", "document"), "weight"].tolist() == found.weights[1, 1].tolist()
    assert table.loc[("a", "L2H0", "question"), "weight"].tolist() == found.own[0, 0].tolist()
    token = table.loc[("a", "L1H1", "document")].nlargest(1, "weight")["token"].item()
    passage = questions[0].fields["a"]
    start, end = memory.document.chars(passage.start, passage.stop)
    assert start - 1 <= memory.token_offsets[token, 0] < end


def test_the_table_of_a_prompt_marks_spans_and_sources(planted, memory, questions):
    table = memory.prompt(questions[0]).to_frame()
    for column in ("span", "source"):
        assert planted.tokenizer.decode(table["id"][table[column] == "b"]).strip() == questions[0].fields["b"].text
