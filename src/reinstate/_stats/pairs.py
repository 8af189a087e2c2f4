"""From trials, a row per label order, to pairs."""

import numpy as np
import pandas as pd

from reinstate._errors import InputError
from reinstate._stats.dependence import Dependence

_SHARED_COLUMNS = ("condition", "document", "document_words", "segment_words", "distance_words", "bin_low", "bin_high")


def score(margin: np.ndarray) -> np.ndarray:
    """1 for a positive margin, 0 for a negative one, and a half for a tie."""
    return (np.sign(margin) + 1) / 2


def pairs_table(trials: pd.DataFrame) -> pd.DataFrame:
    """A row per pair that has both label orders, indexed by `pair`.

    Beside the pair's own columns it holds `position_earlier`, `position_later`, `margin`, the scores `accuracy`,
    `trial_accuracy` and `share_a`, `label_probability`, and the trials `trial_earlier_a` and `trial_earlier_b`.
    """
    a_is_first = trials["a_is_first"].to_numpy(dtype=bool)
    as_a, as_b = trials[a_is_first].set_index("pair"), trials[~a_is_first].set_index("pair")
    if not (as_a.index.is_unique and as_b.index.is_unique):
        raise ValueError("A pair has two trials in the same label order.")
    complete = as_a.index.intersection(as_b.index).sort_values()
    as_a, as_b = as_a.loc[complete], as_b.loc[complete]
    return as_a[[column for column in _SHARED_COLUMNS if column in as_a]].assign(
        position_earlier=as_a["position_a"],
        position_later=as_a["position_b"],
        trial_earlier_a=as_a["trial"],
        trial_earlier_b=as_b["trial"],
        **choice_scores(as_a, as_b),
    )


def choice_scores(as_a: pd.DataFrame, as_b: pd.DataFrame) -> dict[str, np.ndarray]:
    """Each item's scores [items], from its trial with the right answer as A and its trial with that as B."""
    for_a = np.stack([_preference_for_a(as_a), _preference_for_a(as_b)])  # [label orders, items]
    held = [np.exp(rows[["logp_a", "logp_b"]].to_numpy(dtype=np.float64)).sum(axis=1) for rows in (as_a, as_b)]
    return {
        "margin": for_a[0] - for_a[1],
        "accuracy": score(for_a[0] - for_a[1]),
        "trial_accuracy": (score(for_a[0]) + score(-for_a[1])) / 2,
        "share_a": score(for_a).mean(axis=0),
        "label_probability": np.mean(held, axis=0),
    }


def pair_dependence(pairs: pd.DataFrame) -> Dependence:
    """Link the rows of a pairs table whose segments overlap."""
    return Dependence.of_segments(
        pairs[["position_earlier", "position_later"]], pairs["segment_words"], pairs.get("document")
    )


def edited_preferences(pairs: pd.DataFrame, edited: pd.DataFrame) -> np.ndarray:
    """logp(A) - logp(B) in one edit's rows: [(earlier as A, earlier as B), pairs], NaN where a trial was not run."""
    trials = pd.Index(edited["trial"])
    if not trials.is_unique:
        raise ValueError("An edit has two answers to the same trial.")
    preference = np.append(_preference_for_a(edited), np.nan)  # an absent trial is at -1
    return np.stack([preference[trials.get_indexer(pairs[key])] for key in ("trial_earlier_a", "trial_earlier_b")])


def edited_margins(pairs: pd.DataFrame, edited: pd.DataFrame) -> np.ndarray:
    """Each pair's margin under one edit: [pairs], NaN unless both label orders were run."""
    earlier_as_a, earlier_as_b = edited_preferences(pairs, edited)
    return earlier_as_a - earlier_as_b


def _preference_for_a(rows: pd.DataFrame) -> np.ndarray:
    preference = rows["logp_a"].to_numpy(dtype=np.float64) - rows["logp_b"].to_numpy(dtype=np.float64)
    if not np.isfinite(preference).all():
        raise InputError("Some answers have log probabilities that are not finite. Run in bfloat16 or float32.")
    return preference
