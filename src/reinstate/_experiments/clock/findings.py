"""Whether the code is a clock in plain text, and what changes its reading."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from reinstate._experiments.clock.results import Clock, clock, one_of
from reinstate._experiments.localize.results import WEAK_TAU
from reinstate._figures.wording import Answer, Finding, count, listed, number, would_settle
from reinstate._run.folder import RunFolder
from reinstate._stats.intervals import Estimate
from reinstate._stats.verdicts import Decision, exceeds, items_to_settle

NEGLIGIBLE_SHARE = 0.1  # of the speed on prose, of a full reset, or of the way between a passage's two times
NAMES = {
    "prose": "prose",
    "nouns": "random nouns",
    "repeated": "one repeated word",
    "heading": "a chapter heading",
    "turn": "a new turn",
    "end_of_text": "an end-of-text token",
    "linear": "the token count",
    "sqrt": "the square root of the token count",
    "log": "the logarithm of the token count",
}


class _Departure(NamedTuple):
    verdict: Decision
    clear: list[str]  # the names of the estimates that depart from the level
    advice: str  # empty unless the verdict is unclear


def findings(run: RunFolder) -> Iterator[Finding]:
    if found := clock(run):
        more_texts = run.command("add", "clock", "--clock-texts", "N")
        for finding in findings_of(found):
            can_be_settled = finding.evidence.endswith("would settle it.")
            yield finding.with_evidence(f"`{more_texts}` adds texts.") if can_be_settled else finding


def findings_of(found: Clock) -> Iterator[Finding]:
    yield Finding("clock", "Does the top head's code advance through a text that stands alone?", *_advances(found))
    yield Finding("clock_speed", "Does its speed depend on what is read?", *_speed(found))
    yield Finding("clock_reset", "Does a heading, a new turn or the end of a text set it back?", *_reset(found))
    yield Finding("clock_twice", "Does a passage that stands twice favour one of its two times?", *_twice(found))


def _advances(found: Clock) -> Answer:
    verdict = exceeds(found.tau, negligible=WEAK_TAU)
    evidence = (
        f"In {count(found.texts, 'text')} of {found.tokens:,} tokens of shuffled prose, its τ with position is "
        f"{number(found.tau, level=0)}."
    )
    if verdict == "no":
        return verdict, "The code does not advance with position in these texts.", evidence
    if verdict == "unclear":
        advice = would_settle(items_to_settle(found.tau, found.texts, negligible=WEAK_TAU), "text")
        return verdict, "It is not clear that the code advances with position in these texts.", f"{evidence} {advice}"
    linear, root, logarithm = (number(fit, level=0) for fit in found.fits.values())
    evidence += (
        f" On a held-out text, R² is {linear} for the token count, {root} for its square root, and {logarithm} for "
        "its logarithm."
    )
    shape = f"of three fits {NAMES[found.best_fit]} is best" if found.best_fit else "none of three fits is clearly best"
    return verdict, f"The code advances with position, and {shape}.", evidence


def _untested(found: Clock) -> Answer:
    """A speed and a setback are shares of a rise, which can be in doubt even where the code advances."""
    reason = "The code was not shown to advance in these texts"
    if found.tau.above():
        reason = "The code advances, but its rise is too uncertain to measure against"
    return "untested", f"{reason}, so this could not be tested.", ""


def _speed(found: Clock) -> Answer:
    if not found.tau.above() or not found.speed:
        return _untested(found)
    verdict, clear, advice = _departure(found.speed, 1, found.texts, either_way=True)
    if verdict == "yes":
        paces = [f"{'faster' if found.speed[kind].value > 1 else 'slower'} on {NAMES[kind]}" for kind in clear]
        answer = f"The code does not just count tokens: it runs {' and '.join(paces)} than on prose."
    elif verdict == "no":
        answer = "The code runs about as fast on random nouns and on one repeated word as on prose."
    else:
        answer = "It is not clear that the code's speed depends on what is read."
    each = " and ".join(f"{number(speed, level=1)} on {NAMES[kind]}" for kind, speed in found.speed.items())
    return verdict, answer, f"As a share of its rise on prose, it rises by {each}.{advice}"


def _reset(found: Clock) -> Answer:
    if not found.tau.above() or not found.setback:
        return _untested(found)
    verdict, clear, advice = _departure(found.setback, 0, found.texts, either_way=False)
    if verdict == "yes":
        sizes = [f"by {found.setback[kind].value:.0%} after {NAMES[kind]}" for kind in clear]
        answer = f"The code goes back towards its start {listed(sizes, 'boundary')}."
    elif verdict == "no":
        answer = f"The code runs on through {listed([NAMES[kind] for kind in found.setback], 'boundary')}."
    else:
        answer = "It is not clear that any of these boundaries sets the code back."
    each = [f"{number(setback, level=0)} for {NAMES[kind]}" for kind, setback in found.setback.items()]
    lacking = "" if "end_of_text" in found.setback else " The tokenizer has no end-of-text token."
    return verdict, answer, f"Where 1 is a full reset, the setback is {listed(each, 'boundary')}.{lacking}{advice}"


def _twice(found: Clock) -> Answer:
    if not found.twice:
        answer = "A quote was not shown to bring back its passage's time in these texts, so this could not be tested."
        return "untested", answer, ""
    verdict, _, advice = _departure({"twice": found.twice}, 0.5, found.texts, either_way=True)
    answer = {
        "yes": f"A quote brings back a time nearer to the {'second' if found.twice.value > 0.5 else 'first'} copy's.",
        "no": "On average, a quote brings back a time half way between the two copies'.",
        "unclear": "It is not clear that a quote favours either copy's time.",
    }[verdict]
    evidence = f"Where 0 is the first copy's time alone and 1 the second's, it is {number(found.twice, level=0.5)}."
    return verdict, answer, evidence + advice


def _departure(estimates: Mapping[str, Estimate], level: float, texts: int, *, either_way: bool) -> _Departure:
    """Yes if any estimate departs from `level`, allowing for their number; no if none can by a share that matters."""
    signs = (1, -1) if either_way else (1,)
    comparisons = len(estimates) * len(signs)
    clear = []
    needed = []
    for name, estimate in estimates.items():
        for sign in signs:
            oriented = one_of(estimate, comparisons, texts).times(sign)
            decision = exceeds(oriented, sign * level, NEGLIGIBLE_SHARE)
            if decision == "yes":
                clear.append(name)
            if decision == "unclear":
                needed.append(items_to_settle(oriented, texts, sign * level, NEGLIGIBLE_SHARE) or 0)
    if clear:
        return _Departure("yes", clear, "")
    if needed:
        advice = f" The verdict allows for {comparisons} comparisons. {would_settle(max(needed) or None, 'text')}"
        return _Departure("unclear", [], advice)
    return _Departure("no", [], "")
