"""Can the model tell which of two passages came first?

SORT, in the run's own wording: the reference for the other tasks.
"""

from reinstate import Document, Passage, pairs


def draw(document: Document, count: int, words: int, seed: int) -> tuple[Document, list[dict]]:
    starts = pairs(document, count, words, seed)[["earlier", "later"]].to_numpy()
    return document, [
        {"right": Passage(document, earlier, earlier + words), "wrong": Passage(document, later, later + words)}
        for earlier, later in starts
    ]
