"""Shows text to the model where the run showed its first segment, since the directions were fitted there."""

from typing import Any

from reinstate._prompts.question import Question, escaped, pieces
from reinstate._prompts.sort import Wording
from reinstate._text import Document, boundaries

# Whatever a head attends to from most of these, it does not attend to for its content.
UNRELATED = (
    "The committee postponed its vote on the new drainage scheme until spring.",
    "Copper conducts heat well, so it is often used for the base of a saucepan.",
    "Nobody had told the twins that the swimming pool would be closed on Monday.",
    "A prime number has exactly two divisors: one, and the number itself.",
    "Whisk three eggs with a little salt, then fold in the grated cheese.",
    "Our train was delayed for an hour because snow had blocked the junction.",
    "Migrating geese navigate by the sun, the stars and the magnetic field.",
)


def quoting(wording: Wording, text: str) -> Question:
    """Its one span is the text."""
    return Question(_lead(wording) + "{quote}", quote=text)


def quoting_by_word(wording: Wording, document: Document, start: int, stop: int) -> Question:
    """The same prompt for the words [start, stop) of a document, with a span for each word."""
    gaps = document.word_starts[start + 1 : stop] - document.word_ends[start : stop - 1]
    template = "".join(f"{' ' * gap}{{word{index}}}" for index, gap in enumerate([0, *gaps]))
    words: dict[str, Any] = {f"word{word - start}": document.passage(word, word + 1) for word in range(start, stop)}
    return Question(_lead(wording) + template, **words)


def length_of(text: str, document: Document) -> int:
    """In the document's unit, and at least 1."""
    spaced = " ".join(text.split())
    return len(boundaries.word_offsets(spaced, document.unit)[0]) if spaced else 1


def _lead(wording: Wording) -> str:
    lead = ""
    for literal, field in pieces(wording.question):
        lead += literal
        if field is not None:
            break
    return escaped(lead)
