"""Fill the templates. A page holds its own styles, scripts and figures, and asks for nothing else."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from reinstate._figures.export import FORMATS, printable
from reinstate._figures.parts import Figure, Section, Table

SIGNATURE = '<meta name="generator" content="reinstate">'
VERDICTS = {"yes": "Yes", "no": "No", "unclear": "Unclear", "untested": "Not testable", "not_run": "Not run"}

# Anchored in a tag, which a user's text can never open.
_SVG_IDS = re.compile(r'<(?:clipPath|linearGradient) id="|<[^<>]* (?:fill|clip-path)="url\(#')


class Page(NamedTuple):
    template: str
    title: str
    sections: Sequence[Section]
    values: dict[str, Any]  # whatever else the template shows

    @property
    def figures(self) -> list[Figure]:
        return [part for section in self.sections for part in section.parts if isinstance(part, Figure)]


def render(template: str, **values: Any) -> str:
    """Any page that extends templates/base.html, which needs a `title`."""
    return printable(_environment().get_template(template).render(**values))


def render_page(page: Page, files: dict[str, bytes], figures_folder: str) -> str:
    drawings = {figure.name: _inline(figure.name, files[f"{figure.name}.svg"].decode()) for figure in page.figures}
    shared = {"title": page.title, "sections": page.sections, "drawings": drawings, "figures_folder": figures_folder}
    return render(page.template, **shared, **page.values)


def _inline(name: str, svg: str) -> dict[str, Any]:
    """Every SVG numbers its gradients from zero; in one page they need names of their own."""
    width = re.search(r' width="([0-9.]+)"', svg)
    assert width is not None
    return {"svg": Markup(_SVG_IDS.sub(lambda match: f"{match[0]}{name}-", svg)), "width": float(width[1])}


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("reinstate._report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"signature": Markup(SIGNATURE), "formats": FORMATS, "verdicts": VERDICTS}
    environment.tests["figure"] = lambda part: isinstance(part, Figure)
    environment.tests["table"] = lambda part: isinstance(part, Table)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment
