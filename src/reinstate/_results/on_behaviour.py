"""Findings on the unedited model's answers."""

from reinstate._results.sample import Section
from reinstate._results.wording import (
    CHANCE,
    PROMISING,
    Answer,
    Verdict,
    above,
    below,
    change,
    condition,
    count,
    main_condition,
    negligible,
    number,
)
from reinstate._stats import Estimate

LITTLE_PROBABILITY = 0.5
ONE_SIDED = 0.8  # the share of answers that makes a taste for one label worth saying


def ordering(summary: Section) -> Answer | None:
    name = main_condition(summary)
    if not (result := condition(summary, name)):
        return None
    verdict, reading = _against_chance(result)
    where = " of the shuffled text" if name == "shuffled" else ""
    text = f"Accuracy on {count(result['pairs'], 'pair')}{where} is {number(result['accuracy'])}, {reading}."
    return verdict, f"{text} {how_it_answers(result)}"


def how_it_answers(result: Section) -> str:
    remarks = [f"Accuracy per trial is {number(result['trial_accuracy'])}"]
    share_a = result["share_a"]["value"]
    if max(share_a, 1 - share_a) >= ONE_SIDED:
        label, share = ("A", share_a) if share_a > CHANCE else ("B", 1 - share_a)
        remarks.append(f"the model answers {label} in {share:.0%} of trials")
    if (held := result["label_probability"]["value"]) < LITTLE_PROBABILITY:
        amount = f"only {held:.0%}" if held >= 0.01 else "under 1%"
        remarks.append(f"the two labels hold {amount} of the probability, so it may not be answering the question")
    return f"{'; '.join(remarks)}."


def distance(summary: Section) -> Answer | None:
    name = main_condition(summary)
    if not (result := condition(summary, name)):
        return None
    verdict, text = _trend(result["trend"], "On the shuffled text, accuracy" if name == "shuffled" else "Accuracy")
    if verdict == "yes":
        text += (
            f" Knowing where just one segment stood would give a rise too, and an accuracy of "
            f"{result['position_baseline']['value']:.2f}; the model differs from that by "
            f"{change(result['minus_baseline'])}."
        )
    return verdict, text


def shuffling(summary: Section) -> Answer | None:
    if not (result := condition(summary, "shuffled")):
        return None
    verdict, text = _trend(result["trend"], f"On the shuffled text, accuracy is {number(result['accuracy'])} and")
    intact = condition(summary, "intact")
    if intact and not above(intact["trend"]):
        if verdict == "yes":
            return verdict, f"{text} The intact text showed no clear rise."
        return "untested", f"The intact text showed no clear rise with distance that could survive. {text}"
    return verdict, text


def no_document(summary: Section) -> Answer | None:
    if not (result := condition(summary, "no_document")):
        return None
    verdict, reading = _against_chance(result)
    text = f"Without the text, accuracy is {number(result['accuracy'])}, {reading}"
    text += ": the model recalls it from training, or the passages give their order away." if verdict == "yes" else "."
    if result["document_gain"]:
        text += f" Reading the text changes accuracy by {change(result['document_gain'])}."
    return verdict, text


def people(summary: Section) -> Answer | None:
    if not (result := summary["humans"]):
        return None
    difference = result["model_minus_people"]
    verdict: Verdict = "no" if negligible(difference) else "unclear"
    text = (
        f"On {count(result['judgments'], 'judgment')} by {count(result['participants'], 'participant')}, people score "
        f"{number(result['people'])} and the model {number(result['model'])} per trial; the model minus people is "
        f"{change(difference)}."
    )
    if result["people_trend"] and result["model_trend"]:
        text += (
            f" With each doubling of distance, people's accuracy changes by {change(result['people_trend'])} and the "
            f"model's by {change(result['model_trend'])}."
        )
    reasons = {"beyond_context": "beyond the text that the model read", "unusable": "that could not be used"}
    if left_out := [f"{count(result[key], 'judgment')} {why}" for key, why in reasons.items() if result[key]]:
        text += f" Left out of both sides: {', and '.join(left_out)}."
    return "yes" if above(difference) or below(difference) else verdict, text


def _against_chance(result: Section) -> Answer:
    accuracy = result["accuracy"]
    if above(accuracy, CHANCE):
        return "yes", "above chance"
    if below(accuracy, CHANCE):
        return "no", "below chance: the model prefers the wrong order"
    if negligible(accuracy, CHANCE):
        return "no", "at chance"
    if accuracy["value"] >= PROMISING:
        return "unclear", "not clearly above chance on this many pairs"
    return "unclear", "at chance as far as this many pairs can tell"


def _trend(trend: Estimate | None, subject: str) -> Answer:
    if trend is None:
        return "untested", f"{subject} has no trend to test: there are too few pairs or distances."
    p = "p < 0.001" if trend["p"] < 0.001 else f"p = {trend['p']:.3f}"
    slope = f"{change(trend)} with each doubling, {p}"
    if above(trend):
        return "yes", f"{subject} rises with distance: {slope}."
    if below(trend):
        return "no", f"{subject} falls with distance: {slope}."
    return "unclear", f"{subject} shows no clear trend with distance: {slope}."
