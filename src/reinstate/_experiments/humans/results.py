"""People beside the model, trial for trial in the label order that each person saw."""

from typing import Any

import pandas as pd

from reinstate._figures.wording import NOT_RUN, Answer, Finding, change, count, number
from reinstate._run.folder import RunFolder, per_run
from reinstate._stats.dependence import Dependence
from reinstate._stats.sample import Record, Sample


class Comparison(Record):
    def __init__(self, people: Sample, model: Sample) -> None:
        """`model` holds these judgments and perhaps more, with the dependence of the model's answers."""
        self.judgments = len(people)
        self.participants, self.pairs = people.rows["participant"].nunique(), people.rows["pair"].nunique()
        self.people = people.share("correct")
        self.model = model.where(model.rows.index.isin(people.rows.index)).share("model_correct")
        self.model_minus_people = people.difference("model_correct", "correct")


class Humans(Comparison):
    def __init__(self, table: pd.DataFrame, info: dict[str, Any] | None) -> None:
        starts, lengths = table[["position_a", "position_b"]], table["segment_words"]
        # With one participant there is no variation between people to allow for: the intervals are that person's.
        groups = [table["participant"]] if table["participant"].nunique() > 1 else []
        people = Sample(table, Dependence.of_segments(starts, lengths, groups=groups))
        model = Sample(table, Dependence.of_segments(starts, lengths))
        super().__init__(people, model)
        self.people_trend, self.model_trend = people.trend("correct"), model.trend("model_correct")
        self.by_distance = people.by_distance(lambda part: Comparison(part, model))
        self.unusable = len(info["unusable"]) if info else None
        self.beyond_context = sum(part["judgments"] for part in info["beyond_context"]) if info else None


@per_run
def humans(run: RunFolder) -> Humans | None:
    if not run.has("humans.parquet"):
        return None
    table = run.table("humans").astype({"correct": float, "model_correct": float})
    return Humans(table, run.json("humans") if run.has("humans.json") else None)


def summary(run: RunFolder) -> dict[str, Any]:
    return {"humans": humans(run)}


def findings(run: RunFolder) -> list[Finding]:
    return [Finding("people", "Does the model's accuracy differ from people's?", *_answer(humans(run)))]


def _answer(result: Humans | None) -> Answer:
    if not result:
        return NOT_RUN
    difference = result.model_minus_people
    text = (
        f"On {count(result.judgments, 'judgment')} by {count(result.participants, 'participant')}, people score "
        f"{number(result.people)} and the model {number(result.model)} per trial; the model minus people is "
        f"{change(difference)}."
    )
    if result.people_trend and result.model_trend:
        text += (
            f" With each doubling of distance, people's accuracy changes by {change(result.people_trend)} and the "
            f"model's by {change(result.model_trend)}."
        )
    reasons = {"beyond the text that the model read": result.beyond_context, "that could not be used": result.unusable}
    if left_out := [f"{count(amount, 'judgment')} {why}" for why, amount in reasons.items() if amount]:
        text += f" Left out of both sides: {', and '.join(left_out)}."
    if difference.above() or difference.below():
        return "yes", f"The model is {'more' if difference.above() else 'less'} accurate than people.", text
    if difference.negligible():
        return "no", "The model is about as accurate as people.", text
    return "unclear", "These judgments cannot tell the model's accuracy from people's.", text
