"""How well the unedited model orders the pairs."""

from typing import Any

import numpy as np

from reinstate._figures.wording import (
    NOT_RUN,
    PROMISING,
    Answer,
    Finding,
    Verdict,
    above_chance_in_each,
    change,
    count,
    number,
    text_by_text,
)
from reinstate._run.folder import RunFolder, per_run
from reinstate._stats.intervals import CHANCE, Estimate, Trend
from reinstate._stats.sample import Answering, InBin, Record, Sample, correctness, pairs_of

THIRDS = ("early", "middle", "late")
OTHER_WORDINGS = "Only one wording was tried; `reinstate prompts` compares others."
_LITTLE_PROBABILITY = 0.5
_BIASED = 0.8  # from this share of answers with one label, the bias is pointed out


class Accuracies(Record):
    def __init__(self, pairs: Sample) -> None:
        self.pairs = len(pairs)
        self.accuracy, self.trial_accuracy = pairs.share("accuracy"), pairs.share("trial_accuracy")
        self.position_baseline = pairs.share("baseline")  # of knowing where just one segment stood


class AtPosition(Accuracies):
    def __init__(self, pairs: Sample) -> None:
        super().__init__(pairs)
        self.position = THIRDS[pairs["third"][0]]  # of the text, that holds the pairs' midpoints


class WithTrend(Accuracies):
    def __init__(self, pairs: Sample) -> None:
        super().__init__(pairs)
        self.trend = pairs.trend("accuracy")


class Condition(WithTrend, Answering):
    def __init__(self, pairs: Sample, with_text: Sample | None) -> None:
        """`with_text` holds the same pairs in the same order, if these were asked without the text."""
        # Where each segment's middle stands, from 0 to 1.
        earlier, later = (
            (pairs[column] + pairs["segment_words"] / 2) / pairs["document_words"]
            for column in ("position_earlier", "position_later")
        )
        # The baseline knows where one segment stood, either at random, and calls it first if that is the first half.
        baseline = (correctness(0.5 - earlier) + correctness(later - 0.5)) / 2
        pairs = pairs.assign(baseline=baseline, third=np.minimum(3 * (earlier + later) / 2, 2).astype(int))
        WithTrend.__init__(self, pairs)
        Answering.__init__(self, pairs)
        self.documents = int(pairs.rows["document"].nunique())
        self.minus_baseline = pairs.difference("accuracy", "baseline")
        self.same_half = WithTrend(pairs.where(baseline == 0.5)) if 0.5 in baseline else None
        self.by_distance = pairs.by_distance(Accuracies)
        self.by_turns = pairs.by_turns(Accuracies)
        self.by_text = pairs.by_text(WithTrend)
        self.by_distance_and_position = [
            InBin(edges, AtPosition(part.where(part["third"] == third)))
            for edges, part in pairs.bins()
            for third in np.unique(part["third"])
        ]
        self.document_gain: Estimate | None = None
        if with_text:
            self.document_gain = pairs.assign(read=with_text["accuracy"]).difference("read", "accuracy")


@per_run
def pairs_by_condition(run: RunFolder) -> dict[str, Sample]:
    trials = run.table_if_any("trials")
    return {} if trials is None else {str(name): pairs_of(rows) for name, rows in trials.groupby("condition")}


@per_run
def conditions(run: RunFolder) -> dict[str, Condition]:
    samples = pairs_by_condition(run)
    found = {name: Condition(pairs, None) for name, pairs in samples.items() if name != "no_document"}
    if "no_document" in samples:
        found["no_document"] = Condition(samples["no_document"], samples.get("intact"))
    return found


def main_condition(run: RunFolder) -> str:
    """The intact text, or the shuffled one in a run that has no other."""
    return "shuffled" if "shuffled" in conditions(run) and "intact" not in conditions(run) else "intact"


def main_result(run: RunFolder) -> Condition | None:
    return conditions(run).get(main_condition(run))


def summary(run: RunFolder) -> dict[str, Any]:
    found = conditions(run)
    return {
        "accuracy": found["intact"].accuracy.value if "intact" in found else None,
        "behaviour": dict.fromkeys(("intact", "shuffled", "no_document")) | found if found else None,
    }


def findings(run: RunFolder) -> list[Finding]:
    return [
        Finding("ordering", "Can the model order passages?", *_ordering(run), "Orders passages"),
        Finding("distance", "Is there a distance effect?", *_distance(run), "Distance effect"),
        Finding("shuffling", "Does it survive shuffling?", *_shuffling(run), "Survives shuffling", "shuffled"),
        Finding(
            "no_document", "Can the model order the passages without the text?", *_no_document(run), step="no_document"
        ),
        Finding("texts", "Can the model order passages in every text?", *_each_text(run)),
    ]


