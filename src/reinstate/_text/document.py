"""A text as the model reads it."""

import hashlib
from dataclasses import dataclass, field, replace
from itertools import pairwise
from numbers import Integral

from reinstate._arguments import Count, Index, checked
from reinstate._errors import InputError
from reinstate._seeds import stream
from reinstate._text import boundaries
from reinstate._text.boundaries import Offsets, Unit
from reinstate._text.normalise import normalise


@dataclass(frozen=True, repr=False)
class Document:
    """A cleaned text with its words and sentences. Build one with `Document.from_text`; `len` counts its words.

    Attributes:
        name: Its name in a run folder.
        text: The text on one line, in NFC, with single spaces.
        word_starts: The offset in `text` of each word's first character.
        word_ends: The offset just past each word's last character.
        sentence_starts: The indices of the words at which a segment may begin, from 0. They are evenly spaced where
            the text has no punctuation.
        unit: "words", or "characters" in a script without spaces, where each character counts as a word.
    """

    name: str
    text: str
    word_starts: Offsets = field(compare=False)
    word_ends: Offsets = field(compare=False)
    sentence_starts: Offsets = field(compare=False)
    unit: Unit = field(compare=False)

    @classmethod
    @checked
    def from_text(cls, text: str, name: str) -> "Document":
        """Clean `text` and find its words and sentences. A document's own `text` gives the same document again."""
        text = normalise(text)
        if not text:
            raise InputError(f"The document {name!r} is empty. Give a text that has words in it.")
        unit = boundaries.unit_of(text)
        word_starts, word_ends = boundaries.word_offsets(text, unit)
        sentence_starts = boundaries.sentence_starts(text, word_starts)
        for offsets in (word_starts, word_ends, sentence_starts):
            offsets.flags.writeable = False
        return cls(name, text, word_starts, word_ends, sentence_starts, unit)

    def __len__(self) -> int:
        return len(self.word_starts)

    def __repr__(self) -> str:
        return f"Document({self.name!r}, {len(self):,} {self.unit})"

    @property
    def sha256(self) -> str:
        """The hexadecimal SHA-256 of `text` in UTF-8."""
        return hashlib.sha256(self.text.encode()).hexdigest()

    def chars(self, start: int, stop: int) -> tuple[int, int]:
        """The [start, end) offsets in `text` of the words [start, stop), which must all exist."""
        # Checked here and not by `checked`, which would cost more than all the rest of this frequent call.
        if not (isinstance(start, Integral) and isinstance(stop, Integral) and 0 <= start < stop <= len(self)):
            raise InputError(
                f"[{start!r}, {stop!r}) is no passage of {self!r}. "
                f"Give whole numbers with 0 <= `start` < `stop` <= {len(self)}."
            )
        return int(self.word_starts[start]), int(self.word_ends[stop - 1])

    def passage(self, start: int, stop: int) -> str:
        """The text of the words [start, stop)."""
        return self.text[slice(*self.chars(start, stop))]

    @checked
    def cut(self, words: Count) -> "Document":
        """The document of the first `words` words, or this one if it has no more than that."""
        return self if words >= len(self) else self.from_text(self.passage(0, words), self.name)

    @checked
    def shuffled(self, block_sentences: Count = 4, seed: Index = 0, name: str | None = None) -> "Document":
        """The same words, in blocks of `block_sentences` sentences in random order. By default, NAME-shuffled."""
        edges = [*self.sentence_starts[::block_sentences].tolist(), len(self)]
        blocks = [self.passage(start, stop) for start, stop in pairwise(edges)]
        if len(blocks) < 2:
            raise InputError(
                f"{self!r} is a single block of up to {block_sentences} sentences, so it cannot be shuffled. "
                "Give a longer text or smaller blocks."
            )
        order = stream(seed, "shuffle").permutation(len(blocks))
        # A line break becomes a space, or nothing between Chinese or Japanese characters.
        return self.from_text("\n".join(blocks[index] for index in order), name or f"{self.name}-shuffled")

    @checked
    def renamed(self, name: str) -> "Document":
        """The same document under another name."""
        return replace(self, name=name)
