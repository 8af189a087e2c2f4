"""The few Vega-Lite pieces from which every figure is built.

A layer's rows may have a column `tip`, the text shown on hover. A tip that opens with a head's name and a
colon also makes the mark open that head's plots. Colours are Okabe and Ito's, and a series always has a shape
too, for print in grey.
"""

import json
from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

Spec = dict[str, Any]  # a Vega-Lite chart, or a part of one

BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#d55e00"
PINK = "#cc79a7"
SKY = "#56b4e9"
INK = "#222222"
GREY = "#777777"
PALE = "#b5b5b5"
DIVERGING = ["#7f3b08", "#e08214", "#f7f7f7", "#4393c3", "#053061"]
SEQUENTIAL = ["#f7f7f7", "#4393c3", "#053061"]
WIDEST = 690  # printed across 7 inches, such a figure has labels of 8 points
WIDTH = 235  # of a panel, so that two fit in a row
HEIGHT = 190
DOTS = (1, 2)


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
    "padding": 4,
    "view": {"stroke": None},
    "concat": {"spacing": 16},
    "title": {"fontSize": 12, "anchor": "start", "frame": "group", "color": INK, "offset": 8, "subtitleColor": GREY},
    "axis": _TEXT | {"grid": False, "domainColor": GREY, "tickColor": GREY, "titlePadding": 7, "labelLimit": 160},
    "axisX": {"labelSeparation": 5},
    "legend": _TEXT | {"orient": "bottom", "labelLimit": 520, "symbolOpacity": 1, "symbolSize": 60, "offset": 12},
    "text": {"fontSize": 11, "color": INK},
}


def quantity(field: str, title: str | None, domain: Sequence[float] | None = None, **axis: Any) -> Spec:
    scale = {"zero": False, "nice": False} | ({"padding": 18} if domain is None else {"domain": list(domain)})
    return {"field": field, "type": "quantitative", "scale": scale, "axis": {"title": title, "tickCount": 5} | axis}


def logarithmic(field: str, title: str, values: pd.Series, most_ticks: int = 12) -> Spec:
    """An axis of distances, with ticks at round numbers."""
    low = values.min() / 1.3
    high = values.max() * 1.3
    for steps in ((1, 2, 5), (1, 3), (1,)):
        round_numbers = [step * 10**power for power in range(7) for step in steps]
        ticks = [at for at in round_numbers if low <= at <= high]
        if len(ticks) <= most_ticks:
            break
    axis = quantity(field, title, (low, high), format=",d", values=ticks, tickCount=100)
    return axis | {"scale": axis["scale"] | {"type": "log"}}


def category(field: str, title: str | None, order: Iterable[str], width: float = WIDTH) -> Spec:
    """A horizontal axis of names, which slant only if they would collide."""
    names = list(dict.fromkeys(order))
    fits = 6.8 * max(map(len, names)) < width / len(names)
    axis = {"title": title, "labelAngle": 0 if fits else -35}
    return {"field": field, "type": "nominal", "scale": {"type": "point", "domain": names}, "axis": axis}


def accuracy_axis(title: str = "Accuracy") -> Spec:
    return quantity("value", title, (0, 1.02), values=[0, 0.25, 0.5, 0.75, 1], format=".2f")


def alpha_axis(alphas: Iterable[float]) -> Spec:
    title = "α (0 removes the direction, 1 leaves it)"
    # With fewer ticks allowed, 1.75 would be rounded to 1.8.
    return quantity("alpha", title, values=sorted({1, *alphas}), format="~f", tickCount=1000, labelOverlap="greedy")


def layer(rows: pd.DataFrame, mark: Spec, **encoding: Spec) -> Spec:
    if "tip" in rows and mark["type"] in ("point", "rect"):
        encoding["description"] = {"field": "tip"}
    else:
        mark = mark | {"aria": False}
    used = {channel.get("field") for channel in encoding.values()} | {"dodge", "series"}
    columns = [name for name in rows if name in used]
    values = json.loads(rows[columns].to_json(orient="records", double_precision=12))
    return {"data": {"values": values}, "mark": mark, "encoding": encoding}


def panel(
    title: str | None, layers: Sequence[Spec], width: float = WIDTH, height: float = HEIGHT, subtitle: str = ""
) -> Spec:
    drawn = [each for each in layers if each["data"]["values"]]
    spec: Spec = {"layer": drawn, "width": width, "height": height}
    if title:
        spec["title"] = {"text": title, "subtitle": subtitle} if subtitle else {"text": title}
    return spec


def side_by_side(panels: Sequence[Spec], columns: int = 3, **resolve: str) -> Spec:
    """`resolve` says, by channel, whether the panels' scales are "shared" or "independent"."""
    return {"concat": list(panels), "columns": columns, "resolve": {"scale": {"shape": "shared"} | resolve}}


def level(value: float, label: str = "", channel: str = "y", dash: Sequence[int] = (4, 3)) -> list[Spec]:
    """A reference line, such as chance. Its label stands outside the plot, where it hides no data."""
    rows = pd.DataFrame({"level": [value]})
    place = {channel: {"field": "level", "type": "quantitative"}}
    line = layer(rows, {"type": "rule", "color": GREY, "strokeDash": list(dash), "strokeWidth": 0.8}, **place)
    outside = {"x": "width", "dx": 4, "align": "left"} if channel == "y" else {"y": 0, "dy": -6}
    text = layer(rows, {"type": "text", "text": label, "color": GREY} | outside, **place)
    return [line, text] if label else [line]


