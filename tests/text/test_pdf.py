import io
import textwrap

import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

import reinstate
from reinstate import InputError

STORY = reinstate.document("story:tram").cut(700)
LINES = [line for paragraph in STORY.paragraphs for line in textwrap.wrap(paragraph, 70, break_on_hyphens=False)]
IMAGE = b"q 500 0 0 700 0 0 cm BI /W 1 /H 1 /CS /G /BPC 8 ID \x80 EI Q\n"
FONT = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Courier", "/Encoding": "/MacRomanEncoding"}


def pdf(pages, password=None):
    """Each page is a list of lines, in which IMAGE draws an image."""
    writer = pypdf.PdfWriter()
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in FONT.items()})
    for lines in pages:
        page, stream = writer.add_blank_page(600, 800), DecodedStreamObject()
        page[NameObject("/Resources")] = DictionaryObject(
            {NameObject("/Font"): DictionaryObject({NameObject("/F"): font})}
        )
        shown = b"BT /F 10 Tf 50 %d Td <%s> Tj ET\n"
        stream.set_data(
            b"".join(
                line if line is IMAGE else shown % (760 - 12 * row, line.encode("mac-roman").hex().encode())
                for row, line in enumerate(lines)
            )
        )
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="RC4-128")
    writer.write(saved := io.BytesIO())
    return saved.getvalue()


def paged(lines, before=lambda number: [], after=lambda number: [], each=8):
    starts = enumerate(range(0, len(lines), each), 1)
    return [[*before(number), *lines[start : start + each], *after(number)] for number, start in starts]


def read(tmp_path, data, **settings):
    (tmp_path / "tram.pdf").write_bytes(data)
    return reinstate.document(tmp_path / "tram.pdf", **settings)


PAGES = {
    "clean": paged(LINES),
    "one page with its number": paged(LINES, after=lambda number: ["1"], each=99),
    "page numbers": paged(LINES, after=lambda number: [f"- {number + 40} -"]),
    "head and foot": paged(LINES, lambda number: ["The Tram"], lambda number: [f"Page {number} of 9"]),
    "both drawn last": paged(LINES, after=lambda number: ["The Tram", str(number)]),
    "facing pages": paged(LINES, lambda number: [f"The Tram {number}" if number % 2 else f"{number} Stories"]),
    "two pages": paged(LINES, lambda number: ["The Tram"], each=40),
    "ligatures": paged([line.replace("fi", "ﬁ").replace("fl", "ﬂ") for line in LINES]),
    "blank page": [*paged(LINES), []],
}


@pytest.mark.filterwarnings("ignore:About")
@pytest.mark.parametrize("name", PAGES)
def test_the_words_are_those_of_the_clean_text(name, tmp_path):
    assert read(tmp_path, pdf(PAGES[name])) == STORY


def test_headings_and_braces_are_no_running_heads(tmp_path):
    pages = paged(LINES, lambda number: [f"Chapter {number}", f"Day {3 * number}"], lambda number: ["}"])
    text = read(tmp_path, pdf(pages)).text
    assert text.count("Chapter") == text.count("Day ") == text.count("}") == len(pages)


def test_a_hyphen_at_the_end_of_a_line_stays_only_if_it_is_the_words_own(tmp_path):
    clean = "A well-known driver and a conductor met a well-known Anglo-Saxon conductor—a remarkable driver."
    pages = [
        ["A well-known driver and a conductor met a well-", "known Anglo-", "Saxon con-", "1"],
        ["ductor—", "a remark-", "able dri-", "ver.", "2"],
    ]
    assert read(tmp_path, pdf(pages)).text == clean


def test_a_kept_layout_has_the_lines_and_their_indents(tmp_path):
    lines = ["def f(x):", "    if x:", "        return 1", "    return 2"]
    assert read(tmp_path, pdf([lines]), keep_layout=True).text == "\n".join(lines)


def test_a_pdf_that_opens_without_a_password_is_read(tmp_path):
    assert read(tmp_path, pdf(PAGES["clean"], password="")) == STORY


def test_a_scanned_page_among_others_is_named(tmp_path):
    with pytest.warns(UserWarning, match="only images on 1 of its pages, first on page 1"):
        assert read(tmp_path, pdf([[IMAGE], *PAGES["clean"]])) == STORY


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pdf([[IMAGE]] * 3), "no text layer on 3 of its 3 pages.*OCR"),
        (lambda: pdf([[IMAGE, "Scanned by the library", str(number)] for number in (1, 2, 3)]), "no text layer"),
        (lambda: pdf([LINES[:9], [IMAGE], [IMAGE]]), "no text layer on 2 of its 3 pages"),
        (lambda: pdf([[]]), "no text layer"),
        (lambda: pdf([["\x01\x02\x03 \x04\x05"]]), "which letters"),
        (lambda: pdf(PAGES["clean"], password="secret"), "password"),
        (lambda: pdf(PAGES["clean"])[:3000], "damaged"),
        (lambda: b"<html>Please log in.</html>", "does not begin as a PDF"),
    ],
)
def test_refusals(make, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, make())
