"""The figures' look. Colours are Okabe and Ito's, and a series always has a shape too, for print in grey."""

from collections.abc import Iterable
from itertools import cycle
from typing import NamedTuple

from reinstate._figures.parts import Spec

BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
INK, GREY, PALE = "#222222", "#777777", "#b5b5b5"
DIVERGING = ["#7f3b08", "#e08214", "#f7f7f7", "#4393c3", "#053061"]
SEQUENTIAL = ["#f7f7f7", "#4393c3", "#053061"]


class Look(NamedTuple):
    colour: str
    shape: str = "circle"


Looks = dict[str, Look]  # by the series' name, in the legend's order

_SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross")
_DISTINCT = (BLUE, ORANGE, GREEN, PINK, SKY, RED, INK)  # one more than the shapes, so that pairs repeat late


def looks_for(names: Iterable[str]) -> Looks:
    return dict(zip(dict.fromkeys(names), map(Look, cycle(_DISTINCT), cycle(_SHAPES)), strict=False))


_TEXT = {"labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": "normal", "labelColor": INK, "titleColor": INK}

CONFIG: Spec = {
    # vl-convert lays text out in Liberation Sans, which it carries; the others have the same widths.
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",
    "background": "white",
    "padding": 8,
    "view": {"stroke": None},
    "concat": {"spacing": 26},
    "title": {"fontSize": 12, "anchor": "start", "frame": "group", "color": INK, "offset": 8, "subtitleColor": GREY},
    "axis": _TEXT | {"grid": False, "domainColor": GREY, "tickColor": GREY, "titlePadding": 7, "labelLimit": 300},
    "legend": _TEXT | {"orient": "bottom", "labelLimit": 520, "symbolOpacity": 1, "symbolSize": 60, "offset": 12},
    "text": {"fontSize": 10, "color": INK},
}
