"""The further tasks: each one unedited, what each edit did to it, and whether that harms order or retrieval."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from reinstate._experiments.behaviour.results import how_it_answers
from reinstate._figures.wording import Answer, Finding, change, count, name_heads, number
from reinstate._run.folder import RunFolder, per_run
from reinstate._stats.dependence import Dependence
from reinstate._stats.intervals import CHANCE, NEGLIGIBLE, Estimate, difference_of_independent
from reinstate._stats.sample import Answering, Change, Sample, choice_scores

UNEDITED = "none"
_REFERENCE, _CONTENT_CONTROL = "sort", "presence"
_Key = tuple[str, float, str]  # heads, alpha, direction


class TaskEdit(Change):
    def __init__(self, key: _Key, samples: dict[_Key, Sample], unedited: Sample) -> None:
        self.heads, self.alpha, self.direction = key
        super().__init__(samples[key], unedited)
        self.accuracy = samples[key].share("accuracy")
        random = samples.get((self.heads, self.alpha, "random")) if self.direction == "temporal" else None
        self.minus_random = Change(samples[key], random) if random else None
        self.minus_content: Estimate | None = None  # its change in accuracy minus that of the content control


class TaskResult(Answering):
    def __init__(self, name: str, title: str, rows: pd.DataFrame) -> None:
        items = rows[(rows["direction"] == UNEDITED) & rows["a_is_right"]].sort_values("item")
        dependence = Dependence.of_passages(items["starts"], items["stops"], items["group"])
        variants = rows.groupby(["heads", "alpha", "direction"])
        samples = {key: Sample(_scores(part, items["item"]), dependence) for key, part in variants}
        unedited = samples.pop(("", 1.0, UNEDITED))
        self.task, self.title, self.items, self.chance = name, title, len(unedited), CHANCE
        super().__init__(unedited)
        self.edits = [TaskEdit(key, samples, unedited) for key in samples]

    def find(self, like: TaskEdit, direction: str = "temporal") -> TaskEdit | None:
        wanted = (like.heads, like.alpha, direction)
        return next((edit for edit in self.edits if (edit.heads, edit.alpha, edit.direction) == wanted), None)

    @property
    def temporal_edits(self) -> list[TaskEdit]:
        return [edit for edit in self.edits if edit.direction == "temporal"]


@per_run
def tasks(run: RunFolder) -> dict[str, TaskResult]:
    """SORT comes first, and the content control last."""
    if (table := run.table_if_any("tasks")) is None:
        return {}
    names = sorted(table["task"].unique(), key=lambda name: (name != _REFERENCE, name == _CONTENT_CONTROL, name))
    titles = {name: entry["title"] for name, entry in run.json("tasks").items()} if run.has("tasks.json") else {}
    found = {name: TaskResult(name, titles.get(name, name), table[table["task"] == name]) for name in names}
    if content := found.get(_CONTENT_CONTROL):
        for edit in (edit for task in found.values() if task is not content for edit in task.edits):
            if same := content.find(edit, edit.direction):
                edit.minus_content = difference_of_independent(edit.delta_accuracy, same.delta_accuracy)
    return found


def summary(run: RunFolder) -> dict[str, Any]:
    return {"tasks": list(tasks(run).values()) or None}


def findings(run: RunFolder) -> Iterator[Finding]:
    found = tasks(run)
    for name, task in found.items():
        yield Finding(f"task:{name}", task.title, *_ability(task))
        for edit in task.temporal_edits if task.accuracy.above(CHANCE) else ():
            question = f"Does {_action(edit)} change accuracy on the task {name}?"
            yield Finding(f"task:{name}:{edit.heads}:{edit.alpha:g}", question, *_effect(task, edit), heads=edit.heads)
    # One planned comparison for each edit: picking the most damaged task would overstate the case.
    for edit in found[_REFERENCE].temporal_edits if _REFERENCE in found else ():
        question = f"After {_action(edit)}, can damage to order be told from damage to retrieval?"
        answer = _specificity(found[_REFERENCE], edit, found.get(_CONTENT_CONTROL))
        yield Finding(f"specificity:{edit.heads}:{edit.alpha:g}", question, *answer, heads=edit.heads)


def _scores(rows: pd.DataFrame, items: pd.Series) -> pd.DataFrame:
    """A row for each of `items`, from one variant's trials."""
    a_is_right = rows["a_is_right"].to_numpy(np.bool_)
    as_a, as_b = (rows[side].set_index("item").loc[items] for side in (a_is_right, ~a_is_right))
    return pd.DataFrame(choice_scores(as_a, as_b))


