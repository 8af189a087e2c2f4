"""What each edit did, always against the same pairs unedited."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from reinstate._experiments.behaviour.results import main_condition, main_result, pairs_by_condition
from reinstate._experiments.localize.results import top_head
from reinstate._figures.wording import NOT_RUN, Answer, Finding, change, count, name_heads, text_by_text, why_untestable
from reinstate._run.folder import RunFolder, per_run
from reinstate._run.settings import Settings
from reinstate._seeds import stream
from reinstate._stats.intervals import NEGLIGIBLE
from reinstate._stats.sample import Change, Record, Sample, edited_scores


class _Key(NamedTuple):
    heads: str
    condition: str
    alpha: float
    direction: str


class Contrast(Change):
    def __init__(self, after: Sample, before: Sample) -> None:
        after = after.where(after.rows.index.isin(before.rows.index))
        super().__init__(after, before)
        self.pairs = len(after)


class Effect(Contrast):
    def __init__(self, edited: Sample, unedited: Sample) -> None:
        super().__init__(edited, unedited)
        self.accuracy_unedited, self.accuracy = edited.share("unedited_accuracy"), edited.share("accuracy")


class OfDraw(Effect):
    def __init__(self, draw: int, scores: pd.DataFrame, unedited: Sample) -> None:
        super().__init__(_edited(unedited, [scores]), unedited)
        self.draw = draw


class EditResult(Effect):
    def __init__(self, key: _Key, edited: dict[_Key, Sample], unedited: Sample, draws: dict[int, pd.DataFrame]) -> None:
        self.heads, self.condition, self.alpha, self.direction = key
        super().__init__(pairs := edited[key], unedited)
        self.draws, self.trial_accuracy = len(draws), pairs.share("trial_accuracy")
        self.delta_trial_accuracy = pairs.difference("trial_accuracy", "unedited_trial_accuracy")
        self.by_distance = pairs.by_distance(lambda part: Effect(part, unedited))
        self.by_text = pairs.by_text(lambda part: Effect(part, unedited))
        self.by_draw = [OfDraw(draw, scores, unedited) for draw, scores in draws.items() if len(draws) > 1]
        controls = [other for other in edited if other != key and other._replace(direction="temporal") == key]
        self.minus_control = {other.direction: Contrast(pairs, edited[other]) for other in controls}


class BestAlpha(Effect):
    """It is chosen on a random half of each distance bin, and its effect is that on the other half."""

    def __init__(self, heads: str, condition: str, by_alpha: dict[float, Sample], unedited: Sample, seed: int) -> None:
        order = np.lexsort((stream(seed, "best alpha").random(len(unedited)), unedited["bin_low"]))
        # With one candidate nothing is chosen, so no pair needs setting aside.
        choosing = unedited.rows.iloc[order[::2] if len(by_alpha) > 1 else []][["accuracy", "margin"]]
        gains = {alpha: (pairs.rows[choosing.columns] - choosing).mean().tolist() for alpha, pairs in by_alpha.items()}
        self.heads, self.condition, self.alpha = heads, condition, max(gains, key=gains.__getitem__)
        best = by_alpha[self.alpha]
        super().__init__(best.where(~best.rows.index.isin(choosing.index)), unedited)
        self.candidates, self.pairs_choosing = list(gains), len(best) - self.pairs


class Interventions(Record):
    def __init__(self, table: pd.DataFrame | None, samples: dict[str, Sample], seed: int) -> None:
        draws: dict[_Key, dict[int, pd.DataFrame]] = {}
        for (*named, draw), rows in () if table is None else table.groupby([*_Key._fields, "draw"]):
            if (key := _Key(*named)).condition in samples:
                draws.setdefault(key, {})[int(draw)] = edited_scores(samples[key.condition], rows)
        edited = {key: _edited(samples[key.condition], scores.values()) for key, scores in draws.items()}
        self.edits = [EditResult(key, edited, samples[key.condition], draws[key]) for key in edited]
        amplified: dict[tuple[str, str], dict[float, Sample]] = {}
        for key, pairs in edited.items():
            if key.direction == "temporal" and key.alpha > 1:
                amplified.setdefault((key.heads, key.condition), {})[key.alpha] = pairs
        self.best_alpha = [
            BestAlpha(heads, condition, by_alpha, samples[condition], seed)
            for (heads, condition), by_alpha in amplified.items()
            if len(by_alpha) == 1 or len(samples[condition]) > 1
        ]


@per_run
def interventions(run: RunFolder) -> Interventions:
    return Interventions(run.table_if_any("interventions"), pairs_by_condition(run), run.manifest.settings.seed)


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
    top = top_head(run) or ""
    for heads in dict.fromkeys([top, *(edit.heads for edit in interventions(run).edits)]):
        names, removed, amplified = name_heads(heads), _removal(run, heads), _amplification(run, heads)
        if heads == top:
            question = "Does the answer depend on the top head?"
            yield Finding("removal", question, *removed, "Depends on it", heads=heads)
            question = "Does the answer depend on the top head in every text?"
            yield Finding("removal_by_text", question, *_removal_by_text(run, heads), heads=heads)
            yield Finding("amplification", "Does amplifying it help?", *amplified, "Amplifying helps", heads=heads)
        else:
            yield Finding(f"removal:{heads}", f"Does the answer depend on {names}?", *removed, heads=heads)
            yield Finding(f"amplification:{heads}", f"Does amplifying {names} help?", *amplified, heads=heads)


def _removal_by_text(run: RunFolder, heads: str) -> Answer:
    if not (edit := find_edit(run, heads, 0)) or not edit.by_text:
        return NOT_RUN
    effects = {name: effect.delta_accuracy for name, effect in edit.by_text.items()}
    lowered = sum(effect.below() for effect in effects.values())
    answer = f"Removal clearly lowers accuracy in {lowered:,} of the {len(effects):,} texts."
    return "yes" if lowered == len(effects) else "unclear", answer, text_by_text(effects, signed=True)


def further_work(run: RunFolder) -> dict[str, str]:
    alphas = {edit.alpha for edit in interventions(run).edits}
    incomplete = alphas and not set(Settings.model_fields["alphas"].default) <= alphas
    return {"The whole α curve and its controls": "reinstate intervene DIR"} if incomplete else {}


def _edited(pairs: Sample, draws: Iterable[pd.DataFrame]) -> Sample:
    """The pairs that an edit covers, with its scores in place of their own. Draws are scored apart, then averaged."""
    scores = pd.concat(draws).groupby(level=0).mean()
    pairs = pairs.assign(unedited_accuracy=pairs["accuracy"], unedited_trial_accuracy=pairs["trial_accuracy"])
    return pairs.assign(**scores).where(scores["margin"].notna().to_numpy())


def _removal(run: RunFolder, heads: str) -> Answer:
    edit, unedited = find_edit(run, heads, 0), main_result(run)
    if not edit or not unedited:
        return NOT_RUN
    effect, margin, names = edit.delta_accuracy, edit.delta_margin, name_heads(heads)
    action, text = f"Removing the temporal direction of {names}", f"Removal {_moves(edit)}."
    if reason := why_untestable(unedited.accuracy, unedited.by_text):
        answer = "The model is not shown to do the task, so removal could not be tested."
        return "untested", answer, f"{reason}. {action} {_moves(edit)}."
    if effect.below():
        if not (random := find_edit(run, heads, 0, "random")):
            return "yes", f"{action} lowers accuracy.", f"{text} No random direction was run as a control."
        text += f" {_control(random)}."
        if edit.minus_control["random"].delta_accuracy.below():
            return "yes", f"{action} lowers accuracy, and by more than removing a random one.", text
        return "unclear", f"{action} lowers accuracy, but not clearly by more than removing a random one.", text
    if effect.above():
        return "no", f"{action} makes the model better.", text
    if margin.below():
        answer = f"{action} makes the model less sure, but does not clearly lower its accuracy."
        return "unclear", answer, f"{text} The mean margin changes by {change(margin)}."
    if effect.negligible():
        return "no", f"{action} leaves accuracy as it was.", f"{text} Any effect is under {NEGLIGIBLE}."
    return "unclear", f"These pairs neither show that the answer depends on {names} nor rule it out.", text


def _amplification(run: RunFolder, heads: str) -> Answer:
    wanted = (heads, main_condition(run))
    best = next((each for each in interventions(run).best_alpha if (each.heads, each.condition) == wanted), None)
    if not best or not (unedited := main_result(run)):
        return NOT_RUN
    chosen = f", the best of {len(best.candidates)} on the other half of the pairs," if best.pairs_choosing else ""
    action, text = f"Amplifying {name_heads(heads)}", f"Scaling by α = {best.alpha:g}{chosen} {_moves(best)}."
    if reason := why_untestable(unedited.accuracy, unedited.by_text):
        answer = "The model is not shown to do the task, so amplification could not be tested."
        return "untested", answer, f"{reason}. {text}"
    if best.delta_accuracy.above():
        edit, random = find_edit(run, heads, best.alpha), find_edit(run, heads, best.alpha, "random")
        if not edit or not random:
            return "yes", f"{action} raises accuracy.", f"{text} {_nearest_control(run, best)}"
        text += f" {_control(random)}."
        if edit.minus_control["random"].delta_accuracy.above():
            return "yes", f"{action} raises accuracy, and by more than a random direction does.", text
        return "unclear", f"{action} raises accuracy, but not clearly by more than a random direction does.", text
    if best.delta_accuracy.below():
        return "no", f"{action} makes the model worse.", text
    text += f" The mean margin changes by {change(best.delta_margin)}."
    if best.accuracy_unedited.value > 1 - NEGLIGIBLE:
        return "unclear", f"{action} gives no clear gain, but accuracy has little room to rise.", text
    return "unclear", f"{action} gives no clear gain.", text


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
