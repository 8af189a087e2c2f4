"""Whether two documents are partly the same text."""

import unicodedata

import numpy as np
import regex

from reinstate._text.boundaries import UNSPACED
from reinstate._text.document import Document

_RUN = 8  # words; unrelated books share almost no run of this length
_WORD = regex.compile(rf"[{UNSPACED}]|[[\p{{L}}\p{{N}}]--[{UNSPACED}]]+", regex.V1)


def shared_fraction(first: Document, second: Document) -> float:
    """The fraction of the shorter text's words that lie in a run of eight words that the other text has too.

    Punctuation, letter case and accents are ignored, since editions differ in them.
    """
    shorter, longer = sorted(map(_words, (first, second)), key=len)
    if not shorter:
        return float(first.text == second.text)
    length = min(_RUN, len(shorter))
    starts_shared_run = np.isin(_run_hashes(shorter, length), _run_hashes(longer, length))
    return float((np.convolve(starts_shared_run, np.ones(length)) > 0).mean())


def _words(document: Document) -> list[str]:
    return _WORD.findall(regex.sub(r"\p{M}", "", unicodedata.normalize("NFKD", document.text)).casefold())


def _run_hashes(words: list[str], length: int) -> np.ndarray:
    return np.array([hash(tuple(words[start : start + length])) for start in range(len(words) - length + 1)])
