"""A file of any supported format as a Document."""

import html
import re
from collections.abc import Callable
from pathlib import Path

from reinstate._errors import InputError
from reinstate._notes import note
from reinstate._text import epub
from reinstate._text.document import Document
from reinstate._text.files import ZIP_MAGIC, decode, read_bytes, read_text, unpack
from reinstate._text.gutenberg import strip_gutenberg, without_licence
from reinstate._text.hansard import hansard_text
from reinstate._text.markdown import markdown_text
from reinstate._text.markup import html_text
from reinstate._text.messages import chat_messages
from reinstate._text.normalise import normalise
from reinstate._text.subtitles import SUBTITLES, TIMING, subtitle_text

Reader = Callable[[str, str], str]  # (the file's characters, its name for messages) -> running text

_PLAIN_SUFFIXES = {"", ".txt", ".text", ".utf-8", ".utf8"}
_CHAT_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_READERS: dict[str, Reader] = {
    **dict.fromkeys([".md", ".markdown"], markdown_text),
    **dict.fromkeys([".html", ".htm", ".xhtml"], html_text),
    **dict.fromkeys([".srt", ".vtt"], subtitle_text),
    ".xml": hansard_text,
}
# What a folder's files must end in to count as texts.
SUFFIXES = {*_PLAIN_SUFFIXES, *_CHAT_SUFFIXES, *_READERS, ".epub"} - {""}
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

_SMALL_SHARE, _FEW_LETTERS = 0.03, 60  # a reader may drop this much of a file without a note
_MARKUP = re.compile(
    r"""<!--(?:(?!<!--).)*?-->                                       # a comment that is closed
    | <(script|style|rt)\b[^<>]*+(?<!/)>(?:(?!<\1\b).)*?</\1\s*>     # code or a ruby reading that is closed
    | <[/!?]?[a-z](?:="[^"]*+"|[^<>])*+>                             # a tag
    | !\[[^\[\]\n]*+\] | https?://[!-~]+                             # an image or an address
    | (?<=\])(?:\([^()\n]*+\)|\[[^\[\]\n]*+\]) | ^\[[^\n]+\]:[ ]\S*[/\#.]\w\S*$  # a link's target
    | ^(?:[\w/-]++\n)?[\d:.,]++[ ]-->[ ][\d:.,]++(?:[ ]\w+:\S+)*     # a cue's name and timing
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL | re.MULTILINE,
)


def read_document(path: str | Path, encoding: str | None = None, keep_layout: bool = False) -> Document:
    """Read plain text, Markdown, HTML, EPUB, SRT, VTT or Hansard XML. The document is named after the file's stem."""
    path = Path(path).expanduser()
    if path.suffix.lower() in _CHAT_SUFFIXES:
        messages = chat_messages(read_text(path, encoding), str(path), one_a_line=path.suffix.lower() != ".json")
        return Document.from_messages(messages, path.stem)
    running, saved = _running_and_saved_text(path, encoding)
    text = strip_gutenberg(running)
    if not normalise(text):
        raise InputError(f"{path} is empty once its markup and headers are taken away. Give a file with running text.")
    if text != saved:
        _note_dropped_words(path, saved, text)
    return Document.from_text(text, path.stem, keep_layout)


def _note_dropped_words(path: Path, saved: str, text: str) -> None:
    """Checks any reader against a count that needs no parser. It counts letters, as not every script has spaces."""
    visible = without_licence(html.unescape(_MARKUP.sub("", saved)))
    if TIMING.search(saved):  # scrolling captions show each line several times
        visible = "\n".join(dict.fromkeys(map(str.strip, visible.split("\n"))))
    total, kept = (sum(map(str.isalpha, each)) for each in (visible, text))
    if total - kept > max(_SMALL_SHARE * total, _FEW_LETTERS):
        note(
            f"About {1 - kept / total:.0%} of the words in {path} were not taken for running text, and are left out. "
            "`reinstate text FILE` shows what is read; to keep more, save it as plain text."
        )


def _running_and_saved_text(path: Path, encoding: str | None) -> tuple[str, str]:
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
    running = reader(text, str(path)) if reader and text.strip() else text
    return running, text


def _reader_by_content(text: str) -> Reader | None:
    """Editors add .txt to any file, so an unmistakable opening outranks the suffix."""
    if HTML_PAGE.match(text):
        return html_text
    if _XML_FILE.match(text):
        return hansard_text
    return subtitle_text if SUBTITLES.match(text) else None


def _unsupported(path: Path, kind: str) -> InputError:
    return InputError(
        f"{path} is {kind}, which is not supported. Save its text as plain text (.txt), or give Markdown, HTML, EPUB, "
        "SRT, VTT or Hansard XML."
    )
