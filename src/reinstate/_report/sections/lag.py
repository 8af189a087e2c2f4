"""Attention and similarity by signed lag from the source: the curves that describe people's recall."""

from typing import Any

import pandas as pd

from reinstate._report import charts
from reinstate._report.parts import Figure, Section, Table
from reinstate._report.rows import bare
from reinstate._report.run import Run
from reinstate._report.style import BLUE, GREY, ORANGE, Look
from reinstate._results.wording import count, precise

_MEASURES = {"mass": "Share of attention", "similarity": "Cosine of R_ret and R_enc"}
_EFFECTS = {
    "contiguity": "Contiguity",
    "contiguity_at_2": "Contiguity at lag 2",
    "asymmetry": "Forward asymmetry",
    "asymmetry_at_2": "Forward asymmetry at lag 2",
}


def lag_section(run: Run) -> Section | None:
    if not (lag := run.summary["lag"]):
        return None
    return Section("lag", "The source's neighbours", [_curves(run, lag), _effects(lag)])


def even_share(run: Run) -> float:
    """What each lag would get of attention that was spread evenly over the document."""
    lag = run.summary["lag"]
    return lag["segment_words"] / run.documents[lag["document"]]["words"]


def _curves(run: Run, lag: dict[str, Any]) -> Figure:
    rows, looks = [], {}
    for measure in _MEASURES:
        top, runner_up = lag[measure]["top"], next(iter(lag[measure]["leading"]), None)
        for name, profile, look in (
            (f"Top head, {top['head']}", top, Look(BLUE)),
            (runner_up and f"Runner-up, {runner_up['head']}", runner_up, Look(ORANGE, "square")),
            (
                f"Mean of {count(len(lag['control_heads']), 'control head')}",
                lag[measure]["controls"],
                Look(GREY, "diamond"),
            ),
        ):
            if profile:
                looks[str(name)] = look
                rows += [{"measure": measure, "series": name} | point for point in profile["by_lag"]]
    data = pd.DataFrame(rows)
    drawn = data.assign(tip=[f"{row['series']}, lag {row['lag']}: {precise(row)}" for row in rows])
    mass, similarity = (drawn[drawn["measure"] == measure] for measure in _MEASURES)
    lags = sorted(set(data["lag"]))
    x = charts.quantity("lag", "Lag from the source (segments)", (lags[0] - 0.6, lags[-1] + 0.6), values=lags)
    attention, cosine = (charts.quantity("value", title) for title in _MEASURES.values())
    x["axis"] |= {"format": "d", "tickCount": len(lags), "labelOverlap": False}

    def curves(rows: pd.DataFrame, y: dict[str, Any]) -> list[dict[str, Any]]:
        return charts.estimates(rows, x, y, looks, dodge=3)

    even = charts.level(even_share(run), "uniform")
    before, after = mass[mass["lag"] < 0], mass[mass["lag"] > 0]
    panels = [
        charts.panel("Attention", [*even, *curves(mass, attention)], 228),
        charts.panel(
            "Attention, without the source",
            [*even, *curves(before, attention), *curves(after, attention)],
            228,
        ),
        charts.panel("Similarity", [*charts.level(0, "chance"), *curves(similarity, cosine)], 228),
    ]
    length = f"{lag['segment_words']} {run.unit(lag['document'])}"
    caption = (
        f"For {count(lag['segments'], 'segment')} of {lag['document']}: the attention on the passage of {length} at "
        "each lag from the segment's source, and the similarity of the segment's retrieved vector to that passage's "
        "encoded one, both centred. Positive lags come later in the text. Bars are 95% intervals. The control heads "
        "were drawn at random from outside the leading ones. Uniform is attention spread evenly over the document."
    )
    return Figure("lag", "By lag from the source", caption, data, charts.side_by_side(panels))


def _effects(lag: dict[str, Any]) -> Table:
    groups = {"top": lag["mass"]["top"]["head"], "controls": "Control heads", "top_minus_controls": "Difference"}
    groups = {key: name for key, name in groups.items() if lag["mass"][key]}
    rows = [
        [f"{name}: {effect.lower()}", *(bare(precise(lag[measure][group][key])) for group in groups)]
        for measure, name in (("mass", "Attention"), ("similarity", "Similarity"))
        for key, effect in _EFFECTS.items()
    ]
    caption = (
        "Contiguity is the mean at lags ±1 and ±2 minus that at ±4 and ±5. Asymmetry is lags +1 and +2 minus lags −1 "
        "and −2, net of any steady gradient. A head that attends a token or two beside its match spills into lag ±1, "
        "so each is also given at lag 2 alone. No effect is 0; brackets hold 95% intervals."
    )
    return Table("Contiguity and forward asymmetry", ["", *groups.values()], rows, caption)
