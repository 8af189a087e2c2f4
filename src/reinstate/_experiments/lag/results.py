"""Attention and similarity by signed lag from the source, for the leading heads beside the control heads.

Contiguity and forward asymmetry are contrasts among the lags of one segment. docs/experiments.md defines them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from reinstate._experiments.localize.results import top_head
from reinstate._figures.wording import Answer, Finding, count, precise
from reinstate._run.folder import RunFolder, per_run
from reinstate._stats.dependence import Dependence
from reinstate._stats.intervals import Estimate, mean_limits
from reinstate._stats.sample import Record

LAGS = np.arange(-5, 6)

_FAR = (4, 5)
_RESOLUTION = 1e-6  # fp32 rounding of a share of attention or a cosine


@dataclass(frozen=True, kw_only=True)
class AtLag(Estimate):
    lag: int


_SIMILARITY = "the similarity of what the head retrieves to what it stored for each passage,"


class Profile(Record):
    """Neither the source nor any straight gradient along the text moves an effect."""

    def __init__(self, values: np.ndarray, dependence: Dependence, head: str | None = None) -> None:
        """values: [segments, lags]."""

        def effects(*near: int) -> list[Estimate]:
            forward = _either_way(near) - _either_way(_FAR) * np.mean(near) / np.mean(_FAR)
            weights = np.stack([_either_way(near) - _either_way(_FAR), 2 * np.sign(LAGS) * forward], 1)
            return [Estimate(*limits) for limits in mean_limits(values @ weights, dependence, resolution=_RESOLUTION).T]

        self.head = head
        self.contiguity, self.asymmetry = effects(1, 2)
        # A head that attends a token or two off its match spills into lag ±1, and cannot reach lag ±2.
        self.contiguity_at_2, self.asymmetry_at_2 = effects(2)
        curve = mean_limits(values, dependence, resolution=_RESOLUTION).T
        self.by_lag = [AtLag(*limits, lag=at) for at, limits in zip(LAGS.tolist(), curve, strict=True)]


class Profiles(Record):
    def __init__(self, cells: pd.Series, top: str, roles: pd.Series, dependence: Dependence) -> None:
        """`cells` is one measure by head, segment and lag, with the heads in the order of `roles`."""
        values = cells.to_numpy(np.float64).reshape(len(roles), -1, len(LAGS))
        by_head, controls = dict(zip(roles.index, values, strict=True)), values[roles == "control"]
        self.top = Profile(by_head[top], dependence, top)
        self.leading = [Profile(by_head[head], dependence, head) for head in roles.index[roles == "top"] if head != top]
        self.controls = Profile(controls.mean(0), dependence) if len(controls) else None
        self.top_minus_controls = Profile(by_head[top] - controls.mean(0), dependence) if len(controls) else None


class Lag(Record):
    def __init__(self, table: pd.DataFrame, top: str, positions: np.ndarray, words: int) -> None:
        roles = table.drop_duplicates("head").set_index("head")["role"]
        self.document: str = table["document"].iloc[0]
        self.segments, self.segment_words = len(positions), words
        self.control_heads: list[str] = list(roles.index[roles == "control"])
        every_cell = pd.MultiIndex.from_product([roles.index, positions, LAGS])
        cells = table.set_index(["head", "position", "lag"]).reindex(every_cell)
        dependence = lag_dependence(positions, words)
        self.mass, self.similarity = (Profiles(cells[each], top, roles, dependence) for each in ("mass", "similarity"))


@per_run
def lag(run: RunFolder) -> Lag | None:
    table, top = run.table_if_any("attention"), top_head(run)
    if table is None or top is None:
        return None
    # Only segments that have every lag, so that the text's two ends cannot tilt a curve.
    lags_held = table[table["head"] == top].groupby("position").size()
    positions = lags_held.index[lags_held == len(LAGS)].to_numpy()
    return Lag(table, top, positions, run.manifest.settings.segment_words) if len(positions) > 1 else None


def lag_dependence(positions: np.ndarray, segment_words: int) -> Dependence:
    """Links the segments that have any passage in common among their lags."""
    return Dependence.of_segments(positions, len(LAGS) * segment_words)


def _either_way(distances: tuple[int, ...]) -> np.ndarray:
    """[lags]: the weights of the mean at these distances on both sides."""
    return np.isin(np.abs(LAGS), distances) / (2 * len(distances))


def summary(run: RunFolder) -> dict[str, Any]:
    return {"lag": lag(run)}


def findings(run: RunFolder) -> list[Finding]:
    if not (result := lag(run)):
        return []
    mass, versus, similarity = result.mass.top, result.mass.top_minus_controls, result.similarity.top
    effect = f"{mass.head} attends more to the source's neighbours than to passages further off"
    verdict, answer, remark = _reading(
        result, effect, mass.contiguity, mass.contiguity_at_2, versus.contiguity_at_2 if versus else None
    )
    text = (
        f"On {count(result.segments, 'segment')}, its attention to a passage near the source, minus that to a far "
        f"one, is {precise(mass.contiguity)}.{remark} For {_SIMILARITY} the same "
        f"difference is {precise(similarity.contiguity)}"
    )
    text += ", as any clock would give." if similarity.contiguity.above() else "."
    question = "Does the top head also attend to the source's neighbours?"
    contiguity = Finding("contiguity", question, verdict, answer, text)
    effect = f"{mass.head} attends more to what followed the source than to what came before it"
    verdict, answer, remark = _reading(
        result, effect, mass.asymmetry, mass.asymmetry_at_2, versus.asymmetry_at_2 if versus else None
    )
    text = (
        "Its attention just after the source, minus that just before it and net of any steady gradient, is "
        f"{precise(mass.asymmetry)}.{remark} For {_SIMILARITY} the same difference is {precise(similarity.asymmetry)}."
    )
    return [contiguity, Finding("asymmetry", "Does it favour what came next, as people do?", verdict, answer, text)]


def _reading(result: Lag, effect: str, near: Estimate, at_2: Estimate, beyond_controls: Estimate | None) -> Answer:
    """A yes needs the effect at lag 2, where spill from the source cannot reach, and more of it than the controls."""
    head = result.mass.top.head
    if near.below():
        return "no", f"{head} does the opposite of what people do.", ""
    if not near.above():
        if near.below(next(point.value for point in result.mass.top.by_lag if point.lag == 0) / 1000):
            return "no", f"Any such effect in {head} is under a thousandth of its attention to the source.", ""
        return "unclear", f"It is not clear that {effect}.", ""
    text, controls = f" At lag 2 it is {precise(at_2)}", count(len(result.control_heads), "control head")
    if not at_2.above():
        answer = f"{effect}, but perhaps only because it attends a token or two beside its match."
        return "unclear", answer, f"{text}."
    if beyond_controls is None:
        return "unclear", f"{effect}, but there is no control head to compare with.", f"{text}."
    text += f", and differs from that of {controls} by {precise(beyond_controls)}."
    if beyond_controls.above():
        return "yes", f"{effect}, and more so than other heads.", text
    return "unclear", f"{effect}, but not clearly more so than other heads.", text
