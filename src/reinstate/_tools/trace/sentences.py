"""Divides the tokens of a generated answer into sentences."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from reinstate import Document


def sentences_of(pieces: Sequence[str]) -> list[range]:
    """Ranges of tokens that cover them all. A line ends a sentence too, unless it has no letter yet, as in "1."."""
    answer = "".join(pieces)
    if not answer.strip():
        return []
    ends = list(accumulate(map(len, pieces)))
    edges = [0]
    for start in _sentence_starts(answer):
        token = int(np.searchsorted(ends, start, "right"))
        while token and not pieces[token - 1]:  # the first bytes of this token's character
            token -= 1
        if _has_letter(pieces[edges[-1] : token]) and _has_letter(pieces[token:]):
            edges.append(token)
    return [range(start, stop) for start, stop in pairwise([*edges, len(pieces)])]


def _sentence_starts(answer: str) -> list[int]:
    starts = []
    for line in re.finditer(r"\S.*", answer):
        # A word is added, or a line of one sentence would pass for text without punctuation.
        clean = Document.from_text(f"{line[0]} X", "line")
        for start in clean.word_starts[clean.sentence_starts].tolist():
            place = bisect_right(range(len(line[0])), start, key=partial(_clean_length, line[0]))
            starts += [line.start() + place] if place < len(line[0]) else []
    return starts


def _clean_length(line: str, last: int) -> int:
    """Of a line up to this character, once it is cleaned as a document. The letter keeps a final space."""
    return len(Document.from_text(f"{line[: last + 1]}X", "line").text) - 1


def _has_letter(pieces: Sequence[str]) -> bool:
    return any(character.isalpha() for piece in pieces for character in piece)
