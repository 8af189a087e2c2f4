"""What each edit did, always against the same pairs unedited."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from reinstate._experiments.behaviour.results import main_condition, main_result, pairs_by_condition
from reinstate._experiments.localize.results import top_head
from reinstate._figures.wording import (
    NEGLIGIBLE,
    NOT_RUN,
    Answer,
    Finding,
    change,
    count,
    name_heads,
    negligible,
    why_untestable,
)
from reinstate._run.folder import RunFolder, per_run
from reinstate._run.settings import Settings
from reinstate._seeds import stream
from reinstate._stats.intervals import Estimate
from reinstate._stats.sample import Bin, Change, Sample, edited_scores


class Contrast(Change):
    pairs: int


class Effect(Contrast):
    accuracy_unedited: Estimate
    accuracy: Estimate


class AtDistance(Effect, Bin):
    pass


class OfDraw(Effect):
    draw: int


class Scaling(BaseModel):
    heads: str
    condition: str
    alpha: float


class EditResult(Effect, Scaling):
    direction: str
    draws: int
    trial_accuracy: Estimate
    delta_trial_accuracy: Estimate
    by_distance: list[AtDistance]
    by_draw: list[OfDraw]
    minus_control: dict[str, Contrast]  # for a temporal edit, by the control's direction


class BestAlpha(Effect, Scaling):
    """It is chosen on half of the pairs, and its effect is that on the other half."""

    candidates: list[float]
    pairs_choosing: int


class Interventions(BaseModel):
    edits: list[EditResult]
    best_alpha: list[BestAlpha]


class _Key(NamedTuple):
    heads: str
    condition: str
    alpha: float
    direction: str


@per_run
def interventions(run: RunFolder) -> Interventions:
    table, samples = run.table_if_any("interventions"), pairs_by_condition(run)
    draws: dict[_Key, dict[int, pd.DataFrame]] = {}
    for (*named, draw), rows in () if table is None else table.groupby([*_Key._fields, "draw"]):
        if (key := _Key(*named)).condition in samples:
            draws.setdefault(key, {})[draw] = edited_scores(samples[key.condition], rows)
    edited = {key: _edited(samples[key.condition], scores.values()) for key, scores in draws.items()}
    edits = [_result(key, edited, samples[key.condition], draws[key]) for key in edited]
    return Interventions(edits=edits, best_alpha=list(_best_alphas(edited, samples, run.manifest.settings.seed)))


def find_edit(run: RunFolder, heads: str | None, alpha: float, direction: str = "temporal") -> EditResult | None:
    """On the run's main condition."""
    wanted = (heads, main_condition(run), alpha, direction)
    return next((e for e in interventions(run).edits if (e.heads, e.condition, e.alpha, e.direction) == wanted), None)


def summary(run: RunFolder) -> dict[str, Any]:
    removed, found = find_edit(run, top_head(run), 0), interventions(run)
    return {
        "accuracy_ablated": removed.accuracy.value if removed and removed.condition == "intact" else None,
        "interventions": found if found.edits else None,
    }


def findings(run: RunFolder) -> Iterator[Finding]:
    top = top_head(run)
    yield Finding("removal", "Does the answer depend on the top head?", *_removal(run, top), "Depends on it")
    yield Finding("amplification", "Does amplifying it help?", *_amplification(run, top), "Amplifying helps")
    for heads in dict.fromkeys(edit.heads for edit in interventions(run).edits if edit.heads != top):
        names = name_heads(heads)
        yield Finding(f"removal:{heads}", f"Does the answer depend on {names}?", *_removal(run, heads))
        yield Finding(f"amplification:{heads}", f"Does amplifying {names} help?", *_amplification(run, heads))


def further_work(run: RunFolder) -> dict[str, str]:
    alphas = {edit.alpha for edit in interventions(run).edits}
    incomplete = alphas and not set(Settings.model_fields["alphas"].default) <= alphas
    return {"The whole α curve and its controls": "reinstate intervene DIR"} if incomplete else {}


def _edited(pairs: Sample, draws: Iterable[pd.DataFrame]) -> Sample:
    """The pairs that an edit covers, with its scores in place of their own. Draws are scored apart, then averaged."""
    scores = pd.concat(draws).groupby(level=0).mean()
    return pairs.assign(**{column: scores[column].to_numpy() for column in scores}).where(
        scores["margin"].notna().to_numpy()
    )


def _effect(edited: Sample, unedited: Sample) -> Effect:
    before = Sample(unedited.rows.loc[edited.rows.index], edited.dependence)
    return Effect(
        **dict(edited.change_from(before.rows)),
        pairs=len(edited),
        accuracy_unedited=before.share("accuracy"),
        accuracy=edited.share("accuracy"),
    )


def _result(key: _Key, edited: dict[_Key, Sample], unedited: Sample, draws: dict[int, pd.DataFrame]) -> EditResult:
    pairs = edited[key].assign(unedited=unedited.rows.loc[edited[key].rows.index, "trial_accuracy"].to_numpy())
    minus_control = {}
    for other, control in edited.items():
        if key.direction == "temporal" and other != key and other._replace(direction="temporal") == key:
            shared = pairs.where(pairs.rows.index.isin(control.rows.index))
            minus_control[other.direction] = Contrast(**dict(shared.change_from(control.rows)), pairs=len(shared))
    return EditResult(
        **key._asdict(),
        **dict(_effect(pairs, unedited)),
        draws=len(draws),
        trial_accuracy=pairs.share("trial_accuracy"),
        delta_trial_accuracy=pairs.difference("trial_accuracy", "unedited"),
        by_distance=[AtDistance(**dict(edges), **dict(_effect(part, unedited))) for edges, part in pairs.by_distance()],
        by_draw=[
            OfDraw(**dict(_effect(_edited(unedited, [scores]), unedited)), draw=draw)
            for draw, scores in draws.items()
            if len(draws) > 1
        ],
        minus_control=minus_control,
    )


