"""People's answers to "which segment came first?", with each pair placed in its text.

A row names its pair by the number of one of the run's trials, or by its segments. A segment is found even though its
punctuation, spacing or letter case has changed.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from reinstate._errors import InputError
from reinstate._tables.table import Table, column_key, read_table, truth, typed_column, whole_number, without_html
from reinstate._text import Document
from reinstate._text.normalise import normalise
from reinstate._text.search import SegmentFinder

_SEGMENTS = ("segment_a", "segment_b")
INPUTS = ("participant", *_SEGMENTS, "trial", "response", "correct")
# Our own columns, here and in humans.parquet.
_RESERVED = {
    *("row", "participant", "position_a", "position_b", "words_a", "words_b", "response", "a_is_first", "correct"),
    *("pair", "segment_words", "distance_words", "bin_low", "bin_high", "logp_a", "logp_b"),
    *("model_answer", "model_correct", "model_margin"),
}
_RESPONSES = {"a": "A", "b": "B", "segmenta": "A", "segmentb": "B"}
_TOO_WIDE = "it has more cells than the header; a cell that holds the separator needs quotes"
_COUNTED = 4  # this many consecutive trial numbers are unlikely to be a list's


class Sheet(NamedTuple):
    """One file's table."""

    name: str
    table: Table
    used: dict[str, int]  # the index of each column that we read


@dataclass(frozen=True, eq=False)
class Judgments:
    """Every row read is either in `table` or in `unusable`, under the number that a spreadsheet shows for it.

    With several files both name the `file` too, and with several texts the table names the `document`.
    """

    table: pd.DataFrame
    unusable: list[dict[str, Any]]  # row, reason
    recognised: int  # rows that show one of the run's own trials
    doubts: list[str]  # sentences on what may be a mistake


class _Place(NamedTuple):
    document: str
    position_a: int
    position_b: int
    words_a: int
    words_b: int


class _UnusableRow(Exception):
    """Its message is the reason."""


def read_sheets(
    paths: Sequence[Path], columns: Mapping[str, str] = {}, coded: bool = False, encoding: str | None = None
) -> tuple[list[Sheet], list[str]]:
    """Read CSV, TSV or xlsx files with a row per judgment. `columns` maps our column names to theirs.

    A file that only repeats another, as a second download does, is left out. The second list says so.
    """
    if unknown := sorted(set(columns) - set(INPUTS)):
        raise InputError(f"There is no column {unknown[0]!r} to map. Choose from {', '.join(INPUTS)}.")
    paths = sorted({path.expanduser().resolve(): path.expanduser() for path in paths}.values())
    alike = len({path.name for path in paths}) < len(paths)
    sheets = [Sheet(str(path) if alike else path.name, *_read(path, columns, coded, encoding)) for path in paths]
    holders: dict[tuple[str, ...], set[str]] = defaultdict(set)
    repeats = {}
    for sheet in sorted(sheets, key=lambda sheet: (-len(sheet.table.rows), len(sheet.name))):
        rows = {tuple(row) for row in sheet.table.rows.values()}
        if originals := set.intersection(*(holders[row] for row in rows)):
            repeats[sheet.name] = f"{sheet.name} is left out, since {min(originals)} holds all of its rows."
            continue
        for row in rows:
            holders[row].add(sheet.name)
    return [sheet for sheet in sheets if sheet.name not in repeats], list(repeats.values())


def _read(path: Path, columns: Mapping[str, str], coded: bool, encoding: str | None) -> tuple[Table, dict[str, int]]:
    names = {name: columns.get(name, name) for name in INPUTS}
    # A column that the user names must be there. Otherwise a response outranks its score, and segments outrank
    # `trial`, which in most programs' files is just a counter.
    named = [name for name in ("response", "correct") if name in columns]
    answers = ["response"] if coded else named[:1] or ["response", "correct"]
    if "trial" in columns:
        shown = [["trial"]]
    else:
        shown = [[name] if columns.keys() & _SEGMENTS else [name, "trial"] for name in _SEGMENTS]
    needed = [["participant"], *shown, answers]
    remedy = "Rename the columns, or map their names with the command's options."
    table = read_table(path, [[names[name] for name in each] for each in needed], remedy=remedy, encoding=encoding)
    chosen = [next(name for name in each if table.column(names[name]) is not None) for each in needed]
    if "trial" in chosen and (lone := set(chosen) & set(_SEGMENTS)):
        raise InputError(f"{path} has the column {lone.pop()!r} without the other segment. {remedy}")
    used = {name: index for name in chosen if (index := table.column(names[name])) is not None}
    if len(set(used.values())) < len(used):
        raise InputError(f"One column of {path} is mapped to two of {', '.join(used)}. Give each its own column.")
    return table, used


