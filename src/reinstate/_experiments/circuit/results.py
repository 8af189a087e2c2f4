"""Who writes a head's code and who reads it, in numbers and in words."""

from typing import Any

import pandas as pd

from reinstate._experiments.circuit import ALL_PATHS, LOGITS, RANDOM, REMAINDER, TABLES, TOGETHER, UNEDITED
from reinstate._experiments.circuit.effects import SMALLEST_WRITER, may_survive, slope_left, tau
from reinstate._figures.wording import Answer, Finding, change, count, listed, number, precise, why_untestable
from reinstate._run.folder import RunFolder, per_run
from reinstate._stats.intervals import Estimate, rank_agreement
from reinstate._stats.sample import Change, Record, pairs_of

_PATHS = {"q": "query", "k": "key", "v": "value"}


class Silencing(Record):
    """The code after some components were replaced by their means while reading."""

    def __init__(self, rows: pd.DataFrame, unedited: pd.DataFrame, seed: int) -> None:
        self.components: list[str] = rows["silenced"].iloc[0].split(",")
        self.tau, self.slope_left = tau(rows, seed), slope_left(rows, unedited, seed)
        self.may_survive = may_survive(rows, unedited, seed)


class Writer(Record):
    def __init__(self, row: Any) -> None:
        self.component: str = row.component
        self.share, self.round = Estimate(row.effect, row.low, row.high), int(row.round)
        self.backup_share: float | None = row.backup_share if self.round > 1 else None


class Reader(Record):
    def __init__(self, row: Any) -> None:
        self.component, self.path, self.delta_margin = row.component, row.path, Estimate(row.effect, row.low, row.high)


class Writers(Record):
    def __init__(self, table: pd.DataFrame, segments: pd.DataFrame, seed: int) -> None:
        unedited = segments[segments["kind"] == UNEDITED]

        def silencings(kind: str) -> list[Silencing]:
            return [Silencing(rows, unedited, seed) for _, rows in segments[segments["kind"] == kind].groupby("draw")]

        self.documents: list[str] = unedited["document"].unique().tolist()
        self.segments, self.screened, self.tau = len(unedited), len(table) - 1, tau(unedited, seed)
        named = table[table["named"]].sort_values(["round", "backup_share"], ascending=[True, False], kind="stable")
        self.named = [Writer(row) for row in named.itertuples() if row.round == 1]
        self.backups = [Writer(row) for row in named.itertuples() if row.round > 1]
        self.remainder = float(table.loc[table["component"] == REMAINDER, "effect"].iloc[0])
        self.rounds, self.random = silencings(TOGETHER), silencings(RANDOM)


class Readers(Record):
    def __init__(self, table: pd.DataFrame, answers: pd.DataFrame) -> None:
        unedited, ran = pairs_of(answers[answers["component"] == UNEDITED]), table[table["exact"]]
        self.document: str = answers["document"].iloc[0]
        self.pairs, self.screened, self.run = len(unedited), len(table), len(ran)
        self.accuracy_unedited = unedited.share("accuracy")
        self.all_paths = Change(pairs_of(answers[answers["path"] == ALL_PATHS]), unedited)
        self.named = [Reader(row) for row in table[table["named"]].itertuples()]
        self.agreement = rank_agreement(ran["estimate"], ran["effect"])


class Circuit(Record):
    def __init__(self, table: pd.DataFrame, segments: pd.DataFrame, answers: pd.DataFrame, seed: int) -> None:
        self.head: str = table["head"].iloc[0]
        self.writers = Writers(table[table["role"] == "writer"], segments, seed)
        self.readers = Readers(table[table["role"] == "reader"], answers) if len(answers) else None


@per_run
def circuit(run: RunFolder) -> Circuit | None:
    if not run.has(*(f"{name}.parquet" for name in TABLES)):
        return None
    table, segments, answers = map(run.table, TABLES)
    return Circuit(table, segments, answers, run.manifest.settings.seed)


def summary(run: RunFolder) -> dict[str, Any]:
    return {"circuit": circuit(run)}


def findings(run: RunFolder) -> list[Finding]:
    if not (found := circuit(run)):
        return []
    head = found.head
    return [
        Finding("writers", f"What writes the code that {head} stores?", *_who_writes(head, found.writers)),
        Finding("readers", f"What reads the time that {head} returns?", *_who_reads(head, found.readers)),
    ]


