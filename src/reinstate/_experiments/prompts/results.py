"""Each wording's accuracy, with intervals that hold for whichever one is picked."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from reinstate._experiments.behaviour.results import how_it_answers
from reinstate._figures.wording import Answer, Finding, change, count, number
from reinstate._run.folder import RunFolder, per_run
from reinstate._stats.dependence import Dependence
from reinstate._stats.intervals import CHANCE, ERROR_RATE, Estimate, bounded_limits
from reinstate._stats.sample import Answering, Sample, pairs_of


class Compared(Answering):
    """One wording. The intervals of `accuracy` hold for all wordings at once, and so do those of `gain`."""

    def __init__(self, pairs: Sample, accuracy: Estimate, gain: Estimate | None, may_be_best: bool) -> None:
        super().__init__(pairs)
        self.pairs, self.accuracy = len(pairs), accuracy
        self.gain = gain  # in accuracy, over the first wording
        self.may_be_best = may_be_best  # no other wording is clearly more accurate


Comparison = Mapping[str, Compared]


def simultaneous(scores: np.ndarray, dependence: Dependence) -> tuple[list[Estimate], list[Estimate], list[bool]]:
    """From scores [pairs, wordings]: the accuracies, the gains over the first, and which may truly be the best.

    Each of the three has an error rate of 5% as a whole, by Bonferroni's correction. The winner's plain
    interval would be too high, since luck helps to pick it.
    """
    wordings = scores.shape[1]
    accuracies = [Estimate(*limits) for limits in bounded_limits(scores, dependence, 0, ERROR_RATE / wordings).T]
    if wordings == 1:
        return accuracies, [], [True]
    rate = ERROR_RATE / (wordings - 1)
    gains = [Estimate(*limits) for limits in bounded_limits(scores[:, 1:] - scores[:, :1], dependence, -1, rate).T]
    # One-sided tests, as in Hsu's comparisons with the best: the true best is dropped only if a rival beats it.
    rivals = (bounded_limits(scores - own[:, None], dependence, -1, 2 * rate)[1] for own in scores.T)
    return accuracies, gains, [bool(lows.max() <= 0) for lows in rivals]


@per_run
def comparison(run: RunFolder) -> Comparison:
    if (trials := run.table_if_any("prompt_trials")) is None:
        return {}
    rows = {str(name): pairs_of(part).rows for name, part in trials.groupby("wording", sort=False)}
    # The texts count as fixed. A few are too few to say how texts differ, and the test text checks the choice anyway.
    first = next(iter(rows.values()))
    shared = Dependence.of_segments(
        first[["position_earlier", "position_later"]], first["segment_words"], first["document"]
    )
    accuracies, gains, kept = simultaneous(np.column_stack([each["accuracy"] for each in rows.values()]), shared)
    measures = zip(rows, accuracies, [None, *gains], kept, strict=True)
    return {name: Compared(Sample(rows[name], shared), accuracy, gain, best) for name, accuracy, gain, best in measures}


def best_of(found: Comparison) -> str:
    """The most accurate by pair, then by trial, then the first."""
    return max(found, key=lambda name: (found[name].accuracy.value, found[name].trial_accuracy.value))


def table_of(found: Comparison) -> pd.DataFrame:
    best, no_gain = best_of(found), Estimate(0.0, 0.0, 0.0)
    return pd.DataFrame(
        {
            "wording": name,
            "accuracy": each.accuracy.value,
            "low": each.accuracy.low,
            "high": each.accuracy.high,
            "share_a": each.share_a.value,
            "label_probability": each.label_probability.value,
            "trial_accuracy": each.trial_accuracy.value,
            "gain": (each.gain or no_gain).value,
            "gain_low": (each.gain or no_gain).low,
            "gain_high": (each.gain or no_gain).high,
            "best": name == best,
            "may_be_best": each.may_be_best,
            "pairs": each.pairs,
        }
        for name, each in found.items()
    )


def summary(run: RunFolder) -> dict[str, Any]:
    found = comparison(run)
    return {"prompts": {"best": best_of(found), "wordings": found} if found else None}


def findings(run: RunFolder) -> Iterator[Finding]:
    if found := comparison(run):
        yield Finding("wordings", "Can the model order passages under some wording?", *_any_works(found))
        if len(found) > 1:
            yield Finding("best_wording", f"Is any wording better than “{next(iter(found))}”?", *_any_gain(found))


def _any_works(found: Comparison) -> Answer:
    name, best = best_of(found), found[best_of(found)]
    evidence = (
        f"On {count(best.pairs, 'held-out pair')} the most accurate is “{name}”, at {number(best.accuracy)}, in an "
        f"interval that allows for picking it. {how_it_answers(best)}"
    )
    tried = f"of the {len(found)} wordings" if len(found) > 1 else "wording, the only one tried"
    but = ", but the best gives its labels almost no probability" if best.ignores_labels else ""
    if working := sum(each.accuracy.above(CHANCE) for each in found.values()):
        return "yes", f"The model is above chance under {working} {tried}{but}.", evidence
    if backwards := [other for other, each in found.items() if each.accuracy.below(CHANCE)]:
        evidence += f" Under “{backwards[0]}” it is below chance; check that the first label means that A came first."
    flat = all(each.accuracy.negligible(CHANCE) for each in found.values())
    answer = f"The model is {'at' if flat else 'not clearly above'} chance under {'every' if flat else 'any'} wording"
    return "no" if flat else "unclear", f"{answer} that was tried.", evidence


def _any_gain(found: Comparison) -> Answer:
    (reference, first), *others = found.items()
    name = best_of(dict(others))
    gains = {other: each.gain for other, each in others if each.gain}
    evidence = (
        f"Against the {first.accuracy.value:.2f} of “{reference}”, the best of the others, “{name}”, changes accuracy "
        f"by {change(gains[name])} on the same pairs. "
        f"{sum(each.may_be_best for each in found.values())} of the {len(found)} may truly be the best."
    )
    if better := [other for other, gain in gains.items() if gain.above()]:
        return "yes", f"“{best_of({other: found[other] for other in better})}” is clearly more accurate.", evidence
    if all(gain.below() or gain.negligible() for gain in gains.values()):
        return "no", "No other wording is more accurate.", evidence
    luck = "" if best_of(found) == reference else ", so the winner may have won by luck"
    return "unclear", f"No other wording is clearly more accurate{luck}.", evidence
