"""Groups an answer's tokens into sentences."""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from reinstate._text import boundaries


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
        text = re.sub(r"\s", " ", line[0]) + " X"
        words = boundaries.word_offsets(text, boundaries.unit_of(text))[0]
        found = words[boundaries.sentence_starts(text, words)]
        starts += (line.start() + found[found < len(line[0])]).tolist()
    return starts


def _has_letter(pieces: Sequence[str]) -> bool:
    return any(character.isalpha() for piece in pieces for character in piece)
