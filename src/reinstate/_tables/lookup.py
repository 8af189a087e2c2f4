"""Find a quoted segment in a document, though its punctuation, spacing or letter case has changed."""

import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate, takewhile

import regex

from reinstate._text import Document, boundaries
from reinstate._text.normalise import normalise
from reinstate._text.search import TextIndex

# Modifier symbols and the modifier apostrophe are typed for quotation marks.
_IGNORED = regex.compile(r"[\p{P}\p{Z}\p{Sk}\u02bc]+")


def _letters(text: str) -> str:
    return unicodedata.normalize("NFKD", _IGNORED.sub("", text)).casefold()


class SegmentFinder:
    def __init__(self, document: Document) -> None:
        self._document = document
        spans = zip(document.word_starts.tolist(), document.word_ends.tolist(), strict=True)
        self._words = list(map(cache(_letters), (document.text[start:end] for start, end in spans)))
        self._index = TextIndex("".join(self._words))
        edges = [0, *accumulate(map(len, self._words))]
        self._starting_at = {edges[index]: index for index, word in enumerate(self._words) if word}
        self._stopping_at = {edges[index]: index for index, word in enumerate(self._words, 1) if word}

    def find(self, segment: str) -> list[tuple[int, int]]:
        """Every run of whole words [start, stop) that reads as `segment`; only the exact ones, if there are any."""
        segment = normalise(segment)
        if not _letters(segment):
            return []
        spans = zip(*boundaries.word_offsets(segment, self._document.unit), strict=True)
        words = [_letters(segment[start:end]) for start, end in spans]
        # A word that is all punctuation has no letters to match, but counts at either end of the segment.
        before, after = _count_blank(words), _count_blank(reversed(words))
        places = [
            (
                start - _count_blank(reversed(self._words[max(0, start - before) : start])),
                stop + _count_blank(self._words[stop : stop + after]),
            )
            for start, stop in self._matches("".join(words))
        ]
        return [place for place in places if self._document.passage(*place) == segment] or places

    def _matches(self, letters: str) -> Iterator[tuple[int, int]]:
        for offset in sorted(self._index.find_all(letters)):
            if offset in self._starting_at and offset + len(letters) in self._stopping_at:
                yield self._starting_at[offset], self._stopping_at[offset + len(letters)]


def _count_blank(words: Iterable[str]) -> int:
    return len(list(takewhile(lambda word: not word, words)))
