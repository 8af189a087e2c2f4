"""Can the model tell which of two passages was in the text at all?

The control for content. Passages chosen at random are taken out before the text is read and serve as foils, so the two
options differ in nothing but having been read.
"""

from math import lcm

import numpy as np

from reinstate import Document, Passage, Wording, random_stream, segment_starts

WORDING = Wording("Which of these two segments was in the text?\n\nSegment A: {a}\n\nSegment B: {b}")

_MOST_REMOVED = 0.25  # of the segments; a much shorter text would make the task easier than the others


def draw(document: Document, count: int, words: int, seed: int) -> tuple[Document, list[dict]]:
    starts = random_stream(seed, "presence").permutation(segment_starts(document, words, disjoint=True)).tolist()
    removed = min(count, int(_MOST_REMOVED * len(starts)))
    read = _without(document, sorted(starts[:removed]), words)
    texts = [document.passage(start, start + words) for start in starts[: removed + count]]
    foils = [text for text in texts[:removed] if text not in read.text]
    targets = [_located(read, text) for text in texts[removed:]]
    cycle = lcm(len(foils), len(targets))  # after it the same two would meet again, so the targets move on by one
    return read, [
        {"right": targets[(n + n // cycle) % len(targets)], "wrong": foils[n % len(foils)], "group": n % len(foils)}
        for n in range(min(count, len(foils) * len(targets)))
    ]


def _without(document: Document, starts: list[int], words: int) -> Document:
    """Whole sentences go, so that no broken one points to a gap."""
    edges = np.append(document.sentence_starts, len(document))
    resumes = edges[np.searchsorted(edges, np.add(starts, words))]
    return document.edited(dict.fromkeys(zip(starts, resumes, strict=True), ""))


def _located(document: Document, text: str) -> Passage:
    first = document.text.index(text)
    return Passage(document, *np.searchsorted(document.word_starts, [first, first + len(text)]))
