"""Removes each head's own direction: estimated for all heads from one backward pass, then run exactly for some."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from reinstate._api.edits import Scale
from reinstate._api.memory import Memory
from reinstate._errors import InputError
from reinstate._heads import head_names, parse_head
from reinstate._prompts.sort import Wording, questions_of
from reinstate._seeds import stream
from reinstate._stats import sweep_table
from reinstate._store.partial import Arrays
from reinstate._study.steps import behaviour, localization
from reinstate._study.steps.asking import SHOWN, VARIANTS_PER_JOB, answers, asking_job
from reinstate._study.study import Study
from reinstate._study.work.job import Job

BY_ESTIMATE, BY_TRS, AT_RANDOM = 24, 8, 8
GRADIENT_PASSES = 4


def run(study: Study, pairs: int | None, default_pairs: int, heads: Sequence[str] | None = None) -> None:
    """`heads` are run exactly; by default, those that the estimate and TRS single out."""
    requested = None if heads is None else study.checked_heads(heads)
    directions, trials = localization.retrieval_directions(study), behaviour.run(study, "intact")
    table = study.folder.table("sweep")
    count = min(pairs or default_pairs, len(trials) // 2)
    if table is not None:
        before = int(table["pairs"].iloc[0])
        if pairs is not None and count != before:
            raise InputError(
                f"The sweep in {study.folder.path} runs on {before} pairs, and all its heads must share them. "
                "Leave out --pairs, or delete sweep.parquet and sweep_trials.parquet to start again."
            )
        count = before
    trials = trials[trials["pair"] < count]  # the distance bins take turns, so these are spread evenly
    if table is None:
        table = _estimate(study, trials, directions)
    estimates = table.set_index("head")["estimated_delta_margin"]
    reasons = dict.fromkeys(requested, "request") if requested is not None else _shortlist(study, estimates)
    reasons |= table[table["exact"]].set_index("head")["chosen_by"].to_dict()
    _run_exactly(study, trials, directions, study.checked_heads(list(reasons)))
    table = sweep_table(estimates, reasons, trials, study.table("sweep_trials"))
    study.folder.write_table("sweep", table.assign(pairs=count))


def _estimate(study: Study, trials: pd.DataFrame, directions: np.ndarray) -> pd.DataFrame:
    source, arguments = (
        study.source(behaviour.document_of(study, "intact")),
        {"wording": study.wording, "directions": directions},
    )
    job = Job("gradient", source, _differentiate, trials[SHOWN], arguments, GRADIENT_PASSES)
    with study.all_of("Estimating every head", [job]) as [result]:
        # Removal moves α by −1, and a margin is the preference for A with the earlier segment as A, less the other.
        signs = np.where(trials["a_is_first"], -1.0, 1.0)
        effects = signs @ result["slopes"].reshape(len(trials), -1) / (len(trials) // 2)
        estimates = pd.Series(effects, head_names(study.layers, study.heads_per_layer))
        table = sweep_table(estimates, {}, trials, pd.DataFrame()).assign(pairs=len(trials) // 2)
        study.folder.write_table("sweep", table)
    return table


def _differentiate(memory: Memory, trials: pd.DataFrame, wording: Wording, directions: np.ndarray) -> Arrays:
    return {"slopes": memory.gradient(questions_of(trials, memory.document, wording), directions).numpy()}


def _shortlist(study: Study, estimates: pd.Series) -> dict[str, str]:
    largest = estimates.abs().sort_values(ascending=False, kind="stable").index[:BY_ESTIMATE]
    reasons = dict.fromkeys(localization.run(study)["head"][:BY_TRS], "trs") | dict.fromkeys(largest, "estimate")
    shuffled = stream(study.settings.seed, "sweep check").permutation(list(estimates.index)).tolist()
    return reasons | dict.fromkeys([head for head in shuffled if head not in reasons][:AT_RANDOM], "random")


def _run_exactly(study: Study, trials: pd.DataFrame, directions: np.ndarray, heads: list[str]) -> None:
    earlier = study.folder.table("sweep_trials")
    done = set() if earlier is None else set(earlier["head"].unique())
    left, document, jobs = [head for head in heads if head not in done], behaviour.document_of(study, "intact"), {}
    for start in range(0, len(left), VARIANTS_PER_JOB):
        group = left[start : start + VARIANTS_PER_JOB]
        removals = {f"remove {head}": [Scale(head, directions[parse_head(head)], 0)] for head in group}
        jobs[asking_job(study, document, trials, removals)] = group
    for job, result in study.each(f"Sweeping {len(left)} heads", list(jobs)):
        rows = [
            pd.DataFrame({"head": head, "trial": trials["trial"], **answers(result["logp"][:, number])})
            for number, head in enumerate(jobs[job])
        ]
        study.append("sweep_trials", pd.concat(rows), ["head", "trial"])
