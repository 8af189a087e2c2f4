"""How well the top head's projection orders the pairs, beside the model's own answers."""

from typing import Any

from reinstate._experiments.behaviour.results import OTHER_WORDINGS, pairs_by_condition
from reinstate._figures.wording import NOT_RUN, Answer, Finding, Verdict, above_chance_in_each, number
from reinstate._run.folder import RunFolder, per_run
from reinstate._stats.intervals import CHANCE
from reinstate._stats.sample import Record, Sample, correctness


class Ordered(Record):
    def __init__(self, pairs: Sample) -> None:
        self.pairs, self.accuracy = len(pairs), pairs.share("readout")


class Readout(Ordered):
    def __init__(self, head: str, pairs: Sample) -> None:
        super().__init__(pairs)
        self.head, self.condition = head, "intact"
        self.model_accuracy, self.minus_model = pairs.share("accuracy"), pairs.difference("readout", "accuracy")
        self.trend, self.by_distance = pairs.trend("readout"), pairs.by_distance(Ordered)
        self.by_text = pairs.by_text(Ordered)


@per_run
def readout(run: RunFolder) -> Readout | None:
    table, pairs = run.table_if_any("readout"), pairs_by_condition(run).get("intact")
    if table is None or pairs is None:
        return None
    table = table.set_index("pair").loc[pairs.rows.index]
    rise = (table["projection_later"] - table["projection_earlier"]).to_numpy()
    return Readout(table["head"].iloc[0], pairs.assign(readout=correctness(rise)))


def summary(run: RunFolder) -> dict[str, Any]:
    result = readout(run)
    return {"readout_accuracy": result and result.accuracy.value, "readout": result}


def findings(run: RunFolder) -> list[Finding]:
    return [Finding("readout", "Can order be read from the top head alone?", *_answer(readout(run)))]


def _answer(result: Readout | None) -> Answer:
    if not result:
        return NOT_RUN
    head = result.head
    text = f"The head's projection orders the test pairs with accuracy {number(result.accuracy)}."
    if result.accuracy.below(CHANCE):
        return "no", f"On this text the code of {head} runs backwards.", text
    if not result.accuracy.above(CHANCE):
        if above_chance_in_each(result.by_text):
            return "yes", f"In each text, order can be read from {head} alone.", text
        verdict: Verdict = "no" if result.accuracy.negligible(CHANCE) else "unclear"
        return verdict, f"{head} alone does not clearly order the passages better than chance.", text
    answer = f"Order can be read from {head} alone"
    text += f" The model's own answers reach {number(result.model_accuracy)}."
    if not result.minus_model.above():
        return "yes", f"{answer}.", text
    if result.model_accuracy.above(CHANCE):
        return "yes", f"{answer}, which holds more than the model's answers show.", text
    return (
        "yes",
        f"{answer}, so under this wording the model has the code and does not use it.",
        f"{text} {OTHER_WORDINGS}",
    )
