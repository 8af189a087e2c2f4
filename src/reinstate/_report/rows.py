"""From the summary's estimates to a figure's rows, and to text."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from reinstate._report.charts import WIDTH, category, quantity
from reinstate._report.parts import Spec
from reinstate._results.wording import condition, main_condition, number, why_untestable
from reinstate._stats import Estimate

NOT_RUN = "not run"
CONDITIONS = {"intact": "Intact text", "shuffled": "Shuffled text", "no_document": "No text"}


def by_bin(entries: Iterable[Mapping[str, Any]], measure: str, count: str = "pairs", **labels: Any) -> list[dict]:
    """A row for each entry of a `by_distance` list, holding its estimate `measure`."""
    kept = ("bin_low", "bin_high", "median_distance", count)
    return [labels | {"measure": measure} | {key: entry[key] for key in kept} | entry[measure] for entry in entries]


def with_bins(data: pd.DataFrame, unit: str, width: float = WIDTH, count: str = "pairs") -> tuple[pd.DataFrame, Spec]:
    """The rows, nearest first, with a `bin` and a `tip`; and an axis for them."""
    rows = data.sort_values(["bin_low", "bin_high"], kind="stable")
    rows = rows.assign(bin=list(map(_bin_name, rows["bin_low"], rows["bin_high"])))
    rows = with_tips(
        rows, [f"{r['series']}, {r['bin']} {unit}, {r[count]:,.0f} {count}" for r in rows.to_dict("records")]
    )
    edges = rows[["bin_low", "bin_high"]].drop_duplicates().astype(float).fillna(np.inf).to_numpy()
    if (edges[1:, 0] < edges[:-1, 1]).any():  # texts of different lengths: their bins overlap, and have no one order
        ends = (rows["median_distance"].min() / 1.3, rows["median_distance"].max() * 1.3)
        ticks = {"values": [step * 10**power for power in range(7) for step in (1, 2, 5)], "tickCount": 100}
        axis = quantity("median_distance", f"Median distance in the bin ({unit})", ends, format=",d", **ticks)
        return rows, axis | {"scale": axis["scale"] | {"type": "log"}}
    return rows, category("bin", f"Distance between the segments ({unit})", rows["bin"], width)


def with_tips(rows: pd.DataFrame, subjects: Iterable[str], *, signed: bool = False) -> pd.DataFrame:
    limits = rows[["value", "low", "high"]].astype(object)
    found = limits.where(limits.notna(), None).to_dict("records")
    tips = [f"{subject}: {number(each, signed=signed)}" for subject, each in zip(subjects, found, strict=True)]
    return rows.assign(tip=tips)


def cell(estimate: Estimate | None, *, signed: bool = False, level: float | None = None, absent: str = NOT_RUN) -> str:
    return absent if estimate is None else bare(number(estimate, signed=signed, level=level))


def bare(estimate: str) -> str:
    """For a table whose caption says what the brackets hold."""
    return estimate.replace("95% CI ", "")


def untestable(summary: dict[str, Any]) -> str | None:
    """The warning that opens a section on edits, if the model does not do the task."""
    unedited = condition(summary, main_condition(summary))
    reason = why_untestable(unedited["accuracy"]) if unedited else None
    return reason and f"{reason}, so these edits cannot show whether the model's ordering depends on a head."


def yes_no(flag: bool) -> str:
    return "yes" if flag else "no"


def _bin_name(low: float, high: float | None) -> str:
    return f"over {low:,.0f}" if high is None or pd.isna(high) else f"{low:,.0f}–{high:,.0f}"
