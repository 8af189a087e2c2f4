"""What a trace is asked for, and the checks on it that need no model."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from reinstate._errors import InputError
from reinstate._heads import head_name, parse_head
from reinstate._run.folder import RunFolder
from reinstate._text import Document
from reinstate._text.normalise import normalise

MOST_POOLED = 4


@dataclass(frozen=True)
class Request:
    """It holds quotes or a question, never both."""

    document: Document
    quotes: list[str]
    question: str | None
    heads: list[str]  # highest TRS first
    max_tokens: int | None
    max_new_tokens: int
    notes: list[str]


def checked_texts(quotes: Sequence[str], question: str | None) -> tuple[list[str], str | None]:
    """Quotes are cleaned as documents are, so that one pasted from the file has the file's tokens."""
    if bool(quotes) == (question is not None):
        raise InputError("A trace follows either quotes or an answer. Give --quote, once for each, or else --ask.")
    named = (
        {f"Quote {number}": text for number, text in enumerate(quotes, 1)}
        if question is None
        else {"The question": question}
    )
    for name, text in named.items():
        if any(unicodedata.category(character) == "Cs" for character in text):
            raise InputError(f"{name} holds bytes that are not text in this terminal's encoding. Give it as UTF-8.")
        if not normalise(text):
            raise InputError(f"{name} is empty. Give it some words.")
    return [normalise(quote) for quote in quotes], question and unicodedata.normalize("NFC", question).strip()


def chosen_heads(run: RunFolder, named: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """The heads, highest TRS first, and any warning about them. By default, those that reinstate."""
    shape = run.manifest.model.shape
    heads = list(dict.fromkeys(head_name(*parse_head(name, shape)) for name in named))
    if not run.has("heads.parquet"):
        if not heads:
            raise InputError(
                f"{run.path} has not located any head. Use a folder that `reinstate run` or `reinstate localize` "
                "finished, or name a head with --head."
            )
        return heads, []
    ranked = run.ranked_heads()
    order, reinstating = ranked["head"].tolist(), ranked.loc[ranked["reinstates"], "head"].tolist()
    heads = sorted(heads, key=order.index) or reinstating[:MOST_POOLED] or order[:1]
    if others := [head for head in heads if head not in reinstating]:
        return heads, [f"{', '.join(others)} did not reinstate in this run, so the passages may not be sources."]
    return heads, []
