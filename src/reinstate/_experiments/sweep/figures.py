"""The effect of removing each head's direction. An estimate is always labelled as one."""

from collections.abc import Iterator

import pandas as pd

from reinstate._experiments.behaviour.figures import untestable
from reinstate._experiments.sweep.results import Removal, Sweep, heads_run, sweep
from reinstate._figures import charts, maps
from reinstate._figures.charts import BLUE, GREY, RED, Look, Spec
from reinstate._figures.parts import Figure, Section, Table, cell
from reinstate._figures.wording import count
from reinstate._run.folder import RunFolder

_LOOKS = {
    "Other heads": Look(GREY),
    "Others that lower accuracy": Look(RED, "square"),
    "Top head": Look(BLUE, "diamond"),
}
_REASONS = {"estimate": "its estimate", "trs": "its TRS", "random": "lot", "request": "request"}
_MOST_BARS, _LISTED = 64, 10


def sections(run: RunFolder) -> Iterator[Section]:
    if (result := sweep(run)) and run.has("heads.parquet"):
        table = run.table("heads")[["head", "layer", "index"]].merge(run.table("sweep"), on="head")
        parts = [
            untestable(run),
            _measured(table.query("exact"), result, run.top_head, table) if result.heads_run else None,
            _maps(table, run.top_head) if result.heads_run or result.estimated else None,
            _table(heads_run(table).head(_LISTED)) if result.heads_run else None,
        ]
        yield Section("sweep", "The sweep over heads", parts)


def _measured(ran: pd.DataFrame, result: Sweep, top: str, every: pd.DataFrame) -> Figure:
    rank = (ran["delta_accuracy_high"] < 0).astype(int).mask(ran["head"] == top, 2)
    rows = ran.assign(
        rank=rank,
        series=[list(_LOOKS)[k] for k in rank],
        depth=ran["layer"] + 0.7 * ((ran["index"] + 0.5) / (every["index"].max() + 1) - 0.5),
        tip=[
            f"{each.head}: removal changes accuracy by {cell(each.delta_accuracy, signed=True)} and the margin by "
            f"{cell(each.delta_margin, signed=True)}"
            for each in map(Removal, ran.itertuples())
        ],
    ).sort_values("rank", kind="stable")
    looks = {name: look for name, look in _LOOKS.items() if name in set(rows["series"])}
    x = charts.quantity("depth", "Layer", (-0.6, int(every["layer"].max()) + 0.6), tickMinStep=1, format="d")
    y = charts.quantity("delta_accuracy", "Measured change in accuracy")
    barred = rows if len(rows) <= _MOST_BARS else rows[rows["rank"] > 0]
    limits = {"y": y | {"field": "delta_accuracy_low"}, "y2": {"field": "delta_accuracy_high"}}
    bars = charts.layer(barred, {"type": "rule", "color": GREY, "strokeWidth": 0.7}, x=x, **limits)
    effects = [*charts.level(0, "no effect"), bars, *maps.head_points(rows, x, y, top, looks)]
    scope = f"{result.heads_run:,} of {count(result.heads, 'head')}, on {count(result.pairs or 0, 'pair')}"
    panels = [charts.panel("Heads that were run", effects, 270, 220, scope)]
    caption = (
        "Each head's own temporal direction was removed in turn. Bars are 95% intervals, simultaneous "
        "over the heads that were run"
    )
    caption += "." if len(barred) == len(rows) else ", drawn for the top head and for those that lower accuracy."
    if result.estimated and not result.complete:
        caption += " The other heads were only estimated, and are not in this figure."
    if len(both := rows.dropna(subset=["estimated_delta_margin"])):
        panels.append(_agreement(both, result.agreement, top, looks))
        caption += " A perfect estimate would lie on the dashed diagonal."
    return Figure("sweep", "Measured effects of removal", caption, ran, charts.side_by_side(panels))


def _agreement(rows: pd.DataFrame, agreement: float | None, top: str, looks: dict[str, Look]) -> Spec:
    x = charts.quantity("estimated_delta_margin", "Estimated change in margin (nats)")
    y = charts.quantity("delta_margin", "Measured change in margin (nats)")
    values = rows[["estimated_delta_margin", "delta_margin"]].to_numpy()
    marks = [charts.diagonal(values.min(), values.max()), *maps.head_points(rows, x, y, top, looks)]
    return charts.panel("Estimate against measurement", marks, 220, 220, maps.agreement_note(agreement))


def _maps(table: pd.DataFrame, top: str) -> Figure:
    kinds = {
        "estimated_delta_margin": ("Estimated", "From the gradient: not a measurement"),
        "delta_margin": ("Measured", "Grey: not run" if not table["exact"].all() else "Every head was run"),
    }
    panels = []
    for field, (kind, subtitle) in kinds.items():
        if table[field].notna().any():
            values = zip(table["head"], table[field], strict=True)
            rows = table.assign(tip=[f"{head}: {kind.lower()} change in margin {value:+.2g}" for head, value in values])
            limit = maps.colour_limit(table[field], 0.01)
            panels.append(maps.head_map(rows, field, kind, f"{kind} change in margin", limit, top, subtitle))
    caption = (
        "The change in the mean margin, in nats, when a head's temporal direction is removed. The estimate is of first "
        f"order, and serves to choose the heads that are run. Each map has its own scale. The ring marks {top}."
    )
    data = table[["head", "layer", "index", "estimated_delta_margin", "exact", "delta_margin"]]
    return Figure("sweep-maps", "Every head", caption, data, charts.side_by_side(panels, color="independent"))


def _table(worst: pd.DataFrame) -> Table:
    rows = [
        [each.head, cell(each.delta_accuracy, signed=True), cell(each.delta_margin, signed=True), _REASONS[reason]]
        for each, reason in zip(map(Removal, worst.itertuples()), worst["chosen_by"], strict=True)
    ]
    columns = ("Head", "Measured change in accuracy", "Measured change in margin (nats)", "Chosen by")
    return Table("The largest measured drops", columns, rows, "Brackets hold simultaneous 95% intervals.", folded=True)
