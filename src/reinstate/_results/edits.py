"""What each edit did, always against the same pairs unedited."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from reinstate._results.sample import Sample, Section
from reinstate._seeds import stream
from reinstate._stats import edited_preferences, paired_difference, score


class Edit(NamedTuple):
    heads: str
    condition: str
    alpha: float
    direction: str


def interventions_section(table: pd.DataFrame | None, samples: dict[str, Sample], seed: int) -> Section | None:
    if table is None or table.empty:
        return None
    edited: dict[Edit, Sample] = {}
    entries: dict[Edit, Section] = {}
    for (heads, condition, alpha, direction), rows in table.groupby(list(Edit._fields), observed=True):
        if condition not in samples:
            continue
        pairs, edit = samples[condition], Edit(str(heads), str(condition), float(alpha), str(direction))
        draws = {int(draw): edited_preferences(pairs.rows, part) for draw, part in rows.groupby("draw")}
        draws = {draw: for_a for draw, for_a in draws.items() if np.isfinite(for_a).all(axis=0).any()}
        if draws:
            edited[edit] = _with_edit(pairs, list(draws.values()))
            entries[edit] = edit._asdict() | _entry(edited[edit], pairs, draws)
    for edit, entry in entries.items():
        controls = [
            other for other in edited if edit.direction == "temporal" and other[:3] == edit[:3] and other != edit
        ]
        contrasts = {other.direction: _contrast(edited[edit], edited[other]) for other in controls}
        entry["minus_control"] = {direction: contrast for direction, contrast in contrasts.items() if contrast}
    return {"edits": list(entries.values()), "best_alpha": _best_alphas(edited, samples, seed)} if entries else None


def find_edit(
    section: Section | None, heads: str | None, alpha: float, condition: str | None, direction: str = "temporal"
) -> Section | None:
    """One entry of the summary's `interventions`, if that edit ran."""
    wanted = (heads, condition, alpha, direction)
    entries = section["edits"] if section else []
    return next((entry for entry in entries if tuple(entry[key] for key in Edit._fields) == wanted), None)


def _with_edit(pairs: Sample, draws: list[np.ndarray]) -> Sample:
    """The pairs that an edit covers, with its results as columns. Draws are scored apart, then averaged."""
    earlier_as_a, earlier_as_b = np.stack(draws, axis=1)  # each [draws, pairs]
    margin = earlier_as_a - earlier_as_b
    count = np.isfinite(margin).sum(axis=0)
    results = {
        "edited_margin": margin,
        "edited_accuracy": score(margin),
        "edited_trial_accuracy": (score(earlier_as_a) + score(-earlier_as_b)) / 2,
    }
    means = {column: np.nansum(values, axis=0) / np.maximum(count, 1) for column, values in results.items()}
    return pairs.assign(**means).where(count > 0)


def _entry(edited: Sample, pairs: Sample, draws: dict[int, np.ndarray]) -> Section:
    is_drawn = len(draws) > 1
    return {
        "draws": len(draws),
        **_effect(edited),
        "trial_accuracy": edited.share("edited_trial_accuracy"),
        "delta_trial_accuracy": paired_difference(
            edited["edited_trial_accuracy"], edited["trial_accuracy"], edited.dependence, shares=True
        ),
        "by_distance": [limits | _effect(part) for limits, part in edited.by_distance()],
        "by_draw": [{"draw": draw} | _effect(_with_edit(pairs, [for_a])) for draw, for_a in draws.items() if is_drawn],
    }


def _effect(pairs: Sample) -> Section:
    return {
        "accuracy_unedited": pairs.share("accuracy"),
        "accuracy": pairs.share("edited_accuracy"),
        **_differences(pairs, pairs["accuracy"], pairs["margin"]),
    }


def _differences(pairs: Sample, accuracy: np.ndarray, margin: np.ndarray) -> Section:
    return {
        "pairs": len(pairs),
        "delta_accuracy": paired_difference(pairs["edited_accuracy"], accuracy, pairs.dependence, shares=True),
        "delta_margin": paired_difference(pairs["edited_margin"], margin, pairs.dependence, shares=False),
    }


def _contrast(temporal: Sample, control: Sample) -> Section | None:
    shared = temporal.where(temporal.rows.index.isin(control.rows.index))
    if not len(shared):
        return None
    rows = control.rows.loc[shared.rows.index]
    return _differences(shared, rows["edited_accuracy"].to_numpy(), rows["edited_margin"].to_numpy())


def _best_alphas(edited: dict[Edit, Sample], samples: dict[str, Sample], seed: int) -> list[Section]:
    amplified: dict[tuple[str, str], dict[float, Sample]] = {}
    for edit, pairs in edited.items():
        if edit.direction == "temporal" and edit.alpha > 1:
            amplified.setdefault((edit.heads, edit.condition), {})[edit.alpha] = pairs
    entries = []
    for (heads, condition), by_alpha in amplified.items():
        if best := _best_alpha(by_alpha, _choosing_half(samples[condition], seed)):
            entries.append({"heads": heads, "condition": condition} | best)
    return entries


def _choosing_half(pairs: Sample, seed: int) -> pd.Index:
    """A random half of the pairs of each distance bin."""
    order = np.lexsort((stream(seed, "best alpha").random(len(pairs)), pairs["bin_low"]))
    return pairs.rows.index[order[::2]]


def _best_alpha(by_alpha: dict[float, Sample], half: pd.Index) -> Section | None:
    if len(by_alpha) == 1:  # nothing is chosen, so no pair needs setting aside
        [(alpha, pairs)] = by_alpha.items()
        return {"alpha": alpha, "candidates": [alpha], "pairs_choosing": 0} | _effect(pairs)
    gains = {}
    for alpha, pairs in by_alpha.items():
        rows = pairs.rows[pairs.rows.index.isin(half)]
        if 0 < len(rows) < len(pairs):
            gains[alpha] = [(rows[f"edited_{key}"] - rows[key]).mean() for key in ("accuracy", "margin")]
    if not gains:
        return None
    alpha = max(gains, key=gains.__getitem__)
    choosing = by_alpha[alpha].rows.index.isin(half)
    choice = {"alpha": alpha, "candidates": list(gains), "pairs_choosing": int(choosing.sum())}
    return choice | _effect(by_alpha[alpha].where(~choosing))
