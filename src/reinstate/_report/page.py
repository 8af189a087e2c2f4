"""Fills the templates, and puts a page and its figures on the disk, replacing only what an earlier report wrote.

A page holds its own styles, scripts and figures, and asks for nothing else. The figures' folder holds a record of the
page that it belongs to, and of each file's hash, so a file that the user added or edited is never replaced or deleted.
"""

import base64
import hashlib
import json
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from reinstate._atomic import write_atomically
from reinstate._errors import InputError
from reinstate._figures.engine import CannotDraw
from reinstate._figures.export import export, printable, size_of, spreadsheet_csv
from reinstate._figures.parts import Figure, Section, Table
from reinstate._notes import note
from reinstate._run.folder import RunFolder

SIGNATURE = '<meta name="generator" content="reinstate">'
VERDICTS = {"yes": "Yes", "no": "No", "unclear": "Unclear", "untested": "Not testable", "not_run": "Not run"}

# Anchored in a tag, which a user's text can never open.
_SVG_IDS = re.compile(r'<(?:clipPath|linearGradient) id="|<[^<>]* (?:fill|clip-path)="url\(#')
# A finding puts a command between backticks. Any backtick in the name of a folder is inside the shell's quotes.
_COMMAND = re.compile(r"""`(reinstate (?:'[^']*'|"'"|[^`'])*)`""")
RECORD = ".written.json"
_DOWNLOADS = {"pdf": "application/pdf", "csv": "text/csv"}
_LARGEST_DOWNLOAD = 200_000  # bytes; with thousands of heads, larger files would double the page


class Page(NamedTuple):
    template: str
    title: str
    sections: Sequence[Section]
    values: dict[str, Any]  # whatever else the template shows
    opening: Figure | None = None  # stands before all else

    @property
    def figures(self) -> list[Figure]:
        parts = [self.opening, *(part for section in self.sections for part in section.parts)]
        return [part for part in parts if isinstance(part, Figure)]


def render(template: str, **values: Any) -> str:
    """Any page that extends templates/base.html, which needs a `title`."""
    return printable(_environment().get_template(template).render(**values))


def render_page(page: Page, files: dict[str, bytes], figures_folder: str, undrawn: str = "") -> str:
    """`undrawn` says why `files` hold no drawings, if they do not."""
    drawings = {figure.name: _inline(figure.name, files) for figure in page.figures}
    shared = {"title": page.title, "sections": page.sections, "drawings": drawings, "figures_folder": figures_folder}
    return render(page.template, opening=page.opening, undrawn=undrawn, **shared, **page.values)


def _inline(name: str, files: dict[str, bytes]) -> dict[str, Any]:
    """A figure as the page holds it. Its downloads are inside the page too, so that they work in a copy."""
    downloads = {}
    for suffix, kind in _DOWNLOADS.items():
        content = files.get(f"{name}.{suffix}")
        if content and len(content) <= _LARGEST_DOWNLOAD:
            downloads[suffix] = f"data:{kind};base64,{base64.b64encode(content).decode()}"
    if f"{name}.svg" not in files:
        return {"svg": None, "downloads": downloads}
    # Every SVG numbers its gradients from zero; in one page they need names of their own.
    svg = _SVG_IDS.sub(lambda match: f"{match[0]}{name}-", files[f"{name}.svg"].decode())
    return {"svg": Markup(svg), "width": size_of(svg)[0], "downloads": downloads}


def link(target: Path, page: Path) -> str | None:
    """The address of a file as seen from the page, or None if the file is not there."""
    if not target.is_file():
        return None
    return quote(os.fsencode(os.path.relpath(target.resolve(), page.parent.resolve())))


def _with_commands(text: str) -> Markup:
    parts = _COMMAND.split(text)  # every second is a command
    return Markup().join(Markup("<code>%s</code>") % part if k % 2 else part for k, part in enumerate(parts))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("reinstate._report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"signature": Markup(SIGNATURE), "verdicts": VERDICTS}
    environment.filters["with_commands"] = _with_commands
    environment.tests["figure"] = lambda part: isinstance(part, Figure)
    environment.tests["table"] = lambda part: isinstance(part, Table)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def page_path(folders: Sequence[Path], out: Path | None) -> Path:
    """Where the page of these runs goes. In a run's folder, report.html is that run's own."""
    default = Path(folders[0]) / "report.html" if len(folders) == 1 else Path("report.html")
    if len(folders) > 1 and RunFolder(".").exists:
        default = Path("comparison.html")
    path = Path(out or default)
    is_own = [Path(folder).resolve() for folder in folders] == [path.parent.resolve()]
    if path.name == "report.html" and RunFolder(path.parent).exists and not is_own:
        raise InputError(f"{path} is kept for the report of the run in that folder. Give --out another name.")
    check_page(path, named_by_user=out is not None)
    return path


def check_page(path: Path, *, named_by_user: bool) -> None:
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"{path} cannot hold the report, which is one HTML file. Give --out a name that ends in .html."
        )
    if not named_by_user and path.is_file() and SIGNATURE.encode() not in _read(path)[:1000]:
        raise InputError(f"{path} is not a report of ours, and would be replaced. Move it, or name a file with --out.")


def publish(page: Page, path: Path) -> None:
    undrawn = ""
    try:
        files = {name: content for figure in page.figures for name, content in export(figure).items()}
    except CannotDraw as error:
        files = {f"{figure.name}.csv": spreadsheet_csv(figure.data) for figure in page.figures}
        undrawn = f"The report has its findings, tables and CSV files, but no drawings. {error}"
        note(undrawn)
    folder = _figures_folder(path)
    html = render_page(page, files, folder.relative_to(path.parent).as_posix(), undrawn)
    _replace_figures(folder, files, path.name)
    write_atomically(path, html.encode())


def _figures_folder(page: Path) -> Path:
    """`figures/`, unless another page links to the files there: it must not come to show this run's numbers."""
    shared = page.parent / "figures"
    own = shared / page.name.replace(".", "-")
    owner = _record(shared)["page"]
    taken = owner not in (None, page.name) and (page.parent / owner).is_file()
    return own if taken or (own / RECORD).is_file() else shared


def _replace_figures(folder: Path, files: dict[str, bytes], page: str) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, where the figures need a folder. Move it, or use --out to go elsewhere.")
    known = _record(folder)["files"]
    new = {name: [_hash(content)] for name, content in files.items()}
    present = {file.name: file for file in folder.glob("*") if file.is_file() and file.name in known | new}
    found = {name: _hash(_read(file)) for name, file in present.items()}
    ours = {name: [digest] for name, digest in found.items() if digest in known.get(name, []) + new.get(name, [])}
    if theirs := sorted(found.keys() & new.keys() - ours.keys()):
        raise InputError(
            f"{folder / theirs[0]} was added or edited by hand, and the report would replace it. "
            "Rename it, or use --out to write the report elsewhere."
        )
    # Recorded first, so that after a crash both the old and the new files are known to be ours.
    _write_record(folder, page, {name: ours.get(name, []) + new.get(name, []) for name in ours | new})
    for name, content in files.items():
        write_atomically(folder / name, content)
    for name in ours.keys() - new.keys():
        present[name].unlink()
    _write_record(folder, page, new)


def _record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return {"page": str(record["page"]), "files": dict(record["files"])}
    except (OSError, ValueError, KeyError, TypeError):
        return {"page": None, "files": {}}


def _write_record(folder: Path, page: str, files: dict[str, list[str]]) -> None:
    write_atomically(folder / RECORD, json.dumps({"page": page, "files": files}, indent=1).encode())


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}. Fix its permissions, or use --out.") from error


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
