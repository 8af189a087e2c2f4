"""A finding, and the phrases that all findings share."""

from dataclasses import dataclass
from typing import Literal

from reinstate._results.sample import Section
from reinstate._stats import Estimate

Verdict = Literal["yes", "no", "unclear", "untested", "not_run"]
Answer = tuple[Verdict, str]

CHANCE = 0.5
PROMISING = 0.65  # from here, an interval that holds chance speaks of too few pairs
NEGLIGIBLE = 0.05  # an effect on accuracy is called absent only when its whole interval lies within this


@dataclass(frozen=True)
class Finding:
    """`untested` means that the step ran but could not answer the question; `unclear`, that the data allow both."""

    key: str
    question: str
    verdict: Verdict
    text: str


def above(estimate: Estimate | None, level: float = 0) -> bool:
    return estimate is not None and estimate["low"] is not None and estimate["low"] > level


def below(estimate: Estimate | None, level: float = 0) -> bool:
    return estimate is not None and estimate["high"] is not None and estimate["high"] < level


def negligible(estimate: Estimate, level: float = 0) -> bool:
    return above(estimate, level - NEGLIGIBLE) and below(estimate, level + NEGLIGIBLE)


def number(estimate: Estimate, *, signed: bool = False, level: float | None = None) -> str:
    """Such as "0.68 (95% CI 0.63 to 0.73)", with more digits where a limit would be rounded onto `level`."""
    level = (0 if signed else CHANCE) if level is None else level
    limits = [estimate[key] for key in ("low", "high") if estimate[key] not in (None, level)]
    digits = next((n for n in (2, 3) if all(round(limit, n) != level for limit in limits)), 4)
    return _written(estimate, f"{'+' if signed else ''}z.{digits}f")


def change(estimate: Estimate) -> str:
    return number(estimate, signed=True)


def precise(estimate: Estimate) -> str:
    """As `change`, with up to six decimals, for quantities that may be tiny."""
    nearest_zero = min(abs(estimate[key]) for key in ("value", "low", "high"))
    return _written(estimate, f"+z.{_decimals(nearest_zero)}f")


def share(value: float) -> str:
    """To two significant digits, since uniform attention on a passage of a long text is under 0.001."""
    return f"{value:.{_decimals(value)}f}"


def share_with_interval(estimate: Estimate) -> str:
    return _written(estimate, f"z.{_decimals(estimate['value'])}f")


def _decimals(size: float) -> int:
    return next((n for n in range(2, 6) if size >= 10 ** (1 - n)), 6)


def _written(estimate: Estimate, form: str) -> str:
    if estimate["low"] is None or estimate["high"] is None:
        return f"{estimate['value']:{form}} (no interval)"
    return f"{estimate['value']:{form}} (95% CI {estimate['low']:{form}} to {estimate['high']:{form}})"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def name_heads(heads: list[str]) -> str:
    if len(heads) > 4:
        return f"{', '.join(heads[:3])} and {count(len(heads) - 3, 'other head')}"
    return heads[0] if len(heads) == 1 else f"{', '.join(heads[:-1])} and {heads[-1]}"


def condition(summary: Section, name: str | None) -> Section | None:
    return (summary["behaviour"] or {}).get(name)


def main_condition(summary: Section) -> str | None:
    """The intact text, or the shuffled one in a run that has no other."""
    return next((name for name in ("intact", "shuffled") if condition(summary, name)), None)


def why_untestable(accuracy: Estimate) -> str | None:
    """An edit can be tested only on a model that does the task."""
    if above(accuracy, CHANCE):
        return None
    level = "below" if below(accuracy, CHANCE) else "at" if accuracy["value"] < PROMISING else "not clearly above"
    return f"Accuracy is {level} chance, {number(accuracy)}"