def _ability(task: TaskResult) -> Answer:
    accuracy = task.accuracy
    text = f"Accuracy on {count(task.items, 'item')} is {number(accuracy)}, where chance is {CHANCE}."
    if accuracy.above(CHANCE):
        return "yes", "The model does this task better than chance.", f"{text} {how_it_answers(task)}"
    sure = accuracy.below(CHANCE) or accuracy.negligible(CHANCE)
    answer = f"The model is {'below' if accuracy.below(CHANCE) else 'at'} chance on this task"
    answer += f"{'' if sure else ' as far as this many items can tell'}, so no edit could be tested."
    moves = [f"After {_action(edit)}, it changes by {change(edit.delta_accuracy)}." for edit in task.temporal_edits]
    return "no" if sure else "unclear", answer, " ".join([text, *moves, how_it_answers(task)])


def _effect(task: TaskResult, edit: TaskEdit) -> Answer:
    effect, margin = edit.delta_accuracy, edit.delta_margin
    text = f"Accuracy goes from {task.accuracy.value:.2f} to {edit.accuracy.value:.2f}, a change of {change(effect)}."
    if effect.below() or effect.above():
        answer = f"The edit {'lowers' if effect.below() else 'raises'} accuracy"
        if not (random := task.find(edit, "random")) or not edit.minus_random:
            return "unclear", f"{answer}, but no random direction was run as a control.", text
        text += f" With a random direction the change is {change(random.delta_accuracy)}."
        excess = edit.minus_random.delta_accuracy
        if excess.below() if effect.below() else excess.above():
            return "yes", f"{answer}, and by more than a random direction does.", text
        return "unclear", f"{answer}, but not clearly by more than a random direction does.", text
    if margin.below() or margin.above():
        answer = "The edit changes how sure the model is, but does not clearly move its accuracy."
        return "unclear", answer, f"{text} The mean margin changes by {change(margin)}."
    if effect.negligible():
        return "no", "The edit leaves accuracy as it was.", f"{text} Any effect is under {NEGLIGIBLE}."
    return "unclear", "These items neither show a change nor rule one out.", text


def _specificity(order: TaskResult, edit: TaskEdit, content: TaskResult | None) -> Answer:
    if not content or not (same := content.find(edit)) or not edit.minus_content:
        return "untested", "The content control has not run with this edit.", f"Add it with --task {_CONTENT_CONTROL}."
    both = {"ordering": order, "the content control": content}
    if failed := [name for name, task in both.items() if not task.accuracy.above(CHANCE)]:
        return "untested", f"This could not be tested: the model is not above chance at {' or at '.join(failed)}.", ""
    text = (
        f"Accuracy changes by {change(edit.delta_accuracy)} on ordering and by {change(same.delta_accuracy)} "
        f"on the content control, a difference of {change(edit.minus_content)}."
    )
    if not edit.delta_accuracy.below() or _effect(order, edit)[0] != "yes":
        return "untested", "The edit was not shown to damage ordering more than a random one does.", text
    if same.delta_accuracy.below():
        if edit.minus_content.below():
            return "unclear", "Ordering loses more, but retrieval is damaged too.", text
        return "no", "Retrieval is damaged too, so the loss of order may follow from that.", text
    if not edit.minus_content.below():
        return "unclear", "These items cannot tell the two apart.", text
    if same.delta_margin.below():  # an accuracy near 1 can hide damage
        text += f" The control's mean margin of {content.mean_margin.value:.2f} changes by {change(same.delta_margin)}."
    return "yes", "Order is damaged more than retrieval, whose accuracy does not clearly fall.", text


def _action(edit: TaskEdit) -> str:
    direction = f"the temporal direction of {name_heads(edit.heads)}"
    return f"removing {direction}" if edit.alpha == 0 else f"scaling {direction} by α = {edit.alpha:g}"
