"""What commands print: results on standard output, all else on standard error."""

import shlex
import shutil
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from reinstate import _report
from reinstate._errors import InputError
from reinstate._progress import tell

if TYPE_CHECKING:
    from reinstate._run.folder import RunFolder

INVOCATION: list[str] = []


def command_line() -> str:
    return shlex.join(["reinstate", *INVOCATION]).encode(errors="backslashreplace").decode()


def paragraph(text: str, indent: str = "") -> None:
    width = min(shutil.get_terminal_size().columns, 110) if sys.stdout.isatty() else sys.maxsize
    print(textwrap.fill(text, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False))


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        tell("Stopped. Repeat the command to go on from here.")
        raise


def conclude(run: "RunFolder", report: bool = False) -> None:
    """Prints the findings, and writes the report if it is wanted or an older one is there."""
    from reinstate._experiments.summary import findings, missing_steps

    print(run.manifest.model.name)
    for finding in findings(run):
        if finding.verdict != "not_run":
            print(f"\n{finding.question}")
            paragraph(finding.text, "  ")
    if run.manifest.notes:
        print("\nNotes")
        for note in run.manifest.notes:
            paragraph(note, "  ")
    if missing := missing_steps(run):
        print("\nSteps that have not run")
        for description, command in missing.items():
            print(f"  {description}: {command}")
    print(f"\nRun folder: {run.path}")
    if report or run.has("report.html"):
        write_report([run.path], None, optional=True)
    else:
        print(f"For a report: reinstate report {shlex.quote(str(run.path))}")


def write_report(folders: list[Path], out: Path | None, optional: bool = False) -> None:
    try:
        print(f"Report: {_report.write_report(folders, out)}")
    except ModuleNotFoundError as error:
        command = shlex.join(["reinstate", "report", *map(str, folders)])
        message = f"The report was not written, for lack of {error.name}. Run `{command}` where that is installed."
        if not optional:
            raise InputError(message) from error
        tell(message)
