"""Can the model tell which of two passages came last?

The pairs are SORT's, so a model that answers "first" whatever is asked falls below chance.
"""

from reinstate import Document, Passage, Wording, pairs

WORDING = Wording("Which of these two segments came last in the text?\n\nSegment A: {a}\n\nSegment B: {b}")


def draw(document: Document, count: int, words: int, seed: int) -> tuple[Document, list[dict]]:
    starts = pairs(document, count, words, seed)[["earlier", "later"]].to_numpy()
    return document, [
        {"right": Passage(document, later, later + words), "wrong": Passage(document, earlier, earlier + words)}
        for earlier, later in starts
    ]
