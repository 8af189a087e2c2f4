from collections import Counter

import pytest
from command import refusal, succeed
from hypothesis import given, settings
from hypothesis import strategies as st

import reinstate
from reinstate import Document, InputError
from reinstate._experiments.tasks.builtin import latest, presence
from reinstate._run.folder import RunFolder

CODE = "\n\n".join(f"def step_{n}(x):\n    # Add {n}. Then stop.\n\treturn x  +  {n}" for n in range(12))
pieces = st.sampled_from([*"aB.!“ \n\r\t\xa0\xad\x0c\u0301。魯", "Word ", "\n\n", "\n  "])
texts = st.lists(pieces, max_size=40).map(lambda found: "".join(found) + " end")
seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def code():
    return Document.from_text(CODE, "code", keep_layout=True)


def test_lines_and_indentation_stay_however_they_were_saved():
    saved = "\ufeff\r\n\x1b[32m" + CODE.replace("\n", "  \r\n").replace(" x", "\xa0x") + "\r\n\r\n"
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


@pytest.mark.parametrize("name", ["steps.py", "server.log.1", "Makefile", "notes.md", "steps.txt", "build.xml"])
def test_any_file_of_characters_is_read_as_written(name, tmp_path):
    (tmp_path / name).write_bytes(CODE.replace("\n", "\r\n").encode("utf-16"))
    with pytest.warns(UserWarning, match="not UTF-8"):
        assert reinstate.document(tmp_path / name, keep_layout=True).text == CODE


def test_code_without_the_flag_points_to_it(tmp_path):
    for name in ("steps.py", "steps.yaml"):
        (tmp_path / name).write_text(CODE)
    with pytest.warns(UserWarning, match="--keep-layout"):
        assert reinstate.document(tmp_path / "steps.py").text == " ".join(CODE.split())
    with pytest.raises(InputError, match="--keep-layout"):
        reinstate.document(tmp_path / "steps.yaml")


def test_a_page_has_the_lines_that_a_browser_shows(tmp_path):
    page = "<html>\n <div>\n  <p>The tide\n   <i> goes</i> out,<br>\n  and in.</p>\n</div>"
    (tmp_path / "poem.html").write_text(page + "<pre>if x:\n  <b>y</b>\n  z</pre>")
    read = reinstate.document(tmp_path / "poem.html", keep_layout=True)
    assert read.text == "The tide goes out,\nand in.\n\nif x:\n  y\n  z"


def test_a_quoted_segment_has_the_lines_and_the_tokens_of_its_source(planted):
    memory = planted.read(code())
    for pair in reinstate.pairs(code(), 6, segment_words=7).itertuples():
        passages = [reinstate.Passage(code(), start, start + 7) for start in (pair.earlier, pair.later)]
        prompt = memory.prompt(reinstate.Wording()(*passages))
        for slot, passage in zip("ab", passages, strict=True):
            assert "\n" in passage.text
            for spans in (prompt.spans, prompt.sources):
                assert planted.tokenizer.decode(prompt.input_ids[slice(*spans[slot])]).strip() == passage.text


def test_editing_keeps_lines_and_turns():
    assert (
        code().edited({(2, 5): "", (7, 7): "y = 1;"}).text.startswith("def step_0(x):\n    Then stop.\n\ty = 1; return")
    )
    said = {"user": "One two. Three.", "assistant": "Four five."}
    chat = Document.from_messages([{"role": role, "content": content} for role, content in said.items()])
    assert [each["content"] for each in chat.edited({(2, 4): "Six"}).messages] == ["One two. Six ", "five."]
    assert [each["content"] for each in chat.edited({(3, 3): "Six"}).messages] == ["One two. Three.", "Six Four five."]
    assert Document.from_text("他走了。她來了。", "d").edited({(1, 2): "", (4, 4): "Go."}).text == "他了。 Go. 她來了。"
    with pytest.raises(InputError, match="overlap"):
        chat.edited({(0, 3): "", (2, 4): ""})


@pytest.mark.parametrize("task", [presence, latest])
def test_tasks_that_change_the_text_keep_a_chat_a_chat(task):
    paragraphs = reinstate.document("story:tram").paragraphs
    said = [
        {"role": ("user", "assistant")[n % 2], "content": text.replace(", ", ",\n")}
        for n, text in enumerate(paragraphs)
    ]
    read, items = task.draw(Document.from_messages(said), 6, 10, 0)
    assert len(read.turns) == len(said) and read.messages != said and len(items) == 6


def test_the_flag_reaches_the_run_and_is_part_of_its_identity(tmp_path):
    (file := tmp_path / "steps.py").write_text(CODE)
    sort = ("sort", "--model", "planted", "--text", file, "--pairs", 4, "--segment-words", 7, "--out", tmp_path / "run")
    succeed(*sort, "--keep-layout")
    assert reinstate.Run(tmp_path / "run").document().text == CODE == succeed("text", file, "--keep-layout").rstrip()
    assert CODE in succeed("prompt", tmp_path / "run", "--trial", 0)
    assert "keep_layout is True there" in refusal(*sort)
