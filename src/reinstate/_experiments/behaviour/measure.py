"""Asks the test pairs, or Book-SORT's own, in both label orders."""

import numpy as np
import pandas as pd

from reinstate._errors import InputError
from reinstate._prompts.segments import pairs
from reinstate._prompts.sort import trials_of
from reinstate._run.folder import RunFolder
from reinstate._runner.asking import SHOWN, answered, ask, asking_job
from reinstate._runner.study import Study
from reinstate._text import Document

_TITLES = {"intact": "Ordering", "shuffled": "Ordering, shuffled", "no_document": "Ordering, no document"}
_BOOKSORT_KEYS = ["book_idx", "excerpt_idx", "segment_idx", "excerpt_words", "segment_words", "present_seg1_first"]


def behaviour(study: Study) -> None:
    if study.booksort_pairs is not None:
        _ask_booksort(study, trials_of(study.booksort_pairs).assign(condition="intact"))
    elif not study.steps["behaviour"].is_done(study):
        _ask_new_pairs(study, "intact", study.only("test"))
    if study.manifest.names("excerpt"):
        study.write("booksort.csv", _booksort_results(study.table("trials")).to_csv(index=False).encode())


def shuffled(study: Study) -> None:
    _ask_new_pairs(study, "shuffled", study.only("shuffled"))


def no_document(study: Study) -> None:
    _ask(study, "no_document", None, trials_in(study, "intact"))


def trials_in(run: RunFolder, condition: str) -> pd.DataFrame:
    trials = run.table("trials")
    return trials[trials["condition"] == condition].reset_index(drop=True)


def _ask_new_pairs(study: Study, condition: str, document: Document) -> None:
    settings, shots = study.settings, study.source(document).shots
    drawn = pairs(document, settings.pairs or 0, settings.segment_words, settings.seed, shots=shots)
    _ask(study, condition, document, trials_of(drawn))


def _ask(study: Study, condition: str, document: Document | None, trials: pd.DataFrame) -> None:
    first = (study.settings.pairs or 0) * list(_TITLES).index(condition)  # each condition has numbers of its own
    trials = trials.assign(pair=trials["pair"] + first, trial=trials["trial"] + 2 * first, condition=condition)
    for rows in ask(study, _TITLES[condition], document, trials):
        study.append("trials", rows, ["trial"])


def _ask_booksort(study: Study, trials: pd.DataFrame) -> None:
    if (stored := study.table_if_any("trials")) is not None:
        columns = [*SHOWN, *_BOOKSORT_KEYS, "bin_high"]
        if stored[columns].to_json(orient="values") != trials[columns].to_json(orient="values"):
            raise InputError(f"{study.path} holds other pairs of these Book-SORT excerpts. Choose another --out.")
        return
    excerpts = dict(list(trials.groupby("document", sort=False)))
    jobs = [asking_job(study, study.document(str(name)), rows) for name, rows in excerpts.items()]
    with study.all_of("Ordering", *jobs) as results:
        study.append("trials", pd.concat(map(answered, excerpts.values(), results)), ["trial"])


def _booksort_results(trials: pd.DataFrame) -> pd.DataFrame:
    """The benchmark's columns, for the one label order that it prescribes. As there, a tie goes to A."""
    shown = trials[trials["a_is_first"] == trials["present_seg1_first"].astype(bool)]
    answer = np.where(shown["logp_a"] >= shown["logp_b"], "A", "B")
    truth = np.where(shown["a_is_first"], "A", "B")
    return shown[["trial", *_BOOKSORT_KEYS]].assign(
        present_seg1_first=shown["a_is_first"].astype(int),
        seg1_pos=shown[["position_a", "position_b"]].min(axis="columns"),
        seg2_pos=shown[["position_a", "position_b"]].max(axis="columns"),
        distance_bin=shown["bin_high"],
        prob_A=shown["logp_a"],
        prob_B=shown["logp_b"],
        A_is_first=shown["a_is_first"].astype(int),
        answer=answer,
        ground_truth=truth,
        correct=answer == truth,
    )
