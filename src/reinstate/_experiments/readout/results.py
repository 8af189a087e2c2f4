"""How well the top head's projection orders the pairs, beside the model's own answers."""

from typing import Any

from pydantic import BaseModel

from reinstate._experiments.behaviour.results import pairs_by_condition
from reinstate._figures.wording import NOT_RUN, Answer, Finding, negligible, number
from reinstate._run.folder import RunFolder, per_run
from reinstate._stats.intervals import CHANCE, Estimate, Trend
from reinstate._stats.sample import Bin, correctness


class AtDistance(Bin):
    pairs: int
    accuracy: Estimate


class Readout(BaseModel):
    head: str
    condition: str
    pairs: int
    accuracy: Estimate
    model_accuracy: Estimate
    minus_model: Estimate
    trend: Trend | None
    by_distance: list[AtDistance]


@per_run
def readout(run: RunFolder) -> Readout | None:
    table, pairs = run.table_if_any("readout"), pairs_by_condition(run).get("intact")
    if table is None or pairs is None:
        return None
    table = table.set_index("pair").loc[pairs.rows.index]
    pairs = pairs.assign(readout=correctness((table["projection_later"] - table["projection_earlier"]).to_numpy()))
    return Readout(
        head=table["head"].iloc[0],
        condition="intact",
        pairs=len(pairs),
        accuracy=pairs.share("readout"),
        model_accuracy=pairs.share("accuracy"),
        minus_model=pairs.difference("readout", "accuracy"),
        trend=pairs.trend("readout"),
        by_distance=[
            AtDistance(**dict(edges), pairs=len(part), accuracy=part.share("readout"))
            for edges, part in pairs.by_distance()
        ],
    )


def summary(run: RunFolder) -> dict[str, Any]:
    result = readout(run)
    return {"readout_accuracy": result and result.accuracy.value, "readout": result}


def findings(run: RunFolder) -> list[Finding]:
    return [Finding("readout", "Can order be read from the top head alone?", *_answer(readout(run)))]


def _answer(result: Readout | None) -> Answer:
    if not result:
        return NOT_RUN
    text = f"The projection of {result.head} alone orders the test pairs with accuracy {number(result.accuracy)}"
    if result.accuracy.below(CHANCE):
        return "no", f"{text}, below chance: on this text it runs backwards."
    if not result.accuracy.above(CHANCE):
        return "no" if negligible(result.accuracy, CHANCE) else "unclear", f"{text}, which is not clearly above chance."
    text += f". The model's own answers reach {number(result.model_accuracy)}"
    if not result.minus_model.above():
        return "yes", f"{text}."
    if result.model_accuracy.above(CHANCE):
        return "yes", f"{text}, so the head holds more than the answers show."
    return "yes", f"{text}: it has the code and does not use it, as far as its answers show."
