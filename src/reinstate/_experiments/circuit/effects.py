"""From projections and answers to the rows of circuit.parquet: each effect, its interval, and whether it is named."""

from dataclasses import astuple

import numpy as np
import pandas as pd

from reinstate._experiments.circuit import ALL_PATHS, ALONE, LEADING_WRITERS, REMAINDER, TOGETHER, UNEDITED
from reinstate._seeds import stream
from reinstate._stats.dominance import scores_of_one_head
from reinstate._stats.intervals import ERROR_RATE, Estimate, mean_limits
from reinstate._stats.sample import edited_scores, pairs_of

COLUMNS = [
    "head", "component", "role", "path", "effect", "low", "high", "exact", "named", "estimate", "round", "backup_share",
    "tau", "tau_low", "tau_high", "slope_left", "slope_left_low", "slope_left_high",
]  # fmt: skip

SMALLEST_WRITER = 0.02  # a named writer's share of the slope
SMALLEST_READER = 0.05  # a named path's effect, as a share of the effect along all paths
_RESAMPLES = 2000


def shares(segments: pd.DataFrame, names: list[str], parts: np.ndarray, seed: int) -> pd.DataFrame:
    """Each component's share of the slope, and last the remainder's. parts: [segments, names + 1], with the whole."""
    present = ~np.isnan(parts[0, :-1])
    own, whole = parts[:, :-1][:, present].astype(np.float64), parts[:, -1]
    effect, low, high = _slope_ratios(segments, np.column_stack([own, whole - own.sum(1)]), whole, seed)
    components = [*np.array(names)[present].tolist(), REMAINDER]
    return pd.DataFrame({"component": components, "effect": effect, "low": low, "high": high})


def leading_writers(shares: pd.DataFrame, silenced: list[str]) -> list[str]:
    others = shares[~shares["component"].isin([*silenced, REMAINDER])]
    clear = others[(others["low"] > 0) & (others["effect"] >= SMALLEST_WRITER)]
    return clear.nlargest(LEADING_WRITERS, "effect")["component"].tolist()


def may_survive(silenced: pd.DataFrame, unedited: pd.DataFrame, seed: int) -> bool:
    """Whether there was a clear code, and it is not clear that less than half of its τ is left."""
    before, after = tau(unedited, seed), tau(silenced, seed)
    return not after.below(before.value / 2) if before.above() else before.below() and not after.above(before.value / 2)


def writer_rows(shares: list[pd.DataFrame], rounds: list[list[str]], segments: pd.DataFrame, seed: int) -> pd.DataFrame:
    """`shares` are those before each round and after the last. `segments` is circuit_segments.parquet."""
    unedited, rows = segments[segments["kind"] == UNEDITED], shares[0].set_index("component")
    for number, leaders in enumerate(rounds):
        rows.loc[leaders, "round"] = number + 1
        if number:
            left = slope_left(segments[(segments["kind"] == TOGETHER) & (segments["draw"] == number)], unedited, seed)
            rows.loc[leaders, "backup_share"] = left.value * shares[number].set_index("component")["effect"]
    for name, alone in segments[segments["kind"] == ALONE].groupby("silenced"):
        rows.loc[name, COLUMNS[-6:]] = [*astuple(tau(alone, seed)), *astuple(slope_left(alone, unedited, seed))]
    named = rows.index.isin([name for leaders in rounds for name in leaders])
    rows = rows.assign(role="writer", path="v", exact=named, named=named)
    return rows.sort_values("effect", ascending=False, kind="stable").reset_index()


def tau(segments: pd.DataFrame, seed: int) -> Estimate:
    """Of the projection with position, averaged over the documents as localisation does."""
    documents = [
        (np.tile(rows["projection"].to_numpy(), (2, 1, 1)), rows["position"].to_numpy())
        for _, rows in segments.groupby("document", sort=False)
    ]
    return scores_of_one_head(documents, stream(seed, "circuit resamples")).tau_enc


def slope_left(silenced: pd.DataFrame, unedited: pd.DataFrame, seed: int) -> Estimate:
    after, before = silenced[["projection"]].to_numpy(), unedited["projection"].to_numpy()
    return Estimate(*_slope_ratios(unedited, after, before, seed)[:, 0])


def _slope_ratios(segments: pd.DataFrame, values: np.ndarray, whole: np.ndarray, seed: int) -> np.ndarray:
    """[(value, low, high), columns]: the slope on position of each of values [segments, columns], over that of `whole`.

    Slopes are per standard deviation of position, and are averaged over documents. Segments are resampled within each.
    """
    draws, columns = stream(seed, "circuit resamples"), np.column_stack([values, whole]).astype(np.float64)
    slopes = np.zeros((1 + _RESAMPLES, columns.shape[1]))
    for rows in segments.groupby("document", sort=False).indices.values():
        position = segments["position"].to_numpy(np.float64)[rows]
        counts = np.vstack([np.ones(len(rows)), draws.multinomial(len(rows), [1 / len(rows)] * len(rows), _RESAMPLES)])
        centred = (position - (counts @ position)[:, None] / len(rows)) / position.std()
        spread = (counts * centred**2).sum(1, keepdims=True)
        slopes += (counts * centred) @ (columns[rows] - columns[rows[0]]) / np.maximum(spread, 1e-9)
    ratios = np.divide(slopes[:, :-1], slopes[:, -1:], out=np.zeros_like(slopes[:, :-1]), where=slopes[:, -1:] != 0)
    low, high = np.quantile(ratios[1:], [ERROR_RATE / 2, 1 - ERROR_RATE / 2], axis=0)
    return np.stack([ratios[0], np.minimum(low, ratios[0]), np.maximum(high, ratios[0])])


def estimates(trials: pd.DataFrame, paths: pd.DataFrame, effect: np.ndarray) -> pd.DataFrame:
    """The paths that exist, with their change in mean margin. effect: [trials, paths], on logp(A) − logp(B)."""
    present = ~np.isnan(effect[0])
    pairs, by_trial = pairs_of(trials.assign(logp_a=0.0, logp_b=0.0)), pd.DataFrame(effect[:, present], trials["trial"])
    as_a, as_b = (by_trial.loc[pairs[key]].to_numpy() for key in ("trial_earlier_a", "trial_earlier_b"))
    value, low, high = mean_limits(as_a - as_b, pairs.dependence)
    return paths[present].assign(estimate=value, effect=value, low=low, high=high)


def reader_rows(estimates: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """Measured effects replace the estimates, with Bonferroni's intervals. `answers` is circuit_trials.parquet."""
    pairs = pairs_of(answers[answers["component"] == UNEDITED])
    changes = {
        key: edited_scores(pairs, rows)["margin"].to_numpy() - pairs["margin"]
        for key, rows in answers[answers["component"] != UNEDITED].groupby(["component", "path"])
    }
    whole = changes.pop(next(key for key in changes if key[1] == ALL_PATHS)).mean()
    limits = mean_limits(np.column_stack(list(changes.values())), pairs.dependence, ERROR_RATE / len(changes))
    rows = estimates.set_index(["component", "path"]).assign(role="reader", exact=False)
    rows.loc[list(changes), ["effect", "low", "high"]], rows.loc[list(changes), "exact"] = limits.T, True
    clear = (rows["low"] > 0) | (rows["high"] < 0)
    rows["named"] = rows["exact"] & clear & (rows["effect"].abs() >= SMALLEST_READER * abs(whole))
    return rows.sort_values("effect", key=np.abs, ascending=False, kind="stable").reset_index()
