"""Book-SORT: the benchmark's own pairs, with one reading of each excerpt."""

import numpy as np
import pandas as pd

from reinstate._atomic import write_atomically
from reinstate._prompts.sort import trials_of
from reinstate._study.steps.asking import answers, asking_job
from reinstate._study.study import Study

_KEYS = ["book_idx", "excerpt_idx", "segment_idx", "excerpt_words", "segment_words", "present_seg1_first"]


def run(study: Study, pairs: pd.DataFrame) -> None:
    if not study.folder.has("trials.parquet"):
        excerpts = list(trials_of(pairs).assign(condition="intact").groupby("document", sort=False))
        jobs = [asking_job(study, study.document(str(name)), trials) for name, trials in excerpts]
        with study.all_of("Ordering", jobs) as results:
            answered = [t.assign(**answers(r["logp"][:, 0])) for (_, t), r in zip(excerpts, results, strict=True)]
            study.append("trials", pd.concat(answered), ["trial"])
    table = benchmark_results(study.table("trials"))
    write_atomically(study.folder.path / "booksort.csv", table.to_csv(index=False).encode())


def benchmark_results(trials: pd.DataFrame) -> pd.DataFrame:
    """The benchmark's columns, for the one label order that it prescribes. As there, a tie goes to A."""
    shown = trials[trials["a_is_first"] == trials["present_seg1_first"].astype(bool)]
    answer = np.where(shown["logp_a"] >= shown["logp_b"], "A", "B")
    truth = np.where(shown["a_is_first"], "A", "B")
    return shown[["trial", *_KEYS]].assign(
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
