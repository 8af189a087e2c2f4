"""People beside the model, trial for trial in the label order that each person saw, and pair by pair."""

from typing import Any

import pandas as pd

from reinstate._figures.wording import NOT_RUN, Answer, Finding, change, count, number
from reinstate._run.folder import RunFolder, per_run
from reinstate._stats.agreement import Agreement
from reinstate._stats.dependence import Dependence
from reinstate._stats.sample import Record, Sample, correctness


class Comparison(Record):
    def __init__(self, people: Sample, model: Sample) -> None:
        """`model` holds these judgments and perhaps more, with the dependence of the model's answers."""
        self.judgments = len(people)
        self.participants, self.pairs = people.rows["participant"].nunique(), people.rows["pair"].nunique()
        self.people = people.share("correct")
        self.model = model.where(model.rows.index.isin(people.rows.index)).share("model_correct")
        self.model_minus_people = people.difference("model_correct", "correct")


class Humans(Comparison):
    def __init__(self, table: pd.DataFrame, pairs: Sample | None, info: dict[str, Any] | None) -> None:
        starts, lengths = table[["position_a", "position_b"]], table["segment_words"]
        # With one participant there is no variation between people to allow for: the intervals are that person's.
        groups = [table["participant"]] if table["participant"].nunique() > 1 else []
        people = Sample(table, Dependence.of_texts(starts, lengths, table.get("document"), groups))
        model = Sample(table, Dependence.of_texts(starts, lengths, table.get("document")))
        super().__init__(people, model)
        self.people_trend, self.model_trend = people.trend("correct"), model.trend("model_correct")
        self.by_distance = people.by_distance(lambda part: Comparison(part, model))
        self.by_text = people.by_text(lambda part: Comparison(part, model))
        self.agreement = Agreement(pairs, table) if pairs else None
        self.unusable = len(info["unusable"]) if info else None
        self.beyond_context = sum(part["judgments"] for part in info["beyond_context"]) if info else None


@per_run
def humans(run: RunFolder) -> Humans | None:
    return Humans(_judgments(run), judged_pairs(run), _info(run)) if run.has("humans.parquet") else None


@per_run
def judged_pairs(run: RunFolder) -> Sample | None:
    """A row per pair. None for judgments on which the model was not asked in both label orders."""
    if "model_margin" not in (table := _judgments(run)):
        return None
    pairs = table.drop_duplicates("pair").set_index("pair").sort_index()
    scores = table.groupby("pair")["correct"]
    pairs = pairs.assign(model=correctness(pairs["model_margin"]), people=scores.mean(), judgments=scores.size())
    starts = pairs[["position_a", "position_b"]]
    return Sample(pairs, Dependence.of_texts(starts, pairs["segment_words"], pairs.get("document")))


def _info(run: RunFolder) -> dict[str, Any] | None:
    return run.json("humans") if run.has("humans.json") else None


@per_run
def _judgments(run: RunFolder) -> pd.DataFrame:
    """With one text, a column `document` is the user's own."""
    table = run.table("humans").astype({"correct": float, "model_correct": float})
    return table if "documents" in (_info(run) or {}) else table.drop(columns="document", errors="ignore")


def summary(run: RunFolder) -> dict[str, Any]:
    return {"humans": humans(run)}


def findings(run: RunFolder) -> list[Finding]:
    doubts = (_info(run) or {}).get("doubts", [])
    return [
        Finding("people", "Does the model's accuracy differ from people's?", *_answer(humans(run), doubts)),
        Finding("agreement", "Do people and the model get the same pairs wrong?", *_agreement(run)),
    ]


def _answer(result: Humans | None, doubts: list[str]) -> Answer:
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
    text = " ".join([text, *doubts])
    if difference.above() or difference.below():
        return "yes", f"The model is {'more' if difference.above() else 'less'} accurate than people.", text
    if difference.negligible():
        return "no", "The model is about as accurate as people.", text
    return "unclear", "These judgments cannot tell the model's accuracy from people's.", text


def _agreement(run: RunFolder) -> Answer:
    if not (result := humans(run)) or not (found := result.agreement) or not (pairs := judged_pairs(run)):
        return NOT_RUN
    model, excess = found.with_model, found.with_model.excess
    text = (
        f"On {count(model.pairs, 'pair')}, a person and the model choose the same segment in a share of "
        f"{number(model.observed)}. Their accuracies alone would give {model.expected:.2f}, so the excess is "
        f"{change(excess)}."
    )
    if (people := found.with_each_other) and found.model_minus_each_other:
        text += (
            f" On the {count(people.pairs, 'pair')} that several people judged, two of them agree in "
            f"{number(people.observed)}, an excess of {change(people.excess)}; agreement with the model minus that "
            f"among people is {change(found.model_minus_each_other)}."
        )
    else:
        text += " No pair was judged by two people, so their agreement with each other is unknown."
    for who, column in (("the model scores", "model"), ("people score", "people")):
        if pairs.rows[column].nunique() == 1:
            return "untested", f"This could not be tested, since {who} the same on every pair.", text
    if excess.above():
        return "yes", "People and the model tend to get the same pairs wrong.", text
    if excess.below():
        return "no", "People and the model tend to get different pairs wrong.", text
    return "unclear", "People and the model do not clearly agree more than their accuracies explain.", text