def answer_codes(given: str) -> dict[str, str]:
    """From the codes for A and for B, with a comma between."""
    codes = [_code(each) for each in given.split(",")]
    if len(codes) != 2 or not all(codes) or codes[0] == codes[1]:
        raise InputError(f"--answers cannot be {given!r}. Give the code for A and then that for B, as in 0,1 or f,j.")
    return dict(zip(codes, "AB", strict=True))


def _code(cell: str) -> str:
    cell = normalise(cell)
    number = whole_number(cell)  # pandas writes 1.0 where a column has gaps
    return cell.casefold().replace(" ", "").replace("_", "") if number is None else str(number)


def place_judgments(
    sheets: Sequence[Sheet],
    texts: Sequence[Document],
    trials: pd.DataFrame | None = None,
    codes: Mapping[str, str] | None = None,
) -> Judgments:
    """`trials` are the run's own, and `codes` those of `answer_codes`. The table is empty if no row can be used."""
    finder, tables, unusable, doubts = _PairFinder(texts, trials), [], [], []
    several = {"file": len(sheets) > 1, "document": len(texts) > 1}
    for name, table, used in sheets:
        usable, origin = [], {"file": name} if several["file"] else {}
        for number, row in table.rows.items():
            try:
                if any(row[len(table.header) :]):
                    raise _UnusableRow(_TOO_WIDE)
                cells = {column: row[index] for column, index in used.items()}
                usable.append({**origin, "row": number, **_judgment(cells, finder, codes)})
            except _UnusableRow as reason:
                unusable.append({**origin, "row": number, "reason": str(reason)})
        if not usable:
            continue
        ours = pd.DataFrame(usable).drop(columns=[] if several["document"] else "document")
        read = {index for column, index in used.items() if column != "trial"}
        tables.append(ours.join(_other_columns(table, read, ours)))
        if "trial" in used and _counts_up(ours, table, used["trial"]):
            doubts.append(
                f"The trials of {name} count up one by one. They are taken as the run's own numbers, as in lists.csv "
                "and trials.parquet; if they are only the order of showing, the results are wrong."
            )
    found = _joined(tables)
    return Judgments(found, unusable, finder.recognised, doubts + (_shared_labels(found) if tables[1:] else []))


def row_name(fault: Mapping[str, Any]) -> str:
    """An entry of `unusable`, as "3" or "3 of people.csv"."""
    return f"{fault['row']} of {fault['file']}" if "file" in fault else str(fault["row"])


class _PairFinder:
    def __init__(self, texts: Sequence[Document], trials: pd.DataFrame | None) -> None:
        self.recognised, self._names = 0, [text.name for text in texts]
        finder_of = cache(lambda index: SegmentFinder(texts[index]))
        self._find = cache(lambda index, segment: finder_of(index).find(segment))
        self._by_number: dict[int | None, _Place] = {}
        self._by_segments: dict[tuple[str, ...], set[_Place]] = defaultdict(set)
        for row in () if trials is None else trials[trials["document"].isin(self._names)].itertuples():
            place = _Place(row.document, row.position_a, row.position_b, row.segment_words, row.segment_words)
            self._by_number[row.trial] = place
            self._by_segments[_as_saved(row.segment_a, row.segment_b)].add(place)

    def by_number(self, cell: str) -> _Place:
        if (place := self._by_number.get(whole_number(cell))) is None:
            raise _UnusableRow(f"trial {cell[:40]!r} is not among this run's trials of the text that people read")
        self.recognised += 1
        return place

    def by_segments(self, cells: Mapping[str, str]) -> _Place:
        a, b = cells["segment_a"], cells["segment_b"]
        if len(own := self._by_segments.get(_as_saved(a, b), ())) == 1:
            self.recognised += 1
            return next(iter(own))
        first, second = self._places("segment_a", a), self._places("segment_b", b)
        if not (holding := [index for index in first if index in second]):
            raise _UnusableRow("the two segments are from different texts")
        if len(holding) > 1:
            raise _UnusableRow(f"both segments stand in {len(holding)} of the texts")
        for name, places in zip(_SEGMENTS, (first[holding[0]], second[holding[0]]), strict=True):
            if (times := len(places)) > 1:
                raise _UnusableRow(f"{name} occurs {'twice' if times == 2 else f'{times} times'} in the text")
        [(start_a, stop_a)], [(start_b, stop_b)] = first[holding[0]], second[holding[0]]
        if start_a < stop_b and start_b < stop_a:
            raise _UnusableRow("the two segments overlap")
        return _Place(self._names[holding[0]], start_a, start_b, stop_a - start_a, stop_b - start_b)

    def _places(self, column: str, cell: str) -> dict[int, list[tuple[int, int]]]:
        """By the index of each text that holds the segment."""
        for segment in (cell, without_html(cell)):
            if found := {k: places for k in range(len(self._names)) if (places := self._find(k, segment))}:
                return found
        raise _UnusableRow(f"{column} is not found in the text")


