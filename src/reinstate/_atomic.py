"""Writes that leave either the old file or the whole new one, whenever the process dies."""

import os
from contextlib import suppress
from pathlib import Path

from reinstate._errors import InputError

_REMEDY = "Free some space or fix the folder's permissions, then repeat the command; finished work is kept."


def write_atomically(path: Path, content: bytes, writer: str = "", remedy: str = _REMEDY) -> None:
    """`writer` keeps apart the drafts of processes that may write one file at once."""
    draft = path.with_name(f".{path.name}{writer}.unfinished")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise InputError(f"Could not write {path}: {error.strerror}. {remedy}") from error
    finally:
        with suppress(OSError):
            draft.unlink()
