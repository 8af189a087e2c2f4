"""A file of any supported format as a Document."""

import re
from collections.abc import Callable
from pathlib import Path

from reinstate._errors import InputError
from reinstate._text import epub
from reinstate._text.document import Document
from reinstate._text.files import ZIP_MAGIC, decode, read_bytes, unpack
from reinstate._text.gutenberg import strip_gutenberg
from reinstate._text.hansard import hansard_text
from reinstate._text.markup import html_text, markdown_text
from reinstate._text.normalise import normalise
from reinstate._text.subtitles import TIMING, subtitle_text

Reader = Callable[[str, str], str]  # (the file's characters, its name for messages) -> running text

_PLAIN_SUFFIXES = {"", ".txt", ".text", ".utf-8", ".utf8"}
_READERS: dict[str, Reader] = {
    **dict.fromkeys([".md", ".markdown"], markdown_text),
    **dict.fromkeys([".html", ".htm", ".xhtml"], html_text),
    **dict.fromkeys([".srt", ".vtt"], subtitle_text),
    ".xml": hansard_text,
}
_OTHER_FORMATS = {
    b"%PDF-": "a PDF",
    b"{\\rtf": "an RTF document",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"\x1f\x8b": "a gzip archive",
    b"version https://git-lfs": "a Git LFS pointer",
}
_PROLOG = r"\s*(?:<\?.*?\?>\s*|<!--.*?-->\s*)*+"
HTML_PAGE = re.compile(rf"{_PROLOG}<(?:!doctype\s+html|html|head|body)\b", re.IGNORECASE | re.DOTALL)
_XML_FILE = re.compile(rf"\s*<\?xml|{_PROLOG}<(?:!DOCTYPE\s+)?publicwhip", re.DOTALL)


def read_document(path: str | Path, encoding: str | None = None) -> Document:
    """Read plain text, Markdown, HTML, EPUB, SRT, VTT or Hansard XML. The document is named after the file's stem."""
    path = Path(path).expanduser()
    text = strip_gutenberg(_running_text(path, encoding))
    if not normalise(text):
        raise InputError(f"{path} is empty once its markup and headers are taken away. Give a file with running text.")
    return Document.from_text(text, path.stem)


def _running_text(path: Path, encoding: str | None) -> str:
    data, suffix = read_bytes(path), path.suffix.lower()
    if data.startswith(ZIP_MAGIC):
        members = unpack(data, str(path))
        if epub.CONTAINER not in members:
            raise _unsupported(path, "a zip archive or an Office document")
        return epub.epub_text(members, str(path), encoding)
    for magic, kind in _OTHER_FORMATS.items():
        if data.startswith(magic):
            raise _unsupported(path, kind)
    if suffix == ".epub":
        raise InputError(f"{path} is not a zip archive, as every EPUB is. Download it again.")
    if suffix not in _PLAIN_SUFFIXES and suffix not in _READERS:
        raise _unsupported(path, f"a {suffix} file")
    text = decode(data, str(path), encoding)
    reader = _reader_by_content(text) or _READERS.get(suffix)
    return reader(text, str(path)) if reader and text.strip() else text


def _reader_by_content(text: str) -> Reader | None:
    """Editors add .txt to any file, so an unmistakable opening outranks the suffix."""
    if HTML_PAGE.match(text):
        return html_text
    if _XML_FILE.match(text):
        return hansard_text
    if re.match(r"\s*WEBVTT\b", text) or (re.match(r"\s*\d", text) and TIMING.search(text, 0, 100)):
        return subtitle_text
    return None


def _unsupported(path: Path, kind: str) -> InputError:
    return InputError(
        f"{path} is {kind}, which is not supported. Save its text as plain text (.txt), or give Markdown, HTML, EPUB, "
        "SRT, VTT or Hansard XML."
    )