def _as_saved(*segments: str) -> tuple[str, ...]:
    """Without the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return tuple(normalise(segment).lstrip("'") for segment in segments)


def _judgment(cells: dict[str, str], finder: _PairFinder, codes: Mapping[str, str] | None) -> dict[str, Any]:
    for name, cell in cells.items():
        if not normalise(cell):
            raise _UnusableRow(f"{name} is empty")
    place = finder.by_number(cells["trial"]) if "trial" in cells else finder.by_segments(cells)
    a_is_first = place.position_a < place.position_b
    response = _response(cells, a_is_first, codes)
    return {
        "participant": normalise(cells["participant"]),
        **place._asdict(),
        "response": response,
        "a_is_first": a_is_first,
        "correct": (response == "A") == a_is_first,
    }


def _response(cells: dict[str, str], a_is_first: bool, codes: Mapping[str, str] | None) -> str:
    if "response" in cells:
        if response := (codes or _RESPONSES).get(_code(cells["response"])):
            return response
        expected = " or ".join(codes) if codes else "A or B; --answers gives other codes"
        raise _UnusableRow(f"response is {cells['response'][:40]!r}, not {expected}")
    correct = truth(cells["correct"])
    if correct is None:
        raise _UnusableRow(f"correct is {cells['correct'][:40]!r}, not 1, 0, true or false")
    return "A" if correct == a_is_first else "B"


def _other_columns(table: Table, used: set[int], ours: pd.DataFrame) -> pd.DataFrame:
    others: dict[str, pd.Series] = {}
    taken = set(map(column_key, {*_RESERVED, *ours}))  # by key, since SQL engines read Parquet without regard to case
    for index, heading in enumerate(table.header):
        cells = [table.rows[number][index] for number in ours["row"]]
        if index in used or not (heading or any(cells)):
            continue
        name = normalise(heading) or f"column_{index + 1}"
        while column_key(name) in taken:
            name = f"file_{name}"
        taken.add(column_key(name))
        others[name] = typed_column(cells, table.delimiter)
    return pd.DataFrame(others, index=ours.index)


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """A column that holds numbers in one file and text in another becomes text."""
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    mixed = [name for name in table if pd.api.types.infer_dtype(table[name]).startswith("mixed")]
    return table.astype(dict.fromkeys(mixed, "string"))


def _counts_up(ours: pd.DataFrame, table: Table, column: int) -> bool:
    numbers = pd.Series([whole_number(table.rows[number][column]) for number in ours["row"]])
    steps = numbers.groupby(ours["participant"]).diff().dropna()
    return len(steps) >= _COUNTED - 1 and (steps == 1).mean() > 0.5


def _shared_labels(table: pd.DataFrame) -> list[str]:
    """Two people who were given one number, or one person who sat twice."""
    keys = [name for name in ("participant", "document", "position_a", "position_b") if name in table]
    files = table.groupby(keys)["file"].nunique()
    if labels := ", ".join(files[files > 1].index.unique("participant")):
        return [f"These participants answer the same trials in several files, and count as one person each: {labels}."]
    return []
