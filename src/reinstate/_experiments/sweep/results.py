"""Which heads matter, with intervals that hold for all of them together, and how far the estimates agreed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from reinstate._experiments.behaviour.results import main_result, pairs_by_condition
from reinstate._experiments.localize.results import top_head
from reinstate._figures.wording import NOT_RUN, Answer, Finding, change, count, name_heads, why_untestable
from reinstate._run.folder import RunFolder, per_run
from reinstate._stats.intervals import ERROR_RATE, Estimate, bounded_limits, mean_limits, rank_agreement
from reinstate._stats.sample import Change, correctness, edited_scores, pairs_of

_EFFECTS = [f"delta_{measure}{limit}" for measure in ("margin", "accuracy") for limit in ("", "_low", "_high")]


class Removal(Change):
    head: str


class Sweep(BaseModel):
    heads: int
    heads_run: int
    complete: bool
    estimated: bool  # false if the model's gradient could not be used
    pairs: int | None
    accuracy_unedited: Estimate | None
    agreement: float | None
    agreement_random: float | None
    top: Removal | None
    heads_that_matter: list[Removal]
    heads_lowering_margin: list[str]
    heads_raising_accuracy: list[str]
    largest_other_drop: float | None
    no_other_head_matters: bool | None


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


def removals(rows: pd.DataFrame) -> list[Removal]:
    """Of rows of sweep.parquet that were run."""
    return [
        Removal(
            head=row.head,
            delta_accuracy=Estimate(row.delta_accuracy, row.delta_accuracy_low, row.delta_accuracy_high),
            delta_margin=Estimate(row.delta_margin, row.delta_margin_low, row.delta_margin_high),
        )
        for row in rows.itertuples()
    ]


def heads_run(run: RunFolder) -> pd.DataFrame:
    """The rows of sweep.parquet that were measured, the largest drop first."""
    return run.table("sweep").query("exact").sort_values(["delta_accuracy", "delta_margin"], kind="stable")


@per_run
def sweep(run: RunFolder) -> Sweep | None:
    if (table := run.table_if_any("sweep")) is None:
        return None
    ran, pairs = heads_run(run), pairs_by_condition(run).get("intact")
    swept = pairs.where(pairs.rows.index < table["pairs"].iloc[0]) if pairs and len(ran) else None
    is_top, matters = ran["head"] == top_head(run), ran["delta_accuracy_high"] < 0
    complete, others = len(ran) == len(table), ran[~is_top]
    return Sweep(
        heads=len(table),
        heads_run=len(ran),
        complete=complete,
        estimated=bool(table["estimated_delta_margin"].notna().any()),
        pairs=len(swept) if swept else None,
        accuracy_unedited=swept.share("accuracy") if swept else None,
        agreement=_agreement(ran),
        agreement_random=_agreement(ran[ran["chosen_by"].isin(["random"])]),
        top=next(iter(removals(ran[is_top])), None),
        heads_that_matter=removals(ran[matters]),
        heads_lowering_margin=ran.loc[ran["delta_margin_high"] < 0, "head"].tolist(),
        heads_raising_accuracy=ran.loc[ran["delta_accuracy_low"] > 0, "head"].tolist(),
        largest_other_drop=-others["delta_accuracy_low"].min() if len(others) else None,
        # Unless the top head's own effect shows, the sweep is too weak to clear the others.
        no_other_head_matters=not matters[~is_top].any() if complete and matters[is_top].any() else None,
    )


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
        return "untested", f"Of {count(result.heads, 'head')}, none was measured."
    scope = f"Every head of {result.heads:,} was run exactly"
    if not result.complete:
        scope = f"Only {result.heads_run:,} of {count(result.heads, 'head')} were run exactly"
        scope += ", the rest estimated" if result.estimated else ""
    if result.agreement is not None:
        scope += f"; estimates and measurements have a rank correlation of {result.agreement:z.2f}"
    if (unedited := main_result(run)) and (reason := why_untestable(unedited.accuracy)):
        return "untested", f"{reason}, so the sweep could not show which heads matter. {scope}."
    verdict, text = _other_heads(result, top_head(run))
    return verdict, f"{text} {scope}."


def _other_heads(result: Sweep, top: str | None) -> Answer:
    if others := [each for each in result.heads_that_matter if each.head != top]:
        largest = change(others[0].delta_accuracy).replace("95% CI", "simultaneous 95% CI")
        names, which = name_heads([each.head for each in others]), "largest change" if len(others) > 1 else "change"
        return "yes", f"Removal in {names} lowers accuracy; the {which} is {largest}."
    if (drop := result.largest_other_drop) is None:
        return "untested", "No other head was run."
    text = f"No other head{'' if result.complete else ' that was run'} clearly lowers accuracy when removed"
    if margins := sum(head != top for head in result.heads_lowering_margin):
        text += f", though the mean margin falls for {margins:,}"
    text += f"; simultaneous 95% intervals leave room for a drop of up to {drop:.2f}."
    # "No" also needs the others to be bounded below the top head's own effect.
    cleared = result.no_other_head_matters and result.top and drop < -result.top.delta_accuracy.value
    return "no" if cleared else "unclear", text
