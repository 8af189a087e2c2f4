"""Finds a table in a CSV, TSV or xlsx file by the names of its columns, and says what the text of a cell means."""

import csv
import html
import io
import re
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pandas as pd

from reinstate._errors import InputError
from reinstate._text.files import ZIP_MAGIC, decode, read_bytes, unpack

Grid = list[list[str]]  # a row for each that a spreadsheet would show
Needed = Sequence[Sequence[str]]  # for each column that the table must have, the names it may go by

_HEADER_WITHIN_ROWS, _HEADER_WITHIN_CHARACTERS = 100, 200_000
_DELIMITER_HINT = re.compile(r'\A"?sep=."?[,;\t]*\n', re.IGNORECASE)  # Excel obeys this line and does not show it
# Spreadsheets save a truth value in the language of their menus.
_TRUTH = {
    **dict.fromkeys(["true", "t", "yes", "y", "correct", "wahr", "vrai", "verdadero", "vero", "waar"], True),
    **dict.fromkeys(["false", "f", "no", "n", "incorrect", "wrong", "falsch", "faux", "falso", "onwaar"], False),
}
_MISSING = {"", "NA", "N/A", "#N/A", "NaN", "nan"}
_INTEGER = r"-?(?:0|[1-9][0-9]{0,14})"  # more digits, or leading zeros, make it a code
_GROUPED_THOUSANDS = r"-?[1-9][0-9]{0,2}[.,][0-9]{3}"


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
        sheets = _sheets(data, source)
        names = _with_header(sheets, needed, source, remedy)
        if len(names) > 1:
            raise InputError(f"{source} has such a table on several sheets ({', '.join(names)}). Gather them on one.")
        grid, delimiter = sheets[names[0]], None
    else:
        text = _DELIMITER_HINT.sub("", decode(data, source, encoding))
        openings = {mark: _rows(text[:_HEADER_WITHIN_CHARACTERS], mark, _HEADER_WITHIN_ROWS)[0] for mark in ",;\t|"}
        delimiter = _with_header(openings, needed, source, remedy)[0]
        grid, unclosed = _rows(text, delimiter)
        if unclosed:
            raise InputError(
                f"Row {unclosed} of {source} has a quotation mark that is not closed at the end of its cell. "
                'Put the cell in quotes and double those inside it (""), or save the table from a spreadsheet.'
            )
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


def _rows(text: str, delimiter: str, count: int | None = None) -> tuple[Grid, int | None]:
    """The rows, and the number of the first with an unclosed quote: pandas would let it swallow the rows after it."""
    cell_start, cell_end = rf"(?<![^{delimiter}\n])", rf"(?![^{delimiter}\n])"
    # The text without its properly quoted cells has a line for each row.
    bare = re.sub(rf'{cell_start} *"(?:[^"]++|"")*+"[ \xa0]*{cell_end}', "", text)
    stray = re.search(rf'{cell_start} *"', bare)
    unclosed = bare.count("\n", 0, stray.start()) + 1 if stray else None
    # Scripts often write TSV with no quoting, so that a quotation mark is only a character.
    quotes_hide_tabs = delimiter == "\t" and bool(stray or bare.count("\t") < text.count("\t"))
    unquoted = quotes_hide_tabs and len(set(_widths(text, "\t")) - {1}) == 1
    literal = unquoted or bool(stray)
    widths = _widths(text if literal else bare, delimiter)
    frame = pd.read_csv(
        io.StringIO(text),
        sep=delimiter,
        names=range(max(widths)),
        nrows=count,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
    )
    rows = [row[:width] for row, width in zip(frame.to_numpy().tolist(), widths, strict=False)]
    return rows, None if unquoted else unclosed


def _widths(text: str, delimiter: str) -> list[int]:
    return [line.count(delimiter) + 1 for line in text.split("\n")]