def _ordering(run: RunFolder) -> Answer:
    if not (result := main_result(run)):
        return NOT_RUN
    verdict, reading = _against_chance(result)
    where = " of the shuffled text" if main_condition(run) == "shuffled" else ""
    sample = count(result.pairs, "pair") + (f" of {len(result.by_text):,} texts" if result.by_text else "")
    evidence = f"Accuracy on {sample} is {number(result.accuracy)}. {how_it_answers(result)}"
    if result.ignores_labels:
        reading += ", but under this wording it gives the two labels almost no probability"
    if result.ignores_labels or verdict != "yes":
        evidence += f" {OTHER_WORDINGS}"
    return verdict, f"The model's ordering of passages{where} is {reading}.", evidence


def _each_text(run: RunFolder) -> Answer:
    if not (result := main_result(run)) or not result.by_text:
        return NOT_RUN
    accuracies = {name: each.accuracy for name, each in result.by_text.items()}
    above = sum(accuracy.above(CHANCE) for accuracy in accuracies.values())
    fails = any(accuracy.below(CHANCE) or accuracy.negligible(CHANCE) for accuracy in accuracies.values())
    evidence = (
        f"{text_by_text(accuracies)} These intervals hold for one text each. The pooled ones are for texts of this "
        "kind, and are wide when a few texts differ."
    )
    verdict: Verdict = "yes" if above == len(accuracies) else "no" if fails else "unclear"
    return verdict, f"Accuracy is clearly above chance in {above:,} of the {len(accuracies):,} texts.", evidence


def how_it_answers(result: Answering) -> str:
    remarks = [f"Accuracy per trial is {number(result.trial_accuracy)}"]
    share_a = result.share_a.value
    if max(share_a, 1 - share_a) >= _BIASED:
        label, share = ("A", share_a) if share_a > CHANCE else ("B", 1 - share_a)
        remarks.append(f"the model answers {label} in {share:.0%} of trials")
    if (held := result.label_probability.value) < _LITTLE_PROBABILITY:
        amount = f"only {held:.0%}" if held >= 0.01 else "under 1%"
        remarks.append(f"the two labels hold {amount} of the probability, so it may not be answering the question")
    return f"{'; '.join(remarks)}."


def _distance(run: RunFolder) -> Answer:
    if not (result := main_result(run)):
        return NOT_RUN
    subject = "On the shuffled text, accuracy" if main_condition(run) == "shuffled" else "Accuracy"
    verdict, answer, evidence = _trend(result.trend, subject)
    if verdict == "yes":
        evidence += (
            f" Knowing where just one segment stood would give a rise too, and an accuracy of "
            f"{result.position_baseline.value:.2f}; the model differs from that by {change(result.minus_baseline)}."
        )
    return verdict, answer, evidence


def _shuffling(run: RunFolder) -> Answer:
    if not (result := conditions(run).get("shuffled")):
        return NOT_RUN
    verdict, answer, evidence = _trend(result.trend, "On the shuffled text, accuracy")
    evidence += f" Over all distances it is {number(result.accuracy)}."
    intact = conditions(run).get("intact")
    if not intact or (intact.trend and intact.trend.above()):
        return verdict, answer, evidence
    if verdict == "yes":
        return verdict, answer, f"{evidence} The intact text showed no clear rise."
    return "untested", "The intact text showed no clear rise with distance that could survive.", f"{answer} {evidence}"


def _no_document(run: RunFolder) -> Answer:
    if not (result := conditions(run).get("no_document")):
        return NOT_RUN
    verdict, reading = _against_chance(result)
    if verdict == "yes":
        reading += ": it recalls the text from training, or the passages give their order away"
    evidence = f"Accuracy is {number(result.accuracy)}."
    if result.document_gain:
        evidence += f" Reading the text changes it by {change(result.document_gain)}."
    return verdict, f"Without the text, the model is {reading}.", evidence


def _against_chance(result: Condition) -> tuple[Verdict, str]:
    accuracy, sample = result.accuracy, "texts and pairs" if result.by_text else "pairs"
    if accuracy.above(CHANCE):
        return "yes", "above chance"
    if above_chance_in_each(result.by_text):
        return "yes", "above chance in each text, though these are too few to speak for other texts"
    if accuracy.below(CHANCE):
        return "no", "below chance: it prefers the wrong order"
    if accuracy.negligible(CHANCE):
        return "no", "at chance"
    if accuracy.value >= PROMISING:
        return "unclear", f"not clearly above chance on this many {sample}"
    return "unclear", f"at chance as far as this many {sample} can tell"


def _trend(trend: Trend | None, subject: str) -> Answer:
    if trend is None:
        return "untested", f"{subject} has no trend to test.", "There are too few pairs or distances."
    p = "p < 0.001" if trend.p < 0.001 else f"p = {trend.p:.3f}"
    slope = f"It changes by {change(trend)} with each doubling of distance, {p}."
    if trend.above():
        return "yes", f"{subject} rises with distance.", slope
    if trend.below():
        return "no", f"{subject} falls with distance.", slope
    return "unclear", f"{subject} shows no clear trend with distance.", slope
