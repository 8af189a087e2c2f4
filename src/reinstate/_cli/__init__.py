"""The `reinstate` command: arguments and messages only. Commands import their work lazily, so `--help` is quick."""

import functools
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from reinstate._cli import adding, bench, looking, studies, train
from reinstate._cli.output import INVOCATION
from reinstate._errors import InputError
from reinstate._progress import tell

_ONE_TEXT = ("--fit", "--booksort")

app = typer.Typer(
    help="Can a language model tell which of two passages came first, and which attention head recovers that?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _module in (studies, adding, looking, train, bench):
    for _command in _module.COMMANDS:
        app.command()(_command)


@app.callback(invoke_without_command=True)
def _options(show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if show_version:
        print(version("reinstate"))
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    INVOCATION[:] = sys.argv[1:] if arguments is None else arguments
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a batch job's locale is often ASCII
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        _refuse_a_second_text()
        with warnings.catch_warnings():
            once = functools.cache(tell)  # each chunk of a step may give the same note
            warnings.showwarning = lambda message, *_, **__: once(f"Warning: {message}")
            app(list(INVOCATION), prog_name="reinstate")
    except InputError as error:
        tell(f"Error: {error}")
        sys.exit(2)


def _refuse_a_second_text() -> None:
    """A flag that is given twice takes its last value. For a text, that would look as if both had been used."""
    flags = [word.partition("=")[0] for word in INVOCATION]
    starts_a_run = INVOCATION[:1] in ([command.__name__] for command in studies.COMMANDS)
    if repeated := [flag for flag in (*_ONE_TEXT, *(() if starts_a_run else ["--text"])) if flags.count(flag) > 1]:
        raise InputError(f"{repeated[0]} is given more than once, and takes one text. Run the command once for each.")
