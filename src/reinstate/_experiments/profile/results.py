"""Whether the top head is of a known kind, and which token of a quote's source it attends to."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from reinstate._experiments.localize.results import top_head
from reinstate._figures.wording import Answer, Finding, count, share_with_interval
from reinstate._run.folder import RunFolder, per_run
from reinstate._stats.intervals import Estimate
from reinstate._stats.sample import Record

LAGS = np.arange(-5, 6)  # in tokens from the earlier copy of the attending token
REPEATED, QUOTED = "repeated", "quoted"
_FAINT = 0.01  # with less attention than this at every lag, a head has no peak worth naming


class Kind(NamedTuple):
    name: str
    threshold: float  # a head with at least this score is called one of the kind


KINDS = {
    "duplicate_token": Kind("duplicate-token", 0.1),
    "induction": Kind("induction", 0.1),
    "previous_token": Kind("previous-token", 0.25),  # any head that attends locally would reach 0.1
    "retrieval": Kind("retrieval", 0.1),
}


@dataclass(frozen=True, kw_only=True)
class AtLag(Estimate):
    lag: int


class HeadProfile(Record):
    """One head's scores, with their ranks among all heads, and its curves."""

    def __init__(self, head: str, table: pd.DataFrame, lags: pd.DataFrame) -> None:
        scores = table.set_index("head")[list(KINDS)]
        self.head, self.heads = head, len(scores)
        self.scores = {key: float(scores[key][head]) for key in KINDS}
        self.ranks = {key: int((scores[key] > score).sum()) + 1 for key, score in self.scores.items()}
        self.kinds = [key for key, kind in KINDS.items() if self.scores[key] >= kind.threshold]
        self.heads_of_kind = {key: int((scores[key] >= kind.threshold).sum()) for key, kind in KINDS.items()}
        self.by_lag = {
            str(stimulus): [
                AtLag(row["attention"], row["low"], row["high"], lag=row["lag"]) for _, row in rows.iterrows()
            ]
            for stimulus, rows in lags[lags["head"] == head].groupby("stimulus", sort=False)
        }


@per_run
def top_profile(run: RunFolder) -> HeadProfile | None:
    if not (head := top_head(run)) or not run.has("profile.parquet", "profile_lags.parquet"):
        return None
    return HeadProfile(head, run.table("profile"), run.table("profile_lags"))


def summary(run: RunFolder) -> dict[str, Any]:
    return {"profile": top_profile(run)}


def findings(run: RunFolder) -> list[Finding]:
    if not (top := top_profile(run)):
        return []
    return [
        Finding("kind", "What kind of head is it? Is it one of the known kinds?", *_kind(top)),
        Finding("token_lag", "In the study's question, does it attend to the very token that is quoted?", *_peak(top)),
    ]


def _kind(top: HeadProfile) -> Answer:
    scores = [
        f"{kind.name} {top.scores[key]:.2f}" + (f" (rank {top.ranks[key]:,})" if top.scores[key] >= _FAINT else "")
        for key, kind in KINDS.items()
    ]
    peers = [f"{top.heads_of_kind[key]:,} {kind.name}" for key, kind in KINDS.items()]
    evidence = (
        f"Its scores are {_listed(scores)}. Of the model's {count(top.heads, 'head')}, {_listed(peers)} heads reach "
        f"the threshold of {KINDS['induction'].threshold}, or {KINDS['previous_token'].threshold} for previous-token."
    )
    if not top.kinds:
        names = _listed([kind.name for kind in KINDS.values()], "or")
        return "no", f"On the usual tests, {top.head} does not score as a {names} head.", evidence
    named = [f"{'an' if key == 'induction' else 'a'} {KINDS[key].name} head" for key in top.kinds]
    return "yes", f"{top.head} is {_listed(named)}.", evidence


def _peak(top: HeadProfile) -> Answer:
    first, second, *_ = sorted(top.by_lag[QUOTED], key=lambda point: -point.value)
    if first.value < _FAINT:
        answer = f"{top.head} hardly attends to a quoted token's source or to the tokens beside it."
        return "no", answer, f"No lag from {LAGS[0]} to {LAGS[-1]} gets even {_FAINT} of its attention."
    rest = f"{share_with_interval(second)} to lag {second.lag}"
    rest = rest if second.value >= _FAINT else f"under {_FAINT} to any other"
    evidence = (
        f"From a quoted token, {share_with_interval(first)} of its attention goes to lag {first.lag} from that token "
        f"in the text, and {rest}. "
        f"The lags from {LAGS[0]} to {LAGS[-1]} hold {sum(point.value for point in top.by_lag[QUOTED]):.2f} in all."
    )
    if not first.above(second.high):
        return "unclear", f"The attention of {top.head} is spread about the source, with no clear peak.", evidence
    if first.lag == 0:
        return (
            "yes",
            f"{top.head} attends most to the same token in the text, like a duplicate-token head.",
            evidence,
        )
    place = f"{count(abs(first.lag), 'token')} {'after' if first.lag > 0 else 'before'} the quoted one in the text"
    like = ", like an induction head" if first.lag == 1 else ""
    return "no", f"{top.head} attends most to the place {place}{like}.", evidence


def _listed(items: list[str], last: str = "and") -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} {last} {items[-1]}"