def _best_alphas(edited: dict[_Key, Sample], samples: dict[str, Sample], seed: int) -> Iterator[BestAlpha]:
    amplified: dict[tuple[str, str], dict[float, Sample]] = {}
    for key, pairs in edited.items():
        if key.direction == "temporal" and key.alpha > 1:
            amplified.setdefault((key.heads, key.condition), {})[key.alpha] = pairs
    for (heads, condition), by_alpha in amplified.items():
        unedited = samples[condition]
        # A random half of each distance bin chooses. With one candidate, no pair needs setting aside.
        order = np.lexsort((stream(seed, "best alpha").random(len(unedited)), unedited["bin_low"]))
        choosing = unedited.rows.iloc[order[::2] if len(by_alpha) > 1 else []][["accuracy", "margin"]]
        gains = {alpha: (pairs.rows[choosing.columns] - choosing).mean().tolist() for alpha, pairs in by_alpha.items()}
        alpha = max(gains, key=gains.__getitem__)
        held_out = by_alpha[alpha].where(~by_alpha[alpha].rows.index.isin(choosing.index))
        if len(held_out):
            yield BestAlpha(
                **dict(_effect(held_out, unedited)),
                heads=heads,
                condition=condition,
                alpha=alpha,
                candidates=list(gains),
                pairs_choosing=len(by_alpha[alpha]) - len(held_out),
            )


def _removal(run: RunFolder, heads: str | None) -> Answer:
    edit, unedited = find_edit(run, heads, 0), main_result(run)
    if not edit or not unedited:
        return NOT_RUN
    effect, margin = edit.delta_accuracy, edit.delta_margin
    text = f"Removing the temporal direction of {name_heads(edit.heads)} {_moves(edit)}."
    if reason := why_untestable(unedited.accuracy):
        return "untested", f"{reason}, so removal could not be tested. {text}"
    if effect.below():
        if not (random := find_edit(run, heads, 0, "random")):
            return "yes", f"{text} No random direction was run as a control."
        if edit.minus_control["random"].delta_accuracy.below():
            return "yes", f"{text} {_control(random)}."
        return "unclear", f"{text} {_control(random)}, and the temporal direction does not clearly cost more."
    if effect.above():
        return "no", f"{text} The model does better without it."
    if margin.below():
        return "unclear", f"{text} Accuracy does not clearly fall, but the mean margin changes by {change(margin)}."
    if negligible(effect):
        return "no", f"{text} Any effect on accuracy is under {NEGLIGIBLE}."
    return "unclear", f"{text} These pairs neither show a drop nor rule one out."


def _amplification(run: RunFolder, heads: str | None) -> Answer:
    wanted = (heads, main_condition(run))
    best = next((each for each in interventions(run).best_alpha if (each.heads, each.condition) == wanted), None)
    if not best or not (unedited := main_result(run)):
        return NOT_RUN
    chosen = f", the best of {len(best.candidates)} on the other half of the pairs," if best.pairs_choosing else ""
    text = f"Amplifying {name_heads(best.heads)} by α = {best.alpha:g}{chosen} {_moves(best)}."
    if reason := why_untestable(unedited.accuracy):
        return "untested", f"{reason}, so amplification could not be tested. {text}"
    if best.delta_accuracy.above():
        edit, random = find_edit(run, heads, best.alpha), find_edit(run, heads, best.alpha, "random")
        if not edit or not random:
            return "yes", f"{text} {_nearest_control(run, best)}"
        if edit.minus_control["random"].delta_accuracy.above():
            return "yes", f"{text} {_control(random)}."
        return "unclear", f"{text} {_control(random)}, and the temporal direction does not clearly help more."
    if best.delta_accuracy.below():
        return "no", f"{text} The model does worse."
    margin = f"the mean margin changes by {change(best.delta_margin)}"
    if best.accuracy_unedited.value > 1 - NEGLIGIBLE:
        return "unclear", f"{text} Accuracy has little room to rise; {margin}."
    return "unclear", f"{text} That is no clear gain; {margin}."


def _nearest_control(run: RunFolder, best: BestAlpha) -> str:
    """Along a curve, random directions run at few α."""
    edits = (find_edit(run, best.heads, alpha) for alpha in best.candidates)
    if not (controlled := [edit for edit in edits if edit and "random" in edit.minus_control]):
        return "No random direction was run at this α."
    edit = min(controlled, key=lambda edit: abs(edit.alpha - best.alpha))
    excess = change(edit.minus_control["random"].delta_accuracy)
    return f"Random directions were amplified at α = {edit.alpha:g}, where the temporal one minus them is {excess}."


def _moves(effect: Effect) -> str:
    return (
        f"takes accuracy on {count(effect.pairs, 'pair')} from {effect.accuracy_unedited.value:.2f} to "
        f"{effect.accuracy.value:.2f}, a change of {change(effect.delta_accuracy)}"
    )


def _control(random: EditResult) -> str:
    return f"With {count(random.draws, 'random direction')} the change is {change(random.delta_accuracy)}"
