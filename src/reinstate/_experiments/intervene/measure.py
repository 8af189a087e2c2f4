"""Asks the test pairs again under each edit that the table does not yet hold.

The random directions are dealt out over the pairs, so that a control costs one pass however many directions it has.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from reinstate._api.edits import Scale
from reinstate._experiments.behaviour.measure import all_trials_in
from reinstate._experiments.intervene import CONTROLS, Intervention, planned
from reinstate._experiments.intervene.results import interventions
from reinstate._runner.asking import Variant, ask_missing
from reinstate._runner.study import Study
from reinstate._seeds import stream

_KEYS = ["condition", "heads", "direction", "draw", "alpha"]


def intervene(study: Study, heads: Sequence[str] = ()) -> None:
    wanted = _wanted(study, heads, "intact")
    _run(study, "Editing", "intact", wanted)
    amplified = {edit.heads for edit in wanted if edit.alpha > 1 and study.settings.random_directions}
    controls = [
        Intervention(best.heads, CONTROLS["temporal"], best.alpha)
        for best in interventions(study).best_alpha
        if best.condition == "intact" and best.heads in amplified
    ]
    _run(study, "Editing, the control of the best α", "intact", controls)


def intervene_shuffled(study: Study, heads: Sequence[str] = ()) -> None:
    _run(study, "Editing, shuffled text", "shuffled", _wanted(study, heads, "shuffled"))


def check(study: Study, heads: Sequence[str]) -> None:
    study.checked_heads(heads)


def random_direction(study: Study, head: str, control: str = "random", draw: int = 0) -> np.ndarray:
    return stream(study.settings.seed, f"{control} {head} {draw}").normal(size=len(study.direction(head)))


def edit_of(study: Study, head: str, direction: str, alpha: float, draw: int = 0) -> Scale:
    """The edit that the column `direction` names. docs/formats.md describes each."""
    temporal = study.direction(head)
    random = random_direction(study, head, direction, draw)
    mean = study.mean_projection(head)
    return {
        "temporal": Scale(head, temporal, alpha),
        "matched_random": Scale(head, temporal, alpha, along=random),
        "mean_kept": Scale(head, temporal, alpha, centre=mean),
        "mean_kept_random": Scale(head, temporal, alpha, centre=mean, along=random),
        "random": Scale(head, random, alpha),
        "other_tokens": Scale(head, temporal, alpha, at="others"),
    }[direction]


def _wanted(study: Study, named: Sequence[str], condition: str) -> list[Intervention]:
    heads = ",".join(study.checked_heads(named or [study.top_head]))
    significant = [] if named else study.checked_heads(study.table("heads").query("significant")["head"])
    return planned(study.settings, condition, heads, significant)


def _run(study: Study, title: str, condition: str, wanted: Sequence[Intervention]) -> None:
    trials = all_trials_in(study, condition)
    draws = study.settings.random_directions if any(edit.is_random for edit in wanted) else 1
    shares = [
        (hand, [_variant(study, edit, draw if edit.is_random else 0) for edit in wanted])
        for draw, hand in enumerate(_dealt(trials, draws))
    ]
    documents = study.documents("test" if condition == "intact" else "shuffled")
    for rows in ask_missing(study, title, documents, shares, study.table_if_any("interventions")):
        study.append("interventions", rows[["trial", *_KEYS, "logp_a", "logp_b"]], [*_KEYS, "trial"])


def _dealt(trials: pd.DataFrame, hands: int) -> list[pd.DataFrame]:
    """Texts and distance bins take turns among the pairs, so each run of neighbours is a fair sample."""
    shares = np.array_split(trials["pair"].unique(), hands)
    return [trials[trials["pair"].isin(share)] for share in shares if len(share)]


def _variant(study: Study, edit: Intervention, draw: int) -> Variant:
    edits = [edit_of(study, head, edit.direction, edit.alpha, draw) for head in edit.heads.split(",")]
    return Variant(str((*edit, draw)), edits, edit._asdict() | {"draw": draw})
