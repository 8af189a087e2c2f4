from pathlib import Path
from typing import Annotated

import typer

from reinstate._errors import InputError
from reinstate._run.flags import Given, with_settings
from reinstate._run.steps import Request

_COLUMNS = ("participant", "segment_a", "segment_b", "response", "correct")
Column = Annotated[str | None, typer.Option(metavar="NAME", help="This column's name in your file.")]


@with_settings("encoding")
def humans(
    given: Given,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, TSV or xlsx, with a row per judgment.")],
    text: Annotated[str | None, typer.Option(help="The text that people read. By default, the test document.")] = None,
    participant_column: Column = None,
    segment_a_column: Column = None,
    segment_b_column: Column = None,
    response_column: Column = None,
    correct_column: Column = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the judgments that the folder holds.")] = False,
) -> Request:
    """Run the model on the pairs that people judged, and compare."""
    if not file.is_file():
        raise InputError(f"There is no file {file}. Check its path.")
    names = (participant_column, segment_a_column, segment_b_column, response_column, correct_column)
    columns = {column: name for column, name in zip(_COLUMNS, names, strict=True) if name}
    arguments = {"file": file, "text": text, "columns": columns, "encoding": given.get("encoding"), "replace": replace}
    return Request("humans", arguments=arguments)


COMMAND = humans
