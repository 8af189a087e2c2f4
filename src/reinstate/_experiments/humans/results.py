"""People beside the model, trial for trial in the label order that each person saw."""

from typing import Any

import numpy as np
from pydantic import BaseModel

from reinstate._figures.wording import NOT_RUN, Answer, Finding, change, count, negligible, number
from reinstate._run.folder import RunFolder, per_run
from reinstate._stats.dependence import Dependence
from reinstate._stats.intervals import Estimate, Trend
from reinstate._stats.sample import Bin, Sample


class Comparison(BaseModel):
    judgments: int
    participants: int
    pairs: int
    people: Estimate
    model: Estimate
    model_minus_people: Estimate


class AtDistance(Comparison, Bin):
    pass


class Humans(Comparison):
    people_trend: Trend | None
    model_trend: Trend | None
    by_distance: list[AtDistance]
    unusable: int | None  # judgments that were left out
    beyond_context: int | None


@per_run
def humans(run: RunFolder) -> Humans | None:
    if (table := run.table_if_any("humans")) is None:
        return None
    table = table.astype({"correct": np.float64, "model_correct": np.float64})
    starts, lengths = table[["position_a", "position_b"]], table["segment_words"]
    # With one participant there is no variation between people to allow for: the intervals are that person's.
    groups = [table["participant"]] if table["participant"].nunique() > 1 else []
    people = Sample(table, Dependence.of_segments(starts, lengths, groups=groups))
    model = Sample(table, Dependence.of_segments(starts, lengths))
    bins = zip(people.by_distance(), model.by_distance(), strict=True)
    info = run.json("humans") if run.has("humans.json") else None
    return Humans(
        **dict(_comparison(people, model)),
        people_trend=people.trend("correct"),
        model_trend=model.trend("model_correct"),
        by_distance=[AtDistance(**dict(edges), **dict(_comparison(theirs, its))) for (edges, theirs), (_, its) in bins],
        unusable=len(info["unusable"]) if info else None,
        beyond_context=sum(part["judgments"] for part in info["beyond_context"]) if info else None,
    )


def summary(run: RunFolder) -> dict[str, Any]:
    return {"humans": humans(run)}


def findings(run: RunFolder) -> list[Finding]:
    return [Finding("people", "Does the model's accuracy differ from people's?", *_answer(humans(run)))]


def _comparison(people: Sample, model: Sample) -> Comparison:
    return Comparison(
        judgments=len(people),
        participants=people.rows["participant"].nunique(),
        pairs=people.rows["pair"].nunique(),
        people=people.share("correct"),
        model=model.share("model_correct"),
        model_minus_people=people.difference("model_correct", "correct"),
    )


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
    return "yes" if difference.above() or difference.below() else "no" if negligible(difference) else "unclear", text
