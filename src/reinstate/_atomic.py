"""Writes that leave either the old file or the whole new one, whenever the process dies."""

import os
from contextlib import suppress
from pathlib import Path

from reinstate._errors import InputError

UNFINISHED = ".unfinished"


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}{UNFINISHED}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise InputError(
            f"Could not write {path}: {error.strerror}. Free some space or fix the folder's permissions, "
            "then repeat the command; finished work is kept."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()
