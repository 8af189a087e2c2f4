"""Search one text for many passages, and tell whether two documents are partly the same text."""

import functools
import unicodedata
from collections.abc import Iterator

import numpy as np
import regex

from reinstate._text.boundaries import UNSPACED
from reinstate._text.document import Document

_LONGEST_KEY = 64  # characters
_RUN = 8  # words; unrelated books share almost no run of this length
_WORD = regex.compile(rf"[{UNSPACED}]|[[\p{{L}}\p{{N}}]--[{UNSPACED}]]+", regex.V1)


class TextIndex:
    """Finds what `str.find` would, without reading the whole text again for each passage."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._keys: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # by length: every slice's hash, sorted, and offset

    def find_all(self, passage: str) -> Iterator[int]:
        """The offset of each occurrence, in no order. It tries only the places of the passage's rarest slice."""
        length = min(_LONGEST_KEY, 2 ** (len(passage).bit_length() - 1))
        if length not in self._keys:
            starts = range(len(self._text) - length + 1)
            hashes = np.fromiter((hash(self._text[at : at + length]) for at in starts), np.int64, len(starts))
            self._keys[length] = np.sort(hashes), np.argsort(hashes)
        hashes, offsets = self._keys[length]
        shifts = [*range(0, len(passage) - length, length), len(passage) - length]
        keys = np.array([hash(passage[shift : shift + length]) for shift in shifts])
        first, last = hashes.searchsorted(keys), hashes.searchsorted(keys, "right")
        rarest = (last - first).argmin()
        candidates = (int(offset) - shifts[rarest] for offset in offsets[first[rarest] : last[rarest]])
        return (start for start in candidates if start >= 0 and self._text.startswith(passage, start))


def shared_fraction(first: Document, second: Document) -> float:
    """The fraction of the shorter text's words that lie in a run of eight words that the other text has too.

    Punctuation, letter case and accents are ignored, since editions differ in them.
    """
    shorter, longer = sorted((first, second), key=lambda document: len(_words(document)))
    if not (length := min(_RUN, len(_words(shorter)))):
        return float(first.text == second.text)
    starts_shared_run = np.isin(_run_hashes(shorter, length), _run_hashes(longer, length))
    return float((np.convolve(starts_shared_run, np.ones(length)) > 0).mean())


@functools.lru_cache(maxsize=16)  # a run compares each of its documents with all the others
def _words(document: Document) -> list[str]:
    return _WORD.findall(regex.sub(r"\p{M}", "", unicodedata.normalize("NFKD", document.text)).casefold())


@functools.lru_cache(maxsize=16)
def _run_hashes(document: Document, length: int) -> np.ndarray:
    words = _words(document)
    return np.array([hash(tuple(words[start : start + length])) for start in range(len(words) - length + 1)])
