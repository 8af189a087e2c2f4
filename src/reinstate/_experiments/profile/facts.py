"""Made-up facts, hidden at several depths of one text, for the retrieval score."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from reinstate._prompts.question import Question
from reinstate._seeds import stream
from reinstate._text import Document
from reinstate._text.sources import noun_list

FACTS = 8
_PASSWORD_WORDS = 5


class Fact(NamedTuple):
    club: str
    password: str

    @property
    def sentence(self) -> str:
        return f"The password of the {self.club} club is {self.password} for now. "

    def question(self, document: Document) -> Question:
        """Its reply holds the answer, as a passage of a document in which the fact is hidden."""
        subject = f"password of the {self.club} club"
        return Question(
            f"What is the {subject}?", (), f"The {subject} is {{secret}}", secret=document.find(self.password)
        )


def draw_facts(document: Document, seed: int) -> list[Fact]:
    """Their nouns are random and not in the text, so that an answer can only be copied from its fact."""
    text, size = document.text.lower(), 1 + _PASSWORD_WORDS
    candidates = stream(seed, "profile facts").permutation(noun_list()).tolist()
    # A text that is made of these very nouns may leave too few, and then the rest are used again.
    nouns = [*islice((noun for noun in candidates if noun not in text), FACTS * size), *candidates[::-1]]
    return [Fact(nouns[at], " ".join(nouns[at + 1 : at + size])) for at in range(0, FACTS * size, size)]


def with_facts(document: Document, facts: list[Fact]) -> Document:
    """Each fact goes before the sentence that starts nearest the middle of its share of the text."""
    middles = (np.arange(len(facts)) + 0.5) * len(document) / len(facts)
    starts = document.sentence_starts
    changes: dict[tuple[int, int], str] = {}
    for place, fact in zip(starts[abs(starts - middles[:, None]).argmin(1)].tolist(), facts, strict=True):
        changes[place, place] = f"{changes.get((place, place), '')} {fact.sentence}".strip()
    return document.edited(changes)
