from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reinstate
from reinstate import Document, InputError
from reinstate._run.folder import RunFolder

CODE = "\n\n".join(f"def step_{n}(x):\n    # Add {n}. Then stop.\n\treturn x  +  {n}" for n in range(12))
pieces = st.sampled_from([*"aB.!“ \n\r\t\xa0\xad\x0c\u0301。魯", "Word ", "\n\n", "\n  "])
texts = st.lists(pieces, max_size=40).map(lambda found: "".join(found) + " end")
seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def code():
    return Document.from_text(CODE, "code", keep_layout=True)


def test_lines_and_indentation_stay_however_they_were_saved():
    saved = "\ufeff\r\n" + CODE.replace("\n", "  \r\n") + "\r\n\r\n"
    assert Document.from_text(saved, "code", keep_layout=True).text == CODE
    assert code().passage(1, 4) == "step_0(x):\n    # Add"
    assert code().sentence_starts[:5].tolist() == [0, 2, 5, 7, 11]
    assert code().cut(3).text == "def step_0(x):\n    #"


def test_shuffling_keeps_lines():
    shuffled = code().shuffled(3)
    assert shuffled.text != CODE and shuffled.layout
    assert Counter(filter(None, shuffled.text.split("\n"))) == Counter(filter(None, CODE.split("\n")))


@seeded
@given(texts, st.booleans(), st.integers(1, 9))
def test_a_stored_document_comes_back_with_its_paragraphs(tmp_path_factory, text, keep_layout, words):
    folder = RunFolder(tmp_path_factory.getbasetemp() / "stored-text")
    document = Document.from_text(text, "d", keep_layout).cut(words)
    folder.write_document("uncut/d", document)
    stored = folder.stored_document("uncut/d")
    assert stored == document and stored.paragraphs == document.paragraphs
    assert "".join("".join(document.paragraphs).split()) == "".join(document.text.split())


@pytest.mark.parametrize(
    ("text", "paragraphs"),
    [
        ("One two\r\nthree.\r\n \r\n\r\nFour\xa0 five.\r\n", ["One two three.", "Four five."]),
        ("One two.\nThree.\n\n", ["One two.", "Three."]),
        ("他走了。\n\n她來\n了。", ["他走了。", "她來了。"]),
    ],
)
def test_paragraphs_are_those_of_the_source(text, paragraphs):
    document = Document.from_text(text, "d")
    assert document.paragraphs == paragraphs
    assert document.cut(1).paragraphs == [document.passage(0, 1)]
    assert code().paragraphs == CODE.split("\n\n")


def test_find_gives_the_one_passage():
    story = reinstate.document("story:tram")
    found = story.find(story.passage(200, 212).upper().replace(" ", "\n"))
    assert (found.start, found.stop, found.text) == (200, 212, story.passage(200, 212))
    assert code().find("step_3(x): # Add 3.").text == "step_3(x):\n    # Add 3."
    with pytest.raises(InputError, match=r"12 times, first at the words \(5, 7\)"):
        code().find("Then stop")
    with pytest.raises(InputError, match="does not have"):
        code().find("Then go")