def diagonal(low: float, high: float) -> Spec:
    ends = {channel: {"field": "end", "type": "quantitative"} for channel in "xy"}
    line = {"type": "line", "color": GREY, "strokeDash": [4, 3], "strokeWidth": 0.8}
    return layer(pd.DataFrame({"end": [low, high]}), line, **ends)


def points(rows: pd.DataFrame, x: Spec, y: Spec, looks: Looks, **mark: Any) -> Spec:
    """A point for each row, in the look of its `series`."""
    longest_name = min(60, max(map(len, looks)))
    entry_width = 30 + 6 * longest_name
    columns = max(1, (WIDEST - 90) // entry_width)
    legend = {"title": None, "columns": columns, "columnPadding": 14}
    colours = {"domain": list(looks), "range": [look.colour for look in looks.values()]}
    shapes = {"domain": list(looks), "range": [look.shape for look in looks.values()]}
    return layer(
        rows,
        {"type": "point", "filled": True, "size": 42, "opacity": 1} | mark,
        x=x,
        y=y,
        fill={"field": "series", "type": "nominal", "scale": colours, "legend": legend},
        shape={"field": "series", "type": "nominal", "scale": shapes, "legend": legend},
    )


def lines(rows: pd.DataFrame, x: Spec, y: Spec, looks: Looks, **mark: Any) -> Spec:
    """A line for each `series`, through its rows in the order given."""
    along = {"detail": {"field": "series"}, "order": {"field": "step", "type": "quantitative"}}
    line = {"type": "line", "strokeWidth": 1.4} | mark
    return _strokes(rows.assign(step=np.arange(len(rows))), looks, line, x=x, y=y, **along)


def estimates(
    rows: pd.DataFrame,
    x: Spec,
    y: Spec,
    looks: Looks,
    *,
    linked: bool = True,
    dodge: float = 5,
    through: Spec | None = None,
) -> list[Spec]:
    """Each row's `value` with a bar from `low` to `high`. Series stand `dodge` pixels apart, so that bars show.

    `through` holds the x and `value` of a point that every line passes by definition. It gets no mark.
    """
    rows = _dodged(rows, looks, dodge)
    path = rows
    if through:
        fixed = rows.drop_duplicates("series").assign(**through, dodge=0)
        path = pd.concat([rows, fixed]).sort_values(x["field"], kind="stable")
    shift: Spec = {"xOffset": {"expr": "datum.dodge"}}
    bar = {"type": "rule", "strokeWidth": 1, "strokeOpacity": 0.65, "x2Offset": shift["xOffset"]} | shift
    limits = {"y": y | {"field": "low"}, "y2": {"field": "high"}}
    bars = _strokes(rows.dropna(subset=["low", "high"]), looks, bar, x=x, **limits)
    links = [lines(path, x, y, looks, **shift)] if linked else []
    return [*links, bars, points(rows, x, y, looks, **shift)]


def forest(rows: pd.DataFrame, x: Spec, looks: Looks, *, named: bool = True, dodge: float = 0) -> list[Spec]:
    """`estimates` on its side: a line for each `label`. Without `named`, the panel to the left names them."""
    axis = {"title": None, "ticks": False, "domain": False, "labels": named, "labelPadding": 8, "labelLimit": 330}
    scale = {"type": "point", "domain": list(dict.fromkeys(rows["label"])), "padding": 0.6}
    y = {"field": "label", "type": "nominal", "scale": scale, "axis": axis | {"grid": True, "gridColor": "#eeeeee"}}
    rows = _dodged(rows.dropna(subset=["value"]), looks, dodge)
    shift: Spec = {"yOffset": {"expr": "datum.dodge"}}
    bar = {"type": "rule", "strokeWidth": 1.2, "y2Offset": shift["yOffset"]} | shift
    limits = {"x": x | {"field": "low"}, "x2": {"field": "high"}}
    bars = _strokes(rows.dropna(subset=["low", "high"]), looks, bar, y=y, **limits)
    return [bars, points(rows, x, y, looks, **shift)]


def labels(rows: pd.DataFrame, x: Spec, y: Spec, field: str, **mark: Any) -> list[Spec]:
    """Text above points, on a white edge that keeps it legible over other marks."""
    text = {"type": "text", "dy": -10} | mark
    edge = {"stroke": "white", "strokeWidth": 2.5, "strokeJoin": "round"}
    return [layer(rows, each, x=x, y=y, text={"field": field}) for each in (text | edge, text)]


def visible(rows: pd.DataFrame, x: Spec, y: Spec, cells: int = 110) -> pd.DataFrame:
    """Of thousands of points, drop those that a later one of their series would cover. They only cost time."""
    if len(rows) <= 1100:
        return rows
    place = {}
    for axis in (x, y):
        along = np.log(rows[axis["field"]]) if axis["scale"].get("type") == "log" else rows[axis["field"]]
        place[axis["field"]] = (cells * along / (np.ptp(along) or 1)).round()
    return rows[~pd.DataFrame(place | {"series": rows["series"]}).duplicated(keep="last")]


def _dodged(rows: pd.DataFrame, looks: Looks, pixels: float) -> pd.DataFrame:
    present = [name for name in looks if name in set(rows["series"])]
    middle = (len(present) - 1) / 2
    return rows.assign(dodge=[pixels * (present.index(name) - middle) for name in rows["series"]])


def _strokes(rows: pd.DataFrame, looks: Looks, mark: Spec, **encoding: Spec) -> Spec:
    """Coloured directly: a scale without a legend would switch off the legend of the points."""
    inked = rows.assign(ink=[looks[name].colour for name in rows["series"]])
    return layer(inked, mark, stroke={"field": "ink", "type": "nominal", "scale": None}, **encoding)
