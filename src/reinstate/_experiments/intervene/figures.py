"""What scaling the temporal direction does, beside its controls."""

from collections.abc import Iterator

import pandas as pd

from reinstate._experiments.behaviour.figures import untestable
from reinstate._experiments.behaviour.results import main_condition, main_result
from reinstate._experiments.intervene import CONTROLS
from reinstate._experiments.intervene.results import EditResult, interventions
from reinstate._experiments.localize.results import top_head
from reinstate._figures import charts
from reinstate._figures.charts import BLUE, GREY, INK, ORANGE, SKY, Look, looks_for
from reinstate._figures.parts import (
    CHANGES,
    CONDITIONS,
    Figure,
    Section,
    Table,
    accuracy_panels,
    by_bin,
    cell,
    change_rows,
    forest_panel,
    row,
    with_tips,
)
from reinstate._figures.wording import count, name_heads
from reinstate._run.folder import RunFolder

_DIRECTIONS = {
    "mean_kept": "code levelled about its mean",
    "mean_kept_random": "random edit as large as levelling",
    "temporal": "temporal direction",
    "matched_random": "random edit as large as the paper's",
    "random": "random directions",
    "other_tokens": "temporal direction, other tokens",
}
_CURVES = {
    ("temporal", "intact"): ("Temporal direction", Look(BLUE)),
    ("temporal", "shuffled"): ("Temporal direction, shuffled text", Look(ORANGE, "square")),
    ("random", "intact"): ("Random directions", Look(GREY, "diamond")),
}
_EDITS = {
    "Unedited": Look(INK, "triangle-right"),
    "The paper's edit": Look(BLUE),
    "Levelled": Look(SKY, "square"),
    "Control": Look(GREY, "diamond"),
}
_SERIES = dict.fromkeys(_DIRECTIONS, "Control") | {"temporal": "The paper's edit", "mean_kept": "Levelled"}
_LABELS = ("heads", "condition", "direction", "alpha", "draws", "pairs")


def sections(run: RunFolder) -> Iterator[Section]:
    top = top_head(run)
    order = list(_DIRECTIONS)
    edits = sorted(
        interventions(run).edits,
        key=lambda edit: (edit.heads != top, edit.heads, edit.condition, order.index(edit.direction), edit.alpha),
    )
    if not edits:
        return
    parts: list[Figure | Table | str | None] = [untestable(run)]
    for number, heads in enumerate(dict.fromkeys(edit.heads for edit in edits), 1):
        own = [edit for edit in edits if edit.heads == heads]
        if number == 1:
            parts += [_accuracy(run, own), _curve(own, ""), _by_distance(run, own)]
        elif len({edit.alpha for edit in own}) > 2:
            parts.append(_curve(own, f"-{number}"))
    parts += [_removal([edit for edit in edits if edit.alpha == 0]), _table(edits), _by_text(edits)]
    yield Section("edits", "Removing and amplifying the direction", parts)


def _by_text(edits: list[EditResult]) -> Table | None:
    rows = [
        [
            name,
            name_heads(edit.heads),
            "removed" if edit.direction == "temporal" else "levelled",
            f"{at.pairs:,}",
            *map(cell, (at.accuracy_unedited, at.accuracy)),
            cell(at.delta_accuracy, signed=True),
        ]
        for edit in edits
        if edit.direction in CONTROLS and edit.alpha == 0
        for name, at in edit.by_text.items()
    ]
    columns = ["Text", "Heads", "Edit", "Pairs", "Unedited", "Edited", "Change"]
    caption = "Accuracy by pair. Brackets hold 95% intervals, each for that text alone."
    return Table("Removal in each text", columns, rows, caption, folded=len(rows) > 24) if rows else None


def _accuracy(run: RunFolder, edits: list[EditResult]) -> Figure | None:
    edits = [edit for edit in edits if edit.condition == main_condition(run)]
    if not edits or not (unedited := main_result(run)):
        return None
    rows = [row(unedited.accuracy, label="Unedited", series="Unedited", direction="none", alpha=1.0)]
    for edit in edits:
        label = f"{_DIRECTIONS[edit.direction].capitalize()}, α = {edit.alpha:g}"
        series = _SERIES[edit.direction]
        if edit.direction == "temporal":
            label += " (removed)" if edit.alpha == 0 else " (amplified)" if edit.alpha > 1 else ""
        rows.append(row(edit.accuracy, label=label, series=series, direction=edit.direction, alpha=edit.alpha))
    data = pd.DataFrame(rows).assign(heads=edits[0].heads, measure="accuracy")
    looks = {name: look for name, look in _EDITS.items() if name in set(data["series"])}
    caption = (
        "Accuracy by pair, with 95% intervals. The edits share their pairs, so judge a difference by the paired "
        "changes in the next figures."
    )
    title = f"Accuracy after editing {name_heads(edits[0].heads)}"
    return Figure(
        "accuracy-after-edit", title, caption, data, charts.side_by_side([forest_panel(data, looks, 330, 21)])
    )


