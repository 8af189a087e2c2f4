"""Facts that qualify a result, such as a weight that was not used. A run keeps them; elsewhere they are warnings."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def note(sentence: str) -> None:
    notes = _collected.get()
    if notes is None:
        warnings.warn(sentence, stacklevel=2)
    elif sentence not in notes:
        notes.append(sentence)


@contextmanager
def collecting_notes() -> Iterator[list[str]]:
    """Yields a list that receives each note once, in place of a warning."""
    notes: list[str] = []
    token = _collected.set(notes)
    try:
        yield notes
    finally:
        _collected.reset(token)
