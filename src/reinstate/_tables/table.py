"""Find a table in a file by the names of its columns."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from reinstate._errors import InputError
from reinstate._tables import cells
from reinstate._tables.cells import Grid
from reinstate._text.files import ZIP_MAGIC, decode, read_bytes, unpack

Needed = Sequence[Sequence[str]]  # for each column that the table must have, the names it may go by

_HEADER_WITHIN_ROWS = 100


@dataclass(frozen=True)
class Table:
    source: str
    header: list[str]
    rows: dict[int, list[str]]  # by the number a spreadsheet shows; none is empty or shorter than the header
    delimiter: str | None  # None in a workbook

    def column(self, name: str) -> int | None:
        """The index of the column of that name, in any letter case and spacing."""
        matches = [index for index, cell in enumerate(self.header) if column_key(cell) == column_key(name)]
        if len(matches) > 1:
            raise InputError(f"{self.source} has {len(matches)} columns named {name!r}. Rename all but one.")
        return matches[0] if matches else None


def column_key(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()) or name.strip()


def read_table(
    path: Path, needed: Needed, *, remedy: str, encoding: str | None = None, max_bytes: int | None = None
) -> Table:
    """The rows below the first that names every needed column. `remedy` says what to do if none does."""
    data, source = read_bytes(path, max_bytes), str(path)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{source} is an old or password-protected workbook. Save it as CSV, or as plain xlsx.")
    if data.startswith(ZIP_MAGIC):
        unpack(data, source)  # for its size limit
        sheets = cells.workbook_sheets(data, source)
        names = _with_header(sheets, needed, source, remedy)
        if len(names) > 1:
            raise InputError(f"{source} has such a table on several sheets ({', '.join(names)}). Gather them on one.")
        grid, delimiter = sheets[names[0]], None
    else:
        text = decode(data, source, encoding)
        openings = {mark: cells.opening_rows(text, mark, _HEADER_WITHIN_ROWS) for mark in cells.DELIMITERS}
        delimiter = _with_header(openings, needed, source, remedy)[0]
        grid = cells.delimited_rows(text, delimiter, source)

    top = next((index for index, row in enumerate(grid) if not _missing(row, needed)), None)
    if top is None:
        raise InputError(f"The header of {source} has stray quotation marks. Take them away.")
    header = [cell.strip() for cell in grid[top]]
    rows = {
        number: [cell.strip() for cell in row] + [""] * (len(header) - len(row))
        for number, row in enumerate(grid[top + 1 :], top + 2)
        if any(map(str.strip, row))
    }
    if not rows:
        raise InputError(f"{source} has a header but no rows below it. Give the file that holds the data.")
    return Table(source, header, rows, delimiter)


def _with_header(grids: dict[str, Grid], needed: Needed, source: str, remedy: str) -> list[str]:
    """The keys of the grids that have the header; at least one."""
    rows = [(key, row) for key, grid in grids.items() for row in grid[:_HEADER_WITHIN_ROWS]]
    if found := list(dict.fromkeys(key for key, row in rows if not _missing(row, needed))):
        return found
    # The likeliest header lacks the fewest names and, of those, is the first that is wide enough.
    nearest = min(
        (row for _, row in rows), key=lambda row: (len(_missing(row, needed)), len(row) < len(needed)), default=[]
    )
    lacking = ", ".join(" or ".join(map(repr, names)) for names in _missing(nearest, needed))
    present = ", ".join(repr(cell.strip()[:40]) for cell in nearest[:20] if cell.strip()) or "none"
    raise InputError(f"{source} has no column {lacking}; its columns seem to be {present}. {remedy}")


def _missing(row: list[str], needed: Needed) -> Needed:
    keys = {column_key(cell) for cell in row if len(cell) < 1000}
    return [names for names in needed if keys.isdisjoint(map(column_key, names))]
