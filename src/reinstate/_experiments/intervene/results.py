"""What each edit did, always against the same pairs unedited."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from reinstate._experiments.behaviour.results import main_condition, pairs_by_condition
from reinstate._experiments.intervene import CONTROLS
from reinstate._experiments.localize.results import top_head
from reinstate._run.folder import RunFolder, per_run
from reinstate._run.settings import Settings
from reinstate._seeds import stream
from reinstate._stats.answers import Change, change_between
from reinstate._stats.intervals import Estimate
from reinstate._stats.sample import InBin, Sample, edited_scores


class _Key(NamedTuple):
    heads: str
    condition: str
    alpha: float
    direction: str


@dataclass(frozen=True)
class Contrast(Change):
    pairs: int  # those that both sides cover


@dataclass(frozen=True)
class Effect(Contrast):
    """Edited minus unedited."""

    accuracy_unedited: Estimate
    accuracy: Estimate


@dataclass(frozen=True)
class OfDraw(Effect):
    draw: int  # which random direction


@dataclass(frozen=True)
class EditResult(Effect):
    heads: str  # joined by commas
    condition: str
    alpha: float
    direction: str
    draws: int
    trial_accuracy: Estimate
    delta_trial_accuracy: Estimate
    by_distance: list[InBin[Effect]]
    by_text: dict[str, Effect]
    by_draw: list[OfDraw]  # empty unless there are several
    minus_control: dict[str, Contrast]  # by the control's `direction`


@dataclass(frozen=True)
class BestAlpha(Effect):
    """It is chosen on a random half of each distance bin, and its effects are those on the other half."""

    heads: str
    condition: str
    alpha: float
    candidates: list[float]
    pairs_choosing: int
    control: Effect | None  # of a random edit of the same size, if that has run
    minus_control: Contrast | None


@dataclass(frozen=True)
class Interventions:
    edits: list[EditResult]
    best_alpha: list[BestAlpha]


@per_run
def interventions(run: RunFolder) -> Interventions:
    unedited = pairs_by_condition(run)
    draws = _scores_by_draw(run)
    edited = _edited_pairs(run)
    edits = [_edit_result(key, edited, unedited[key.condition], draws[key]) for key in edited]
    amplified: dict[tuple[str, str], list[_Key]] = {}
    for key in edited:
        if key.direction == "temporal" and key.alpha > 1:
            amplified.setdefault((key.heads, key.condition), []).append(key)
    best = [
        _best_alpha(keys, edited, unedited[condition], run.manifest.settings.seed)
        for (_, condition), keys in amplified.items()
        if len(keys) == 1 or len(unedited[condition]) > 1
    ]
    return Interventions(edits, best)


def find_edit(run: RunFolder, heads: str | None, alpha: float, direction: str = "temporal") -> EditResult | None:
    """On the run's main condition."""
    wanted = (heads, main_condition(run), alpha, direction)
    return next((e for e in interventions(run).edits if (e.heads, e.condition, e.alpha, e.direction) == wanted), None)


def excess_by_text(run: RunFolder, heads: str) -> dict[str, Contrast]:
    """Levelling minus its control, in each of several texts."""
    key = _Key(heads, main_condition(run), 0, "mean_kept")
    levelled = _edited_pairs(run).get(key)
    control = _edited_pairs(run).get(key._replace(direction=CONTROLS["mean_kept"]))
    if not levelled or not control:
        return {}
    names = pd.unique(levelled["document"])
    return {name: _contrast(levelled.where(levelled["document"] == name), control) for name in names}


def summary(run: RunFolder) -> dict[str, Any]:
    removed = find_edit(run, top_head(run), 0)
    found = interventions(run)
    return {
        "accuracy_ablated": removed.accuracy.value if removed and removed.condition == "intact" else None,
        "interventions": found if found.edits else None,
    }


def further_work(run: RunFolder) -> dict[str, str]:
    alphas = {edit.alpha for edit in interventions(run).edits if edit.heads == top_head(run)}
    if not interventions(run).edits or set(Settings.model_fields["alphas"].default) <= alphas:
        return {}
    return {"The whole α curve and its controls": run.command("intervene")}


@per_run
def _edited_pairs(run: RunFolder) -> dict[_Key, Sample]:
    unedited = pairs_by_condition(run)
    return {key: _edited(unedited[key.condition], draws.values()) for key, draws in _scores_by_draw(run).items()}


