"""Which heads matter, with intervals that hold for all of them together, and how far the estimates agreed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from reinstate._experiments.behaviour.results import main_result, pairs_by_condition
from reinstate._experiments.localize.results import top_head
from reinstate._figures.wording import NOT_RUN, Answer, Finding, change, count, name_heads, why_untestable
from reinstate._heads import parse_head
from reinstate._run.folder import RunFolder, per_run
from reinstate._stats.intervals import ERROR_RATE, Estimate, bounded_limits, mean_limits, rank_agreement
from reinstate._stats.sample import Record, Sample, correctness, edited_scores, pairs_of

_EFFECTS = [f"delta_{measure}{limit}" for measure in ("margin", "accuracy") for limit in ("", "_low", "_high")]


class Removal(Record):
    def __init__(self, row: Any) -> None:
        """From a measured row of sweep.parquet."""
        self.head: str = row.head
        self.delta_accuracy = Estimate(row.delta_accuracy, row.delta_accuracy_low, row.delta_accuracy_high)
        self.delta_margin = Estimate(row.delta_margin, row.delta_margin_low, row.delta_margin_high)


class Sweep(Record):
    def __init__(self, table: pd.DataFrame, unedited: Sample | None, top: str | None) -> None:
        ran = heads_run(table)
        is_top, matters = ran["head"] == top, ran["delta_accuracy_high"] < 0
        self.heads, self.heads_run, self.complete = len(table), len(ran), len(ran) == len(table)
        self.estimated = bool(table["estimated_delta_margin"].notna().any())  # false if the gradient was unusable
        swept = unedited.where(unedited.rows.index < table["pairs"].iloc[0]) if unedited and len(ran) else None
        self.pairs = len(swept) if swept else None
        self.accuracy_unedited = swept.share("accuracy") if swept else None
        self.agreement, self.agreement_random = _agreement(ran), _agreement(ran[ran["chosen_by"].isin(["random"])])
        self.top = next(map(Removal, ran[is_top].itertuples()), None)
        self.heads_that_matter = [Removal(row) for row in ran[matters].itertuples()]
        self.heads_lowering_margin: list[str] = ran.loc[ran["delta_margin_high"] < 0, "head"].tolist()
        self.heads_raising_accuracy: list[str] = ran.loc[ran["delta_accuracy_low"] > 0, "head"].tolist()
        self.largest_other_drop = None if is_top.all() else float(-ran.loc[~is_top, "delta_accuracy_low"].min())
        # Unless the top head's own effect shows, the sweep is too weak to clear the others.
        self.no_other_head_matters = not matters[~is_top].any() if self.complete and matters[is_top].any() else None


def sweep_table(
    estimates: pd.Series, chosen_by: Mapping[str, str], trials: pd.DataFrame, sweep_trials: pd.DataFrame | None
) -> pd.DataFrame:
    """sweep.parquet. `trials` are the unedited answers to the swept pairs. The intervals are Bonferroni's."""
    effects = pd.DataFrame(columns=_EFFECTS, dtype=np.float64)
    if sweep_trials is not None:
        pairs = pairs_of(trials)
        margins = {head: edited_scores(pairs, rows)["margin"] for head, rows in sweep_trials.groupby("head")}
        before, after = pairs["margin"][:, None], np.stack(list(margins.values()), axis=1)  # [pairs, heads]
        error_rate = ERROR_RATE / len(margins)
        margin = mean_limits(after - before, pairs.dependence, error_rate)
        accuracy = bounded_limits(correctness(after) - correctness(before), pairs.dependence, -1, error_rate)
        effects = pd.DataFrame(np.concatenate([margin, accuracy]).T, list(margins), _EFFECTS)
    reasons = {head: chosen_by.get(head, "request") for head in effects.index}
    table = pd.DataFrame({"head": estimates.index, "estimated_delta_margin": estimates.to_numpy(np.float64)})
    table = table.assign(exact=table["head"].isin(reasons), chosen_by=table["head"].map(reasons).astype("string"))
    table[_EFFECTS] = effects.reindex(estimates.index).to_numpy()
    return table.assign(pairs=len(trials) // 2)


def heads_run(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of sweep.parquet that were measured, the largest drop first."""
    return table.query("exact").sort_values(["delta_accuracy", "delta_margin"], kind="stable")


@per_run
def sweep(run: RunFolder) -> Sweep | None:
    table = run.table_if_any("sweep")
    return None if table is None else Sweep(table, pairs_by_condition(run).get("intact"), top_head(run))


def summary(run: RunFolder) -> dict[str, Any]:
    return {"sweep": sweep(run)}


def findings(run: RunFolder) -> list[Finding]:
    return [Finding("sweep", "Does any other head matter?", *_answer(run))]


def _agreement(ran: pd.DataFrame) -> float | None:
    both = ran[["estimated_delta_margin", "delta_margin"]].dropna()
    return rank_agreement(both["estimated_delta_margin"], both["delta_margin"])


def _answer(run: RunFolder) -> Answer:
    if not (result := sweep(run)):
        return NOT_RUN
    if not result.heads_run:
        return "untested", f"Of {count(result.heads, 'head')}, none was measured.", ""
    scope = f"Every head of {result.heads:,} was run exactly"
    if not result.complete:
        scope = f"Only {result.heads_run:,} of {count(result.heads, 'head')} were run exactly"
        scope += ", the rest estimated" if result.estimated else ""
    if result.agreement is not None:
        scope += f"; estimates and measurements have a rank correlation of {result.agreement:z.2f}"
    if (unedited := main_result(run)) and (reason := why_untestable(unedited.accuracy, unedited.by_text)):
        answer = "The model is not shown to do the task, so the sweep could not show which heads matter."
        return "untested", answer, f"{reason}. {scope}."
    verdict, answer, evidence = _other_heads(result, top_head(run))
    if verdict == "yes" and run.manifest.model.name == "planted" and not run.manifest.model.source:
        evidence += " The positive control is built that way: its layer 0 makes the query of its planted head."
    return verdict, answer, f"{evidence} {scope}.".lstrip()


def _other_heads(result: Sweep, top: str | None) -> Answer:
    if others := [each for each in result.heads_that_matter if each.head != top]:
        largest = change(others[0].delta_accuracy).replace("95% CI", "simultaneous 95% CI")
        heads, which = [each.head for each in others], "largest change" if len(others) > 1 else "change"
        text = f"The {which} is {largest}."
        if top and (below := [head for head in heads if parse_head(head)[0] < parse_head(top)[0]]):
            text += (
                f" {name_heads(below)} {'lies' if len(below) == 1 else 'lie'} below {top}, and may matter only by "
                "feeding it: a head that helps it to find the source is needed even if it carries no order."
            )
        return "yes", f"Removal in {name_heads(heads)} lowers accuracy.", text
    if (drop := result.largest_other_drop) is None:
        return "untested", "No other head was run.", ""
    answer = f"No other head{'' if result.complete else ' that was run'} clearly lowers accuracy when removed."
    text = f"Simultaneous 95% intervals leave room for a drop of up to {drop:.2f}."
    if margins := sum(head != top for head in result.heads_lowering_margin):
        text += f" The mean margin falls for {count(margins, 'other head')}."
    # "No" also needs the others to be bounded below the top head's own effect.
    cleared = result.no_other_head_matters and result.top and drop < -result.top.delta_accuracy.value
    return "no" if cleared else "unclear", answer, text
