"""The figures of a comparison: scores along the runs, their maps, and their accuracies."""

import pandas as pd

from reinstate._report import charts, maps
from reinstate._report.lineup import Lineup, tokens_read
from reinstate._report.parts import Figure, Section, Spec
from reinstate._report.rows import by_bin
from reinstate._report.run import Run
from reinstate._report.sections.behaviour import accuracy_panels
from reinstate._report.sections.series import SERIES_WIDTH, series_figure
from reinstate._report.style import looks_for
from reinstate._results.wording import condition, main_condition

_MOST_TRACKS, _MOST_CELLS = 6, 42_000


def heads_along(lineup: Lineup) -> Section | None:
    if not (runs := lineup.localised):
        return None
    x, every = _axis(lineup), _every_head(runs)
    parts = [series_figure(runs, x), _tracks(runs, every, x), _maps(runs, every)]
    return Section("heads", "Heads", [part for part in parts if part])


def behaviour_along(lineup: Lineup) -> Section | None:
    rows, runs = [], []
    for label, run in lineup.runs.items():
        name = main_condition(run.summary)
        if result := condition(run.summary, name):
            series = label + ", shuffled text" * (name == "shuffled")
            rows += by_bin(result["by_distance"], "accuracy", panel="By pair", series=series)
            rows += by_bin(result["by_distance"], "trial_accuracy", panel="By trial", series=series)
            runs.append(run)
    if not rows:
        return None
    data, unit = pd.DataFrame(rows), " or ".join(sorted({run.unit() for run in runs}, reverse=True))
    chart = accuracy_panels(data, unit, looks_for(data["series"]))
    caption = "A pair is both label orders together, and a trial is one. Bars are 95% intervals."
    figure = Figure("accuracy-by-distance", "Accuracy by distance", caption, data, chart)
    return Section("behaviour", "Ordering passages", [figure])


def _axis(lineup: Lineup) -> Spec:
    if not lineup.by_length:
        return charts.category("run", "Run", lineup.localised, SERIES_WIDTH)
    lengths = sorted({tokens_read(run) for run in lineup.localised.values()})
    title = "Tokens read (mean of the held-out documents)"
    axis = charts.quantity("tokens", title, (lengths[0] / 1.25, lengths[-1] * 1.25), values=lengths, format=",d")
    axis["axis"] |= {"tickCount": 100, "labelOverlap": "greedy"}  # or a log scale hides some of the labels
    return axis | {"scale": axis["scale"] | {"type": "log"}}


def _tracks(runs: dict[str, Run], every: pd.DataFrame, x: Spec) -> Figure | None:
    if len(runs) < 2 or len({run.shape for run in runs.values()}) > 1:
        return None
    tops = list(dict.fromkeys(run.summary["top_head"] for run in reversed(runs.values())))
    best = every.groupby("head", sort=False)["trs"].mean().nlargest(3).index
    followed = list(dict.fromkeys([*tops, *best]))[:_MOST_TRACKS]
    data = every.loc[every["head"].isin(followed), ["run", "tokens", "head", "trs", "tau_enc", "tau_ret"]]
    panels = []
    for score, title in (("trs", "TRS"), ("tau_enc", maps.TAU_ENC), ("tau_ret", maps.TAU_RET)):
        tips = [f"{row['run']}, {title} of {row['head']}: {row[score]:z.2f}" for row in data.to_dict("records")]
        rows, y = data.assign(series=data["head"], tip=tips), charts.quantity(score, title)
        narrow = x if x["type"] == "quantitative" else charts.category("run", "Run", runs, 235)
        panels.append(
            charts.panel(None, [*charts.level(0, "chance"), *charts.joined(rows, narrow, y, looks_for(followed))], 235)
        )
    caption = (
        "The leading heads, followed through the runs. A name means the same head only within one model and its "
        "checkpoints."
    )
    return Figure("series-heads", "The same heads in each run", caption, data, charts.side_by_side(panels))


def _maps(runs: dict[str, Run], every: pd.DataFrame) -> Figure:
    stride = -(-len(every) // _MOST_CELLS)  # beyond that the page grows slow
    shown, limit, panels = list(runs)[::-stride][::-1], maps.colour_limit(every["trs"], 0.2), []
    for label in shown:
        rows, top = every[every["run"] == label], runs[label].summary["top_head"]
        rows = rows.assign(tip=[f"{row.head}: TRS {row.trs:z.2f}" for row in rows.itertuples()])
        panels.append(maps.head_map(rows, "trs", label, "TRS", limit, top, f"Ringed: {top}"))
    caption = "TRS on one scale for all runs. Chance is 0, the palest colour."
    caption += f" {len(shown)} of the {len(runs)} runs are drawn; the CSV holds all." * (stride > 1)
    columns = 4 if panels[0]["width"] <= 200 else 3
    return Figure("series-maps", "Every head", caption, every, charts.side_by_side(panels, columns))


def _every_head(runs: dict[str, Run]) -> pd.DataFrame:
    columns = ["head", "layer", "index", "trs", "tau_enc", "tau_ret"]
    tables = [
        run.heads[columns].assign(run=label, tokens=tokens_read(run))
        for label, run in runs.items()
        if run.heads is not None
    ]
    return pd.concat(tables, ignore_index=True)[["run", "tokens", *columns]]
