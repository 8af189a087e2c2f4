"""The running text of a PDF's text layer, without what setting it in pages added."""

import io
import logging
import re
import statistics
import textwrap
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator

import regex

from reinstate._errors import InputError, first_line
from reinstate._notes import note

MAGIC = b"%PDF-"

Page = list[str]  # its lines

_EDGE = 3  # lines at either end of a page that may be its head or foot
_FULL_LINE = 0.85  # of the median line's length; a shorter line that ends a sentence ends its paragraph
_MANY_LINES = 300  # if words were hyphenated, so many lines would break some word that is whole elsewhere
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_ROMAN_NUMERAL = re.compile(r"(?=.)x{0,3}(?:ix|iv|v?i{0,3})")
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…:][\p{Pe}\p{Pf}\"']*$")
_WORD = regex.compile(r"\p{L}+(?:-\p{L}+)*")
_BROKEN_WORD = regex.compile(r"(?<![\p{L}-])([\p{L}-]*\p{L})(?:-| ?\u2010)\n(?=(\p{L}+))")
_UNREADABLE = regex.compile(r"[\x00-\x08\x0e-\x1f\ufffd\p{Co}]")


def pdf_text(data: bytes, source: str, keep_layout: bool) -> tuple[str, str]:
    """The running text, and all the text of the pages."""
    texts, scanned = _extracted(data, source, keep_layout)
    pages = [_LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text).split("\n") for text in texts]
    bodies = _without_running_heads(pages)
    unread = [number for number in scanned if not any(map(str.isalpha, "".join(bodies[number - 1])))]
    if len(unread) > len(pages) / 2 or not any("".join(body).strip() for body in bodies):
        raise InputError(
            f"{source} has no text layer{f' on {len(unread):,} of its {len(pages):,} pages' if unread else ''}, as is "
            "usual for a scan. Run OCR on it, for example with ocrmypdf, or give the text in another format."
        )
    if unread:
        note(f"{source} has only images on {len(unread):,} of its pages, first on page {unread[0]}. They are not read.")
    whole = "\n".join(texts)
    if len(_UNREADABLE.findall(whole)) > 0.1 * len("".join(whole.split())):
        raise InputError(
            f"The fonts of {source} do not say which letters they draw. Run OCR on it, or export it again."
        )
    lines = [line.rstrip() for body in bodies for line in body]
    return (textwrap.dedent("\n".join(lines)) if keep_layout else _flowing(lines)), whole


def _extracted(data: bytes, source: str, keep_layout: bool) -> tuple[list[str], list[int]]:
    """Each page's text, and the numbers of the pages that have an image."""
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.ERROR)  # it reports each small fault that it forgives
    try:
        pages = pypdf.PdfReader(io.BytesIO(data)).pages
        mode = "layout" if keep_layout else "plain"
        texts = [page.extract_text(extraction_mode=mode) if "/Contents" in page else "" for page in pages]  # type: ignore[arg-type]
        short = [(number, pages[number - 1]) for number, text in enumerate(texts, 1) if len(text.split()) < 30]
        return texts, [number for number, page in short if len(page.images)]
    except pypdf.errors.FileNotDecryptedError:
        raise InputError(f"{source} is encrypted with a password. Open it, and save a copy without one.") from None
    except Exception as error:  # a damaged file can fail anywhere in pypdf
        raise InputError(
            f"{source} is a PDF that is damaged or cannot be read ({first_line(error)}). Download or export it again."
        ) from None


def _without_running_heads(pages: list[Page]) -> list[Page]:
    """A running head or foot stands at the edge of neighbouring pages, unchanged but for its page number."""
    filled = [[at for at, line in enumerate(page) if line.strip()] for page in pages]
    seen: defaultdict[object, set[int]] = defaultdict(set)
    for number, (page, places) in enumerate(zip(pages, filled, strict=True), 1):
        for at in places[:_EDGE] + places[-_EDGE:]:
            for form in _forms(page[at], number):
                seen[form].add(number)
    enough = 3 if len(pages) > 5 else 2  # facing pages may have different heads

    def recurs(form: object, number: int) -> bool:
        near = seen[form] & {number - 2, number - 1, number + 1, number + 2}
        return form == ("#", 0) or (bool(near) and len(seen[form]) >= enough)

    bodies = []
    for number, (page, places) in enumerate(zip(pages, filled, strict=True), 1):
        taken: set[object] = set()  # each goes once, since a title may repeat the head above it
        for end in (0, -1):
            for _ in range(_EDGE):
                forms = {form for at in places[end:][:1] for form in _forms(page[at], number) if recurs(form, number)}
                if forms - taken:
                    taken |= forms
                    places.pop(end)
        bodies.append(page[places[0] : places[-1] + 1] if places else [])
    return bodies


def _forms(line: str, page: int) -> Iterator[object]:
    """The line itself, and the line with each number in it taken as a page number at some offset."""
    line = " ".join(line.split())
    if _ROMAN_NUMERAL.fullmatch(line):
        yield "#", 0
    if any(map(str.isalnum, line)):  # a closing brace may well end several pages of code
        yield line
    for number in re.finditer(r"(?i)(?<!\d)(?<!chapter )\d{1,5}(?!\d)", line[:200]):
        yield f"{line[: number.start()]}#{line[number.end() :]}", int(number[0]) - page


def _flowing(lines: list[str]) -> str:
    """With blank lines between paragraphs, and with the words that a line's end broke made whole."""
    lines = [line.strip() for line in lines if line.strip()]
    full = _FULL_LINE * statistics.median(map(len, lines))
    text = "".join(line + ("\n\n" if len(line) < full and _SENTENCE_END.search(line) else "\n") for line in lines)
    return _unhyphenated(re.sub(r"(?<=\S[—–])\n(?=\w)|(?<=\w)\n(?=—\S)", "", text))


def _unhyphenated(text: str) -> str:
    """A hyphen at a line's end may be the word's own. The rest of the text tells, or else the file's other hyphens."""
    words = set(_WORD.findall(regex.sub(rf"{_BROKEN_WORD.pattern}\2", " ", text).lower()))

    def is_own(first: str, second: str) -> bool | None:
        if second[0].isupper() and not first.isupper():
            return True
        first, second = first.lower(), second.lower()
        if f"{first}-{second}" in words or first + second in words:
            return first + second not in words
        return True if "-" in first or (min(len(first), len(second)) > 2 and {first, second} <= words) else None

    verdicts = Counter(is_own(*halves) for halves in _BROKEN_WORD.findall(text))
    usually_own = verdicts[True] > verdicts[False] or (not verdicts[False] and text.count("\n") > _MANY_LINES)

    def joined(broken: regex.Match[str]) -> str:
        verdict = is_own(*broken.groups())
        return broken[1] + ("-" if (usually_own if verdict is None else verdict) else "")

    return _BROKEN_WORD.sub(joined, text)
