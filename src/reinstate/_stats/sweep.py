"""The effect of removing each head's direction, with intervals that hold for all the heads together."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from reinstate._stats.intervals import ERROR_RATE, bounded_limits, mean_limits
from reinstate._stats.pairs import edited_margins, pair_dependence, pairs_table, score

_EFFECTS = [f"delta_{measure}{limit}" for measure in ("margin", "accuracy") for limit in ("", "_low", "_high")]


def sweep_table(
    estimates: pd.Series,
    chosen_by: Mapping[str, str],
    trials: pd.DataFrame,
    sweep_trials: pd.DataFrame,
    seed: int | None = None,
) -> pd.DataFrame:
    """The table of sweep.parquet. The intervals are Bonferroni's and draw nothing, so `seed` changes nothing."""
    effects = _exact_effects(trials, sweep_trials)
    if unknown := effects.index.difference(estimates.index).tolist():
        raise ValueError(f"The sweep ran heads that have no estimate: {unknown}.")
    exact = estimates.index.isin(effects.index)
    reasons = [
        chosen_by.get(head, "request") if ran else None for head, ran in zip(estimates.index, exact, strict=True)
    ]
    table = pd.DataFrame(
        {
            "head": estimates.index,
            "estimated_delta_margin": estimates.to_numpy(dtype=np.float64),
            "exact": exact,
            "chosen_by": pd.array(reasons, dtype="string"),
        }
    )
    table[_EFFECTS] = effects.reindex(estimates.index).to_numpy()
    return table


def _exact_effects(trials: pd.DataFrame, sweep_trials: pd.DataFrame) -> pd.DataFrame:
    """A row per head that ran, each on the pairs that it has in both label orders."""
    if sweep_trials.empty:
        return pd.DataFrame(columns=_EFFECTS, dtype=np.float64)
    pairs = pairs_table(trials[trials["trial"].isin(sweep_trials["trial"])])
    margins = {head: edited_margins(pairs, rows) for head, rows in sweep_trials.groupby("head", observed=True)}
    by_coverage: dict[bytes, list[str]] = {}  # usually one entry: all heads ran on the same pairs
    for head, margin in margins.items():
        by_coverage.setdefault(np.isfinite(margin).tobytes(), []).append(head)
    dependence, error_rate = pair_dependence(pairs), ERROR_RATE / len(margins)
    effects: dict[str, np.ndarray] = {}
    for heads in by_coverage.values():
        ran = np.isfinite(margins[heads[0]])
        if not ran.any():
            continue
        before = pairs["margin"].to_numpy()[ran, None]
        after = np.stack([margins[head][ran] for head in heads], axis=1)  # [pairs, heads]
        margin = mean_limits(after - before, dependence.subset(ran), error_rate)
        accuracy = bounded_limits(score(after) - score(before), dependence.subset(ran), -1, error_rate)
        effects.update(zip(heads, np.concatenate([margin, accuracy]).T, strict=True))
    return pd.DataFrame.from_dict(effects, orient="index", columns=_EFFECTS, dtype=np.float64)