def _curve(edits: list[EditResult], suffix: str) -> Figure:
    data = _effects([edit for edit in edits if (edit.direction, edit.condition) in _CURVES])
    data["series"] = [_CURVES[key][0] for key in zip(data["direction"], data["condition"], strict=True)]
    looks = {name: look for name, look in _CURVES.values() if name in set(data["series"])}
    x = charts.alpha_axis(data["alpha"])
    panels = []
    for measure, title in CHANGES.items():
        rows = data[data["measure"] == measure]
        y = charts.quantity("value", title)
        rows = with_tips(rows, [f"{r.series}, α = {r.alpha:g}" for r in rows.itertuples()], signed=True)
        marks = charts.estimates(rows, x, y, looks, dodge=3, through={"alpha": 1, "value": 0})
        panels.append(charts.panel(None, [*charts.level(0, "no effect"), *marks]))
    caption = (
        "Edited minus unedited, on the same pairs, with 95% intervals. The edit scales the output along one direction "
        "at the two segments' tokens. At α = 1 nothing is edited, so every line passes through zero there."
    )
    if draws := max((edit.draws for edit in edits if edit.direction == "random"), default=0):
        caption += f" The control has {count(draws, 'random direction')}."
    title = f"The effect of scaling {name_heads(edits[0].heads)}"
    return Figure(f"alpha-curve{suffix}", title, caption, data, charts.side_by_side(panels))


def _by_distance(run: RunFolder, edits: list[EditResult]) -> Figure | None:
    edits = [e for e in edits if (e.direction, e.condition) == ("temporal", main_condition(run))]
    rows = []
    for panel, amplified in (("Reduced", False), ("Amplified", True)):
        chosen = [edit for edit in edits if (edit.alpha > 1) == amplified]
        for edit in chosen[:1]:
            rows += by_bin(
                edit.by_distance, "accuracy_unedited", lambda at: at.accuracy_unedited, panel=panel, series="Unedited"
            )
        for edit in chosen:
            series = f"α = {edit.alpha:g}"
            rows += by_bin(edit.by_distance, "accuracy", lambda at: at.accuracy, panel=panel, series=series)
    if not rows:
        return None
    data = pd.DataFrame(rows).assign(heads=edits[0].heads)
    looks = {"Unedited": _EDITS["Unedited"]} | looks_for(data.loc[data["series"] != "Unedited", "series"])
    caption = (
        f"Accuracy by pair with the temporal direction of {name_heads(edits[0].heads)} scaled by α, with 95% intervals."
    )
    return Figure(
        "alpha-by-distance", "The effect by distance", caption, data, accuracy_panels(data, run.manifest.unit(), looks)
    )


def _removal(edits: list[EditResult]) -> Figure | None:
    if not edits:
        return None
    data = _effects(edits)
    labels = [
        f"{_short_name(heads)}: {_DIRECTIONS[direction]}{', shuffled text' if condition == 'shuffled' else ''}"
        for heads, direction, condition in data[["heads", "direction", "condition"]].itertuples(index=False)
    ]
    # Two long lists of heads can have the same short name.
    sets = pd.Series(data.groupby("heads", sort=False).ngroup() + 1)
    alike = sets.groupby(labels).transform("nunique") > 1
    labels = [f"{label} (set {k})" if same else label for label, k, same in zip(labels, sets, alike, strict=True)]
    drawn = data.assign(label=labels, series=data["direction"].map(_SERIES))
    looks = {name: look for name, look in _EDITS.items() if name in set(drawn["series"])}
    panels = [
        forest_panel(rows, looks, 190, 24, named=key == "delta_accuracy") for key, rows in drawn.groupby("measure")
    ]
    caption = "The effect of α = 0, with 95% intervals."
    if "mean_kept" in set(data["direction"]):
        caption += " Removal also takes away the projection's mean. Levelling takes away only what varies about it."
    if "other_tokens" in set(data["direction"]):
        caption += " “Other tokens” edits the rest of the question and not the segments."
    return Figure("removal-controls", "Removal beside its controls", caption, data, charts.side_by_side(panels))


def _short_name(heads: str) -> str:
    """An axis has room for two names."""
    names = heads.split(",")
    return name_heads(names) if len(names) <= 2 else f"{len(names):,} heads together"


def _table(edits: list[EditResult]) -> Table:
    rows = [
        [
            edit.heads.replace(",", ", "),
            CONDITIONS[edit.condition],
            _DIRECTIONS[edit.direction],
            f"{edit.alpha:g}",
            *(f"{accuracy.value:.2f}" for accuracy in (edit.accuracy, edit.trial_accuracy)),
            *(cell(change, signed=True) for change in (edit.delta_accuracy, edit.delta_margin)),
        ]
        for edit in edits
    ]
    columns = ("Heads", "Text", "Edit", "α", "Accuracy by pair", "by trial", *CHANGES.values())
    return Table("Every edit", columns, rows, "Brackets hold 95% intervals.", folded=True)


def _effects(edits: list[EditResult]) -> pd.DataFrame:
    rows = [row for edit in edits for row in change_rows(edit, **{key: getattr(edit, key) for key in _LABELS})]
    return pd.DataFrame(rows).sort_values("measure", kind="stable", ignore_index=True)
