"""Asks the test pairs again under each edit that the table does not yet hold."""

from collections.abc import Sequence

import numpy as np

from reinstate._api.edits import Scale
from reinstate._experiments.behaviour.measure import all_trials_in
from reinstate._experiments.intervene import Intervention, planned
from reinstate._runner.asking import Variant, ask
from reinstate._runner.study import Study
from reinstate._seeds import stream
from reinstate._text import Document


def intervene(study: Study, heads: Sequence[str] = ()) -> None:
    _edit(study, heads, "intact", study.documents("test"))


def intervene_shuffled(study: Study, heads: Sequence[str] = ()) -> None:
    _edit(study, heads, "shuffled", study.documents("shuffled"))


def check(study: Study, heads: Sequence[str]) -> None:
    study.checked_heads(heads)


def random_direction(study: Study, head: str, control: str = "random", draw: int = 0) -> np.ndarray:
    return stream(study.settings.seed, f"{control} {head} {draw}").normal(size=len(study.direction(head)))


def _edit(study: Study, named: Sequence[str], condition: str, documents: Sequence[Document]) -> None:
    scores, keys = study.table("heads").set_index("head"), ["condition", *Intervention._fields]
    significant = [] if named else study.checked_heads(scores.index[scores["significant"]])
    wanted = planned(study.settings, condition, ",".join(study.checked_heads(named or [study.top_head])), significant)
    table, variants = study.table_if_any("interventions"), []
    done = set() if table is None else set(table[keys].drop_duplicates().itertuples(index=False, name=None))
    for each in wanted:
        if (condition, *each) not in done:
            edits = [_scale(study, each, head, scores.loc[head, "mean_projection"]) for head in each.heads.split(",")]
            variants.append(Variant(str(tuple(each)), edits, each._asdict()))
    for rows in ask(study, f"Editing, {condition} text", documents, all_trials_in(study, condition), variants):
        study.append("interventions", rows[["trial", *keys, "logp_a", "logp_b"]], [*keys, "trial"])


def _scale(study: Study, edit: Intervention, head: str, mean_projection: float) -> Scale:
    temporal, random = study.direction(head), random_direction(study, head, edit.direction, edit.draw)
    return {
        "temporal": Scale(head, temporal, edit.alpha),
        "random": Scale(head, random, edit.alpha),
        "matched_random": Scale(head, temporal, edit.alpha, along=random),
        "mean_kept": Scale(head, temporal, edit.alpha, centre=float(mean_projection)),
        "other_tokens": Scale(head, temporal, edit.alpha, at="others"),
    }[edit.direction]