def _sheets(data: bytes, source: str) -> dict[str, Grid]:
    """The visible sheets, by name. A formula gives the value that was saved with it."""
    from openpyxl.utils.escape import unescape

    has_padded_numbers = b'formatCode="00' in unpack(data, source).get("xl/styles.xml", b"")
    grids = {}
    try:
        with warnings.catch_warnings(action="ignore"), pd.ExcelFile(io.BytesIO(data), engine="openpyxl") as workbook:
            for sheet in (sheet for sheet in workbook.book.worksheets if sheet.sheet_state == "visible"):
                frame = workbook.parse(sheet.title, header=None, dtype=str, na_filter=False).fillna("#N/A")
                grid = grids[sheet.title] = frame.map(unescape).to_numpy().tolist()
                for cell in chain.from_iterable(sheet.iter_rows() if has_padded_numbers else []):
                    if isinstance(cell.value, int) and set(cell.number_format) == {"0"}:  # 7, shown as 007
                        grid[cell.row - 1][cell.column - 1] = str(cell.value).zfill(len(cell.number_format))
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"{source} is not a readable xlsx workbook ({error}). Save it as xlsx or CSV.") from None
    return grids


def _with_header(grids: dict[str, Grid], needed: Needed, source: str, remedy: str) -> list[str]:
    """The keys of the grids that have the header; at least one."""
    rows = [(key, row) for key, grid in grids.items() for row in grid[:_HEADER_WITHIN_ROWS]]
    if found := list(dict.fromkeys(key for key, row in rows if not _missing(row, needed))):
        return found
    # The likeliest header lacks the fewest names and, of those, is the first that is wide enough.
    nearest = min(
        (row for _, row in rows),
        key=lambda row: (len(_missing(row, needed)), len(row) < len(needed)),
        default=[],
    )
    lacking = ", ".join(" or ".join(map(repr, names)) for names in _missing(nearest, needed))
    present = ", ".join(repr(cell.strip()[:40]) for cell in nearest[:20] if cell.strip()) or "none"
    raise InputError(f"{source} has no column {lacking}; its columns seem to be {present}. {remedy}")


def _missing(row: list[str], needed: Needed) -> Needed:
    keys = {column_key(cell) for cell in row if len(cell) < 1000}
    return [names for names in needed if keys.isdisjoint(map(column_key, names))]


def without_html(cell: str) -> str:
    """Browser experiments often log the markup that they showed."""
    return html.unescape(re.sub(r"</?[a-zA-Z][^<>]*>", " ", cell))


def whole_number(cell: str) -> int | None:
    match = re.fullmatch(r"\+?([0-9]{1,15})(?:[.,]0{1,2})?", cell)  # 1.000 may be one or a thousand
    return int(match[1]) if match else None


def truth(cell: str) -> bool | None:
    number = whole_number(cell)
    return bool(number) if number in (0, 1) else _TRUTH.get(cell.casefold())


def typed_column(cells: list[str], delimiter: str | None) -> pd.Series:
    """Numbers if every cell is one beyond doubt, else the text as it is."""
    present = [cell for cell in cells if cell not in _MISSING]
    fractions = [cell for cell in present if not re.fullmatch(_INTEGER, cell)]
    if present and not fractions:
        return pd.Series([None if cell in _MISSING else int(cell) for cell in cells], dtype="Int64")
    for mark in ".,":
        may_group = (mark == "," or delimiter == ";") and all(re.fullmatch(_GROUPED_THOUSANDS, f) for f in fractions)
        decimal = rf"{_INTEGER}[{mark}][0-9]+(?:[eE][-+]?[0-9]+)?|{_INTEGER}[eE][-+][0-9]+"
        if fractions and not may_group and all(re.fullmatch(decimal, cell) for cell in fractions):
            numbers = [None if cell in _MISSING else float(cell.replace(",", ".")) for cell in cells]
            return pd.Series(numbers, dtype="float64")
    return pd.Series([cell or None for cell in cells], dtype="string")
