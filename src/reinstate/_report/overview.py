"""The figure that opens a run's report: its behaviour, its top head, and that head's removal."""

import pandas as pd

from reinstate._experiments.behaviour.results import main_condition, main_result
from reinstate._experiments.intervene import CONTROLS
from reinstate._experiments.intervene.results import find_edit
from reinstate._experiments.localize.results import localization, top_head
from reinstate._figures import charts, maps
from reinstate._figures.charts import BLUE, GREY, INK, SKY, Look, Spec
from reinstate._figures.parts import Figure, by_bin, row, with_tips
from reinstate._figures.wording import count, why_untestable
from reinstate._run.folder import RunFolder
from reinstate._stats.intervals import CHANCE

Panel = tuple[Spec, pd.DataFrame, str]  # the chart, its rows, and its part of the caption

_HEIGHT = 165
_LEGEND = {"title": "Heads:", "titleOrient": "left", "titleFontSize": 11, "values": list(maps.STANDINGS)}
_LOOKS = maps.STANDINGS | {"Unedited": Look(INK), "Removed": Look(BLUE), "Levelled": Look(SKY), "Control": Look(GREY)}


def summary_figure(run: RunFolder) -> Figure | None:
    """A panel for each of the three whose step has run."""
    found = {"behaviour": _behaviour(run), "heads": _heads(run), "removal": _removal(run)}
    if not (panels := {name: panel for name, panel in found.items() if panel}):
        return None
    data = pd.concat([rows.assign(panel=name) for name, (_, rows, _) in panels.items()], ignore_index=True)
    specs, _, captions = zip(*panels.values(), strict=True)
    caption = " ".join(captions) + (" Bars are 95% intervals." if found["behaviour"] else "")
    encodings = [layer["encoding"] for spec in specs for layer in spec["layer"] if "fill" in layer["encoding"]]
    for channel in (encoding[name] for encoding in encodings for name in ("fill", "shape")):
        # The axes name the accuracies, so only the heads need a legend.
        channel["legend"] = _LEGEND if found["heads"] else None
    return Figure("summary", "Summary", caption, data, charts.side_by_side(specs))


def _behaviour(run: RunFolder) -> Panel | None:
    if not (result := main_result(run)):
        return None
    data = pd.DataFrame(by_bin(result.by_distance, "accuracy", lambda at: at.accuracy))
    unit = run.manifest.unit()
    distances = data["median_distance"]
    rows = with_tips(data.assign(series="Unedited"), [f"About {apart:,.0f} {unit} apart" for apart in distances])
    x = charts.logarithmic("median_distance", f"Distance ({unit})", distances, most_ticks=3)
    subtitle = f"{result.accuracy.value:.2f} on {count(result.pairs, 'pair')}"
    text = "the shuffled text" if main_condition(run) == "shuffled" else "the text"
    caption = f"The model is asked which of two passages of {text} came first, at several distances."
    return _accuracies("Ordering passages", subtitle, rows, x, 125, linked=True), data, caption


def _heads(run: RunFolder) -> Panel | None:
    if not (info := localization(run)):
        return None
    data = run.table("heads")[["head", "trs", "attention_mass", "significant", "reinstates"]]
    rows = maps.with_standing(data)
    top = info.top
    x = charts.quantity("trs", "TRS", tickCount=4)
    y = charts.quantity("attention_mass", "Attention on the source")
    marks = maps.head_points(rows, x, y, top.head, _LOOKS, above=True)
    standing = "reinstates" if top.reinstates else "does not reinstate" if top.significant else "is not significant"
    caption = (
        "Every head is placed by its temporal reinstatement score (TRS), which says how well it carries order, and by "
        "the share of its attention that goes to a passage's source in the text."
    )
    return charts.panel("The top head", marks, 140, _HEIGHT, f"{top.head} {standing}"), data, caption


def _removal(run: RunFolder) -> Panel | None:
    head = top_head(run)
    unedited = main_result(run)
    if not unedited or not (removed := find_edit(run, head, 0)):
        return None
    found = [row(removed.accuracy_unedited, series="Unedited"), row(removed.accuracy, series="Removed")]
    caption = f"The temporal direction of {head} is then removed, as in the paper"
    if levelled := find_edit(run, head, 0, "mean_kept"):
        found.append(row(levelled.accuracy, series="Levelled"))
        caption += ", or levelled about its mean"
    if control := find_edit(run, head, 0, CONTROLS["mean_kept"]):
        found.append(row(control.accuracy, series="Control"))
        caption += "; the control is an edit as large as levelling, along a random direction"
    data = pd.DataFrame(found).assign(measure="accuracy")
    x = charts.category("series", "Its temporal direction", data["series"])
    subtitle = f"From {removed.accuracy_unedited.value:.2f} to {removed.accuracy.value:.2f}"
    subtitle += ": not testable" if why_untestable(unedited.accuracy, unedited.by_text) else ""
    rows = with_tips(data, data["series"])
    return _accuracies("Its removal", subtitle, rows, x, 212, linked=False), data, f"{caption}."


def _accuracies(title: str, subtitle: str, rows: pd.DataFrame, x: Spec, width: int, *, linked: bool) -> Spec:
    marks = charts.estimates(rows, x, charts.accuracy_axis(), _LOOKS, linked=linked, dodge=0)
    return charts.panel(title, [*charts.level(CHANCE, "chance"), *marks], width, _HEIGHT, subtitle)
