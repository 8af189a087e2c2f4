"""Files and generators in, a clean `Document` out."""

from reinstate._text.document import Document, Passage, can_shuffle
from reinstate._text.files import read_text
from reinstate._text.reading import read_document
from reinstate._text.search import shared_fraction
from reinstate._text.sources import fetch_source, is_builtin, load_source

__all__ = [
    "Document",
    "Passage",
    "can_shuffle",
    "fetch_source",
    "is_builtin",
    "load_source",
    "read_document",
    "read_text",
    "shared_fraction",
]
