"""Facts that qualify a result, such as a weight that was not used. Each is a warning, and a run also keeps it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def note(sentence: str) -> None:
    notes = _collected.get()
    if notes is None or sentence not in notes:
        warnings.warn(sentence, stacklevel=2)
        if notes is not None:
            notes.append(sentence)


@contextmanager
def collecting_notes() -> Iterator[list[str]]:
    """Yields a list that receives each note once."""
    notes: list[str] = []
    token = _collected.set(notes)
    try:
        yield notes
    finally:
        _collected.reset(token)
