"""One figure as SVG, PDF, PNG and CSV."""

import json
import re

import pandas as pd

from reinstate._figures.charts import CONFIG
from reinstate._figures.parts import Figure

FORMATS = ("pdf", "svg", "png", "csv")
PNG_SCALE = 3  # 300 dots an inch, for a figure 700 wide printed across 7 inches

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ESCAPED_NOT_XML = re.compile(r"(\\\\)|\\u00[01][0-9a-f]|\\[bf]")  # the same in JSON, past escaped backslashes
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_PATH = re.compile(r"<path [^<>]*>")
_MARK_ROLE = re.compile(r' role="graphics-symbol" aria-roledescription="[^"]*"')
_TRANSLATION = re.compile(r'transform="translate\(([-0-9.e]+),([-0-9.e]+)\)"')


def export(figure: Figure) -> dict[str, bytes]:
    """The figure's files, by their names. The chart is laid out once, so that all show the same."""
    import vl_convert  # here, so that a compute node can do without it

    spec = json.dumps(figure.chart | {"config": CONFIG}, ensure_ascii=False, allow_nan=False)
    spec = printable(_ESCAPED_NOT_XML.sub(lambda match: match[1] or "\ufffd", spec))
    svg = _PATH.sub(_shortened, vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]))
    contents = {
        "svg": svg.encode(),
        "pdf": vl_convert.svg_to_pdf(svg),
        "png": vl_convert.svg_to_png(svg, scale=PNG_SCALE),
        "csv": _csv(figure.data),
    }
    return {f"{figure.name}.{suffix}": contents[suffix] for suffix in FORMATS}


def printable(text: str) -> str:
    """Replace what XML or UTF-8 cannot hold, as a file's name can."""
    return _NOT_XML.sub("\ufffd", text)


def _shortened(path: re.Match[str]) -> str:
    """A page can hold 70,000 marks, and none needs its place to 15 digits."""
    tag = _MARK_ROLE.sub("", path[0])
    return _TRANSLATION.sub(lambda at: f'transform="translate({float(at[1]):.2f},{float(at[2]):.2f})"', tag)


def _csv(data: pd.DataFrame) -> bytes:
    texts = {name: data[name].map(_as_text) for name in data if not pd.api.types.is_numeric_dtype(data[name])}
    return printable(data.assign(**texts).to_csv(index=False, lineterminator="\r\n")).encode()


def _as_text(value: object) -> object:
    """A spreadsheet would run a cell such as =1+1, unless an apostrophe marks it as text."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
