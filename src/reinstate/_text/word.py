"""The running text of a Word document (.docx)."""

import io
from collections.abc import Iterator
from typing import Any

from reinstate._errors import InputError, first_line
from reinstate._notes import note

_NOTES = ("word/footnotes.xml", "word/endnotes.xml")
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Deleted and moved text, formatting, text boxes with their copies for older readers, and ruby readings.
_UNREAD = {"del", "moveFrom", "pPr", "rPr", "txbxContent", "Fallback", "rt"}


def word_text(data: bytes, members: dict[str, bytes], source: str, keep_layout: bool) -> tuple[str, str]:
    """The body with its tables, and all text that the file shows, with its text boxes and notes."""
    import docx
    from docx.oxml import parse_xml

    try:
        body = docx.Document(io.BytesIO(data)).element.body
        aside = body.xpath(".//w:txbxContent[not(ancestor::*[local-name()='Fallback'])]")
        aside += [parse_xml(members[name]) for name in _NOTES if name in members]
    except (KeyError, ValueError, SyntaxError, AttributeError) as error:  # lxml's errors are SyntaxErrors
        raise InputError(
            f"{source} is a damaged or unusual Office document ({first_line(error)}). "
            "Open it in Word and save it as a Word Document (.docx)."
        ) from None
    if body.xpath(".//w:ins | .//w:del | .//w:moveTo"):
        note(f"{source} has tracked changes, and is read as if all were accepted.")
    text = "".join(_pieces(body, "\n" if keep_layout else "\n\n"))
    return text, text + "".join(piece for part in aside for piece in _pieces(part, "\n"))


def _pieces(parent: Any, paragraph_end: str) -> Iterator[str]:
    """python-docx's own `text` leaves out tables, content controls and tracked insertions, so we walk its tree."""
    for element in parent.iterchildren("{*}*"):
        tag = element.tag.rpartition("}")[2]
        if tag == "t":
            yield element.text or ""
        elif tag in _CHARACTERS:
            yield _CHARACTERS[tag]
        elif tag not in _UNREAD and not _is_hidden(element):
            yield from _pieces(element, paragraph_end)
            if tag == "p" and element.find("{*}pPr/{*}rPr/{*}del") is None:  # a deleted end joins two paragraphs
                yield paragraph_end


def _is_hidden(run: Any) -> bool:
    vanish = run.find("{*}rPr/{*}vanish")
    return vanish is not None and not {"0", "false", "off"} & set(vanish.values())