def path_name(component: str, path: str) -> str:
    """Such as "L2H0's value"."""
    return f"{component}'s {_PATHS[path]}" if path in _PATHS else "the logits" if path == LOGITS else component


def _who_writes(head: str, found: Writers) -> Answer:
    text = f"On {count(found.segments, 'held-out segment')}, τ at encoding is {number(found.tau, level=0)}."
    screened = count(found.screened, "component")
    if not (found.tau.above() or found.tau.below()):
        return "untested", f"{head} stores no clear order along its direction, so there is no code to trace.", text
    if not found.named:
        answer = f"No writer stands out: none of {screened} clearly adds even {SMALLEST_WRITER:.0%} of the code."
        return "unclear", answer, text + _unexplained(found)
    shares = "; ".join(f"{each.component} {number(each.share, level=0)}" for each in found.named[:4])
    first, last = found.rounds[0], found.rounds[-1]
    text += f" Of {screened}, the largest shares of its slope are: {shares}.{_unexplained(found)}"
    text += f" With {count(len(found.named), 'writer')} silenced while reading, {_left(first)}."
    if found.backups:
        others = listed([each.component for each in found.backups], "component")
        text += f" What is left comes from {others}; with those silenced too, {_left(last)}."
    if taus := [each.tau.value for each in found.random]:
        text += f" After {len(taus)} random draws of {count(len(last.components), 'component')}, τ is "
        text += f"{', '.join(format(each, 'z.2f') for each in sorted(taus))}."
    names = listed([each.component for each in found.named], "component")
    them, backups = "it" if len(found.named) == 1 else "them", count(len(found.backups), "backup")
    if last.may_survive:
        without = f"{them} and {backups}" if found.backups else them
        half = found.tau.value / 2
        kept = last.tau.above(half) if half > 0 else last.tau.below(half)
        left = "survives" if kept else "it is unclear how much is left"
        return "unclear", f"The code comes most from {names}, but {left} without {without}.", text
    gone = "mostly lost" if last.tau.above() or last.tau.below() else "lost"
    lost = f"but is {gone} only if we silence {backups} too" if found.backups else f"and is {gone} without {them}"
    if 2 * sum(each.may_survive for each in found.random) <= len(found.random):
        control = "it is lost without as many random components too" if found.random else "no control is possible"
        return "unclear", f"The code comes from {names}, {lost}; {control}.", text
    return "yes", f"The code comes from {names}, {lost}.", text


def _unexplained(found: Writers) -> str:
    if abs(found.remainder) < SMALLEST_WRITER:
        return ""
    return f" A share of {found.remainder:.2f} comes from no component, as from a recurrent block beside the attention."


def _left(silencing: Silencing) -> str:
    return f"τ is {number(silencing.tau, level=0)} and {silencing.slope_left.value:z.0%} of the slope is left"


def _who_reads(head: str, found: Readers | None) -> Answer:
    if found is None:
        return "untested", "The paths could not be screened, and the run's notes say why.", ""
    ran = "all" if found.run == found.screened else f"the leading {found.run}"
    text = (
        f"Of {count(found.screened, 'path')}, {ran} were run exactly on "
        f"{count(found.pairs, 'pair')} of {found.document}. Removing the direction along all paths changes the "
        f"mean margin by {precise(found.all_paths.delta_margin)} and accuracy by "
        f"{change(found.all_paths.delta_accuracy)}."
    )
    names = [path_name(each.component, each.path) for each in found.named]
    if names:
        each = "; ".join(f"{name} {precise(r.delta_margin)}" for name, r in zip(names[:4], found.named, strict=False))
        text += f" Along one path, with intervals that hold together, the margin changes by: {each}."
    if reason := why_untestable(found.accuracy_unedited):
        answer = "The model does not clearly do the task, so no path can be said to carry its answer."
        return "untested", answer, f"{reason}. {text}"
    if not names:
        return "unclear", f"No single path from {head} clearly changes the answer.", text
    return "yes", f"The time that {head} returns reaches the answer through {listed(names, 'path')}.", text
