"""Cuts a text so that it and a question fit in a number of tokens."""

from collections.abc import Callable, Sequence

import numpy as np

from reinstate._errors import InputError
from reinstate._prompts.prompt import Prompter, PromptPrefix
from reinstate._prompts.sort import Wording
from reinstate._text import Document

_SLACK = 8  # a segment's first and last words may tokenise differently in the question


def prompt_tokens(prefix: PromptPrefix, wording: Wording, segment_words: int) -> int:
    """An upper bound on the length of a prompt with any two segments of this document."""
    document = prefix.document
    assert document is not None
    words = min(segment_words, len(document))
    first = np.searchsorted(prefix.offsets[:, 1], document.word_starts[: len(document) - words + 1], "right")
    last = np.searchsorted(prefix.offsets[:, 0], document.word_ends[words - 1 :], "left")
    frame = len(prefix.encode(wording("x", "x")).ids)
    return len(prefix.ids) + frame + 2 * (int((last - first).max()) + _SLACK)


def cut_to_fit(
    document: Document,
    prompter: Prompter,
    limit: int,
    needs: Callable[[PromptPrefix], int],
    reorderings: Callable[[Document], Sequence[Document]] = lambda _: [],
) -> Document:
    """The start of a document, such that it and each of its `reorderings` need at most `limit` tokens."""
    document = document.cut(8 * limit)  # no token holds 8 words, so the rest need not be tokenised
    while True:
        prefixes = [PromptPrefix(prompter, version) for version in (document, *reorderings(document))]
        excess = max(map(needs, prefixes)) - limit
        if excess <= 0:
            return document
        offsets = prefixes[0].offsets
        words = int(np.searchsorted(document.word_ends, offsets[-excess, 0], "right")) if excess < len(offsets) else 0
        if words < 1:
            raise InputError(
                f"{limit:,} tokens leave no room for any of {document.name!r} beside the question. "
                "Raise --max-tokens (max_tokens= in Python)."
            )
        document = cut_at_sentence(document, min(words, len(document) - 1))


def cut_at_sentence(document: Document, words: int) -> Document:
    """At most `words` words, ending with a whole sentence if that loses little."""
    if words >= len(document):
        return document
    start = int(document.sentence_starts[np.searchsorted(document.sentence_starts, words, "right") - 1])
    return document.cut(start if start > 0.9 * words else words)
