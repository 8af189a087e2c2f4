"""Which heads matter, and how far the estimates agreed with the measurements."""

import pandas as pd

from reinstate._results.sample import Sample, Section
from reinstate._stats import rank_agreement
from reinstate._stats.intervals import estimate


def sweep_section(
    sweep: pd.DataFrame | None, sweep_trials: pd.DataFrame | None, samples: dict[str, Sample], top_head: str | None
) -> Section | None:
    if sweep is None or sweep.empty:
        return None
    ran = sweep[sweep["exact"].astype(bool)].sort_values(["delta_accuracy", "delta_margin"], kind="stable")
    is_top, matters = ran["head"] == top_head, ran["delta_accuracy_high"] < 0
    complete, others = len(ran) == len(sweep), ran[~is_top]
    pairs = _swept_pairs(sweep_trials, samples)
    return {
        "heads": len(sweep),
        "heads_run": len(ran),
        "complete": complete,
        "pairs": None if pairs is None else len(pairs),
        "accuracy_unedited": None if pairs is None else pairs.share("accuracy"),
        "agreement": _agreement(ran),
        "agreement_random": _agreement(ran[ran["chosen_by"].isin(["random"])]),
        "top": next(iter(_effects(ran[is_top])), None),
        "heads_that_matter": _effects(ran[matters]),
        "heads_lowering_margin": ran.loc[ran["delta_margin_high"] < 0, "head"].tolist(),
        "heads_raising_accuracy": ran.loc[ran["delta_accuracy_low"] > 0, "head"].tolist(),
        "largest_other_drop": float(-others["delta_accuracy_low"].min()) if len(others) else None,
        # Unless the top head's own effect shows, the sweep is too weak to clear the others.
        "no_other_head_matters": not matters[~is_top].any() if complete and matters[is_top].any() else None,
    }


def _swept_pairs(sweep_trials: pd.DataFrame | None, samples: dict[str, Sample]) -> Sample | None:
    if sweep_trials is None or sweep_trials.empty:
        return None
    trials = sweep_trials["trial"].unique()
    for pairs in samples.values():
        swept = pairs.rows[["trial_earlier_a", "trial_earlier_b"]].isin(trials).all(axis=1).to_numpy()
        if swept.any():
            return pairs.where(swept)
    return None


def _agreement(ran: pd.DataFrame) -> float | None:
    both = ran[["estimated_delta_margin", "delta_margin"]].dropna()
    return rank_agreement(both["estimated_delta_margin"], both["delta_margin"])


def _effects(rows: pd.DataFrame) -> list[Section]:
    return [
        {"head": str(row["head"])}
        | {key: estimate(row[key], row[f"{key}_low"], row[f"{key}_high"]) for key in ("delta_accuracy", "delta_margin")}
        for row in rows.to_dict("records")
    ]
