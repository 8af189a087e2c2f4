"""Estimates every head's effect, chooses the heads to run exactly, and runs them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from reinstate._api.edits import Scale
from reinstate._api.memory import Memory
from reinstate._errors import GradientError, InputError
from reinstate._experiments.behaviour.measure import all_trials_in
from reinstate._experiments.sweep import AT_RANDOM, BY_ESTIMATE, BY_TRS, GRADIENT_PASSES
from reinstate._experiments.sweep.results import sweep_table
from reinstate._notes import note
from reinstate._prompts.sort import Wording, questions_of
from reinstate._run.folder import Arrays
from reinstate._runner.asking import SHOWN, Variant, ask, split_by_text
from reinstate._runner.job import Job
from reinstate._runner.study import Study
from reinstate._seeds import stream


def sweep(study: Study, heads: Sequence[str] = (), every_head: bool = False, pairs: int | None = None) -> None:
    """`heads` are run exactly; by default, those that the estimate and TRS single out."""
    named, trials = study.checked_heads(heads), all_trials_in(study, "intact")
    count = _pairs_to_use(study, pairs, len(trials) // 2)
    trials = trials[trials["pair"] < count]  # texts and distance bins take turns, so these are spread evenly
    if not study.has("sweep.parquet"):
        _estimate(study, trials)
    table = study.table("sweep").set_index("head")
    estimates = table["estimated_delta_margin"]
    if named or every_head or estimates.isna().all():
        reasons = dict.fromkeys(named or estimates.index, "request")
    else:
        reasons = _shortlist(study, estimates)
    reasons |= table.loc[table["exact"], "chosen_by"].to_dict()
    _run_exactly(study, trials, study.checked_heads(reasons))
    study.write_table("sweep", sweep_table(estimates, reasons, trials, study.table("sweep_trials")))


def check(study: Study, heads: Sequence[str], **_: object) -> None:
    study.checked_heads(heads)


def _pairs_to_use(study: Study, asked: int | None, available: int) -> int:
    """All heads of a sweep share their pairs, so one that has begun keeps its number."""
    wanted = min(asked or study.settings.sweep_pairs, available)
    if study.has("sweep.parquet"):
        begun = int(study.table("sweep")["pairs"].iloc[0])
    elif study.has("sweep_trials.parquet"):
        begun = study.table("sweep_trials")["trial"].nunique() // 2
    else:
        return wanted
    if begun != wanted:
        if asked or study.settings.sweep_pairs != study.manifest.settings.sweep_pairs:
            raise InputError(
                f"The sweep in {study.path} runs on {begun} pairs, and all its heads must share them. Give that number "
                "(--pairs, or the setting sweep_pairs), or delete sweep.parquet and sweep_trials.parquet to start anew."
            )
        note(f"The sweep runs on the {begun} pairs that it began with, and not on the {wanted} of sweep_pairs.")
    return begun


def _estimate(study: Study, trials: pd.DataFrame) -> None:
    def store(estimates: np.ndarray | float) -> None:
        study.write_table("sweep", sweep_table(pd.Series(estimates, study.table("heads")["head"]), {}, trials, None))

    if study.settings.think:
        study.note("The sweep's estimates hold each thought as it was. In its exact runs the model thinks anew.")
    arguments = {"wording": study.wording, "directions": study.directions["retrieval"]}
    parts = split_by_text(study.documents("test"), trials)
    jobs = [
        Job("gradient", study.source(text), _differentiate, rows[SHOWN], arguments, GRADIENT_PASSES)
        for text, rows in parts
    ]
    try:
        with study.all_of("Estimating every head", *jobs) as results:
            slopes = np.concatenate([result["slopes"] for result in results])
            # Removal moves α by −1, and a margin is the preference for A with the earlier segment as A, less the other.
            signs = np.where(pd.concat(rows["a_is_first"] for _, rows in parts), -1.0, 1.0)
            store(signs @ slopes[:, study.manifest.model.present] / (len(trials) // 2))
    except GradientError as error:
        note(reason := f"The sweep has no estimates, and runs heads exactly, by default all of them. {error}")
        study.note(reason)  # at once, since a resumed sweep does not come here again
        store(np.nan)


def _differentiate(memory: Memory, trials: pd.DataFrame, wording: Wording, directions: np.ndarray) -> Arrays:
    return {"slopes": memory.gradient(questions_of(trials, memory.document, wording), directions).numpy()}


def _shortlist(study: Study, estimates: pd.Series) -> dict[str, str]:
    largest = estimates.abs().sort_values(ascending=False, kind="stable").index[:BY_ESTIMATE]
    reasons = dict.fromkeys(study.ranked_heads()["head"][:BY_TRS], "trs") | dict.fromkeys(largest, "estimate")
    shuffled = stream(study.settings.seed, "sweep check").permutation(list(estimates.index)).tolist()
    return reasons | dict.fromkeys([head for head in shuffled if head not in reasons][:AT_RANDOM], "random")


def _run_exactly(study: Study, trials: pd.DataFrame, heads: list[str]) -> None:
    done = set(study.table("sweep_trials")["head"]) if study.has("sweep_trials.parquet") else set()
    removals = [
        Variant(f"remove {head}", [Scale(head, study.direction(head), 0)], {"head": head})
        for head in heads
        if head not in done
    ]
    for rows in ask(study, f"Sweeping {len(removals)} heads", study.documents("test"), trials, removals):
        study.append("sweep_trials", rows[["head", "trial", "logp_a", "logp_b"]], ["head", "trial"])
