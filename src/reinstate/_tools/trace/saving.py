"""Writes a trace as JSON and as a page, side by side."""

import hashlib
import json
import re
import tempfile
import warnings
from pathlib import Path

from reinstate._atomic import write_atomically
from reinstate._errors import InputError
from reinstate._run.traces import FOLDER, Trace, read_trace

_PAGE_SUFFIXES = (".html", ".htm")


def check_out(out: Path) -> None:
    """Only an earlier trace is ever replaced."""
    if out.suffix.lower() in _PAGE_SUFFIXES:
        data = out.with_suffix(".json")
        if (present := [file for file in (out, data) if file.exists()]) and read_trace(data) is None:
            raise InputError(f"{present[0]} is not part of a trace, and would be replaced. Choose another --out.")
    elif out.is_file() or (out.suffix.lower() == ".json" and not out.is_dir()):
        raise InputError(f"{out} can hold no page. Give --out a folder, or a name that ends in .html.")


def save(trace: Trace, run: Path, out: Path | None) -> Path:
    """Returns the page, or the JSON where there is no page. A folder that cannot be written costs only a warning."""
    content = (json.dumps(trace, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode(errors="replace")
    stem = re.sub(r"\W+", "-", trace["document"]["name"]).strip("-")[:40] or "trace"
    name = f"{stem}-{hashlib.sha256(content).hexdigest()[:8]}.html"
    page = out if out and out.suffix.lower() in _PAGE_SUFFIXES else (out or run / FOLDER) / name
    try:
        write_atomically(page.with_suffix(".json"), content)
    except (InputError, OSError):
        refused, page = page.parent, Path(tempfile.mkdtemp(prefix="reinstate-")) / page.name
        write_atomically(page.with_suffix(".json"), content)
        warnings.warn(
            f"{refused} cannot be written, so the trace is in {page.parent}. --out names a place.", stacklevel=2
        )
    try:
        from reinstate._report.traces import trace_page
    except ModuleNotFoundError as error:
        warnings.warn(f"The page was not written, for lack of {error.name}. Install it, and repeat.", stacklevel=2)
        return page.with_suffix(".json")
    write_atomically(page, trace_page(trace).encode())
    return page
