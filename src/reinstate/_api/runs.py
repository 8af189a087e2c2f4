"""The public functions that need no model: opening texts, and scoring trials."""

from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd

from reinstate._arguments import checked, with_columns
from reinstate._errors import InputError
from reinstate._stats.sample import Answering, Change, Sample, pairs_of
from reinstate._text import Document, load_source

_SCORED_COLUMNS = ("trial", "pair", "a_is_first", "position_a", "position_b", "segment_words", "logp_a", "logp_b")
Trials = Annotated[pd.DataFrame, with_columns(*_SCORED_COLUMNS)]


@checked
def score(trials: Trials, baseline: Trials | None = None) -> pd.DataFrame:
    """Accuracy and mean margin of `Memory.judge`'s trials: a row each, with `value`, `low` and `high`.

    The 95% intervals allow for shared segments. With a `baseline` on the same pairs, both are paired differences.
    """
    pairs = _pairs(trials, "trials")
    if baseline is None:
        answering = Answering(pairs)
        estimates = [answering.accuracy, answering.mean_margin]
    else:
        before, places = _pairs(baseline, "baseline"), ["position_earlier", "position_later"]
        if not before.rows[places].equals(pairs.rows[places]):
            raise InputError("The baseline holds other pairs than the trials. Judge the same pairs in both.")
        change = Change(pairs, before)
        estimates = [change.delta_accuracy, change.delta_margin]
    return pd.DataFrame(estimates, ["accuracy", "margin"]).replace([-np.inf, np.inf], np.nan)


def _pairs(trials: pd.DataFrame, argument: str) -> Sample:
    if "condition" in trials and len(conditions := trials["condition"].unique()) > 1:
        raise InputError(
            f"`{argument}` mixes the conditions {', '.join(map(str, conditions))}. "
            f"Score one at a time, as in {argument}.query(\"condition == 'intact'\")."
        )
    return pairs_of(trials)


@checked
def document(source: str | Path, *, encoding: str | None = None, seed: int = 0, keep_layout: bool = False) -> Document:
    """Read a file, or a built-in text: `story:NAME`, `nouns:COUNT`, `gutenberg:NUMBER` or `hansard:SITTING`.

    `encoding` settles a doubt about a file. `seed` concerns only the nouns. `keep_layout` keeps the line breaks and
    indentation of a file, as for code, verse and logs. A chat (.json or .jsonl) always keeps them.
    """
    return load_source(source, encoding=encoding, seed=seed, keep_layout=keep_layout)
