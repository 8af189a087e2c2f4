"""Runs the command in this process, and compares run folders."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pandas as pd

from reinstate._cli import main


class Usual(str):
    """A flag that gives way if a test names it again. The command itself would refuse the two."""


def usual(*arguments):
    return tuple(Usual(each) if str(each).startswith("--") else each for each in arguments)


SMALL = usual("--model", "planted", "--max-words", 500, "--segments", 12, "--pairs", 10, "--device", "cpu")


class Result(NamedTuple):
    status: int
    out: str
    err: str


def words_of(arguments):
    words = [str(argument) for argument in arguments]
    for place in reversed(range(len(words))):
        if isinstance(arguments[place], Usual) and arguments[place] in arguments[place + 1 :]:
            del words[place : place + 2]
    return words


def invoke(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main(words_of(arguments))
        except SystemExit as end:
            return Result(end.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("The command did not exit.")


def succeed(*arguments):
    result = invoke(*arguments)
    assert result.status == 0, result.err
    return result.out


def refusal(*arguments):
    """The one line that bad input gets."""
    result = invoke(*arguments)
    assert (result.status, result.out) == (2, "")
    assert result.err.count("Error: ") == 1
    assert result.err.splitlines()[-1].startswith("Error: ")
    return result.err.splitlines()[-1]


def assert_same_tables(found, expected):
    names = sorted(path.relative_to(expected) for path in expected.rglob("*.parquet"))
    assert names
    assert sorted(path.relative_to(found) for path in found.rglob("*.parquet")) == names
    for name in names:
        tables = [pd.read_parquet(folder / name) for folder in (found, expected)]
        # Rounding depends on the batches, and can swap two segments' ranks, which moves a τ by a whole step.
        ranked = tables[0].filter(regex="^(tau_|ridge_|trs)").columns
        pd.testing.assert_frame_equal(*(table[ranked] for table in tables), atol=0.035, obj=str(name))
        gaps = (tables[0][ranked] - tables[1][ranked]).abs()
        assert gaps.sum().sum() <= 1e-3 * gaps.size, name  # but such swaps are few
        pd.testing.assert_frame_equal(*(table.drop(columns=ranked) for table in tables), atol=1e-3, obj=str(name))
