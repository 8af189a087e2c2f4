"""People's answers to "which segment came first?", with each segment placed in the document.

A segment is found even though its punctuation, spacing or letter case has changed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from reinstate._errors import InputError
from reinstate._tables.table import Table, column_key, read_table, truth, typed_column, without_html
from reinstate._text import Document
from reinstate._text.normalise import normalise
from reinstate._text.search import SegmentFinder

_INPUTS = ("participant", "segment_a", "segment_b", "response", "correct")
# Our own columns, here and in humans.parquet.
_RESERVED = {
    *("row", "participant", "position_a", "position_b", "words_a", "words_b", "response", "a_is_first", "correct"),
    *("pair", "segment_words", "distance_words", "bin_low", "bin_high", "logp_a", "logp_b"),
    *("model_answer", "model_correct"),
}
_RESPONSES = {"a": "A", "b": "B", "segmenta": "A", "segmentb": "B"}


@dataclass(frozen=True, eq=False)
class Judgments:
    """Every row read is either in `table` or in `unusable`, under the number that a spreadsheet shows for it."""

    table: pd.DataFrame
    rows_read: int
    unusable: list[dict[str, Any]]  # row, reason


class _UnusableRow(Exception):
    """Its message is the reason."""


def read_judgments(
    path: str | Path, document: Document, *, columns: dict[str, str] | None = None, encoding: str | None = None
) -> Judgments:
    """Read a CSV, TSV or xlsx file with a row per judgment. `columns` maps our column names to the file's."""
    table, used = _read_columns(Path(path).expanduser(), columns or {}, encoding)
    find = cache(SegmentFinder(document).find)
    usable: list[dict[str, Any]] = []
    unusable: list[dict[str, Any]] = []
    for number, row in table.rows.items():
        try:
            if any(row[len(table.header) :]):
                raise _UnusableRow("it has more cells than the header; a cell that holds the separator needs quotes")
            usable.append({"row": number, **_judgment({name: row[index] for name, index in used.items()}, find)})
        except _UnusableRow as reason:
            unusable.append({"row": number, "reason": str(reason)})
    if not usable:
        examples = "; ".join(f"row {entry['row']}: {entry['reason']}" for entry in unusable[:3])
        raise InputError(
            f"No row of {path} can be used ({examples}). Check the columns, and that {document.name!r} is the text "
            "that the participants read; --text names another."
        )
    others = _other_columns(table, set(used.values()), [entry["row"] for entry in usable])
    return Judgments(pd.concat([pd.DataFrame(usable), others], axis="columns"), len(table.rows), unusable)


def _read_columns(path: Path, columns: dict[str, str], encoding: str | None) -> tuple[Table, dict[str, int]]:
    """The table, and the index of each column that we read."""
    if unknown := sorted(set(columns) - set(_INPUTS)):
        raise InputError(f"There is no column {unknown[0]!r} to map. Choose from {', '.join(_INPUTS)}.")
    names = {name: columns.get(name, name) for name in _INPUTS}
    # A column that the user names must be there; otherwise a response outranks its score.
    answers = [name for name in ("response", "correct") if name in columns][:1] or ["response", "correct"]
    needed = [*([names[name]] for name in _INPUTS[:3]), [names[name] for name in answers]]
    remedy = "Rename the columns, or map their names with the command's options."
    table = read_table(path, needed, remedy=remedy, encoding=encoding)
    answer = next(name for name in answers if table.column(names[name]) is not None)
    used = {name: index for name in (*_INPUTS[:3], answer) if (index := table.column(names[name])) is not None}
    if len(set(used.values())) < len(used):
        raise InputError(f"One column of {path} is mapped to two of {', '.join(used)}. Give each its own column.")
    return table, used


def _judgment(cells: dict[str, str], find: Callable[[str], list[tuple[int, int]]]) -> dict[str, Any]:
    for name, cell in cells.items():
        if not normalise(cell):
            raise _UnusableRow(f"{name} is empty")
    spans = []
    for name in ("segment_a", "segment_b"):
        places = find(cells[name]) or find(without_html(cells[name]))
        if not places:
            raise _UnusableRow(f"{name} is not found in the text")
        if len(places) > 1:
            raise _UnusableRow(f"{name} occurs {'twice' if len(places) == 2 else f'{len(places)} times'} in the text")
        spans += places
    (start_a, stop_a), (start_b, stop_b) = spans
    if start_a < stop_b and start_b < stop_a:
        raise _UnusableRow("the two segments overlap")
    a_is_first = start_a < start_b
    response = _response(cells, a_is_first)
    return {
        "participant": normalise(cells["participant"]),
        "position_a": start_a,
        "position_b": start_b,
        "words_a": stop_a - start_a,
        "words_b": stop_b - start_b,
        "response": response,
        "a_is_first": a_is_first,
        "correct": (response == "A") == a_is_first,
    }


def _response(cells: dict[str, str], a_is_first: bool) -> str:
    if "response" in cells:
        response = _RESPONSES.get(normalise(cells["response"]).casefold().replace(" ", "").replace("_", ""))
        if response is None:
            raise _UnusableRow(f"response is {cells['response'][:40]!r}, not A or B")
        return response
    correct = truth(cells["correct"])
    if correct is None:
        raise _UnusableRow(f"correct is {cells['correct'][:40]!r}, not 1, 0, true or false")
    return "A" if correct == a_is_first else "B"


def _other_columns(table: Table, used: set[int], rows: list[int]) -> pd.DataFrame:
    others: dict[str, pd.Series] = {}
    taken = set(map(column_key, _RESERVED))  # by key, since SQL engines read Parquet without regard to case
    for index, heading in enumerate(table.header):
        cells = [table.rows[number][index] for number in rows]
        if index in used or not (heading or any(cells)):
            continue
        name = normalise(heading) or f"column_{index + 1}"
        while column_key(name) in taken:
            name = f"file_{name}"
        taken.add(column_key(name))
        others[name] = typed_column(cells, table.delimiter)
    return pd.DataFrame(others, index=range(len(rows)))