@per_run
def _scores_by_draw(run: RunFolder) -> dict[_Key, dict[int, pd.DataFrame]]:
    table = run.table_if_any("interventions")
    unedited = pairs_by_condition(run)
    draws: dict[_Key, dict[int, pd.DataFrame]] = {}
    if table is None:
        return draws
    for (*named, draw), rows in table.groupby([*_Key._fields, "draw"]):
        key = _Key(*named)
        if key.condition in unedited:
            draws.setdefault(key, {})[int(draw)] = edited_scores(unedited[key.condition], rows)
    return draws


def _edited(pairs: Sample, draws: Iterable[pd.DataFrame]) -> Sample:
    """The pairs that an edit covers, with its scores in place of their own. Draws are scored apart, then averaged."""
    scores = pd.concat(draws).groupby(level=0).mean()
    pairs = pairs.assign(unedited_accuracy=pairs["accuracy"], unedited_trial_accuracy=pairs["trial_accuracy"])
    return pairs.assign(**scores).where(scores["margin"].notna().to_numpy())


def _contrast(after: Sample, before: Sample) -> Contrast:
    shared = after.rows.index.isin(before.rows.index)
    return Contrast(**vars(change_between(after.where(shared), before)), pairs=int(shared.sum()))


def _effect(edited: Sample, unedited: Sample) -> Effect:
    return Effect(
        **vars(change_between(edited, unedited)),
        pairs=len(edited),
        accuracy_unedited=edited.share("unedited_accuracy"),
        accuracy=edited.share("accuracy"),
    )


def _edit_result(
    key: _Key, edited: Mapping[_Key, Sample], unedited: Sample, draws: Mapping[int, pd.DataFrame]
) -> EditResult:
    pairs = edited[key]
    by_draw = []
    if len(draws) > 1:
        for draw, scores in draws.items():
            by_draw.append(OfDraw(**vars(_effect(_edited(unedited, [scores]), unedited)), draw=draw))
    contrasts = {other.direction: _contrast(pairs, edited[other]) for other in edited if _is_control(other, key)}
    return EditResult(
        **key._asdict(),
        **vars(_effect(pairs, unedited)),
        draws=len(draws),
        trial_accuracy=pairs.share("trial_accuracy"),
        delta_trial_accuracy=pairs.difference("trial_accuracy", "unedited_trial_accuracy"),
        by_distance=pairs.by_distance(lambda part: _effect(part, unedited)),
        by_text=pairs.by_text(lambda part: _effect(part, unedited)),
        by_draw=by_draw,
        minus_control=contrasts,
    )


def _is_control(other: _Key, key: _Key) -> bool:
    """The paper's edit is set against every other at its α, and levelling against its own control."""
    if other == key or other._replace(direction=key.direction) != key:
        return False
    return key.direction == "temporal" or other.direction == CONTROLS.get(key.direction)


def _best_alpha(keys: list[_Key], edited: Mapping[_Key, Sample], unedited: Sample, seed: int) -> BestAlpha:
    choosing = unedited.rows.iloc[:0]  # with one candidate nothing is chosen, so no pair needs setting aside
    if len(keys) > 1:
        order = np.lexsort((stream(seed, "best alpha").random(len(unedited)), unedited["bin_low"]))
        choosing = unedited.rows.iloc[order[::2]]

    def gain(key: _Key) -> list[float]:
        """In accuracy, and to break a tie in margin."""
        measures = ["accuracy", "margin"]
        return (edited[key].rows[measures] - choosing[measures]).mean().tolist()

    def testing(key: _Key) -> Sample:
        return edited[key].where(~edited[key].rows.index.isin(choosing.index))

    best = max(keys, key=gain)
    tested = testing(best)
    its_control = best._replace(direction=CONTROLS["temporal"])
    control = testing(its_control) if its_control in edited else None
    return BestAlpha(
        **vars(_effect(tested, unedited)),
        heads=best.heads,
        condition=best.condition,
        alpha=best.alpha,
        candidates=[key.alpha for key in keys],
        pairs_choosing=len(edited[best]) - len(tested),
        control=_effect(control, unedited) if control else None,
        minus_control=_contrast(tested, control) if control else None,
    )
