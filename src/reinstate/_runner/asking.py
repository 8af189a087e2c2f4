"""Puts trials to the model, with or without edits."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from reinstate._api.edits import Edit
from reinstate._api.memory import Memory
from reinstate._heads import parse_site
from reinstate._prompts.question import Question
from reinstate._prompts.sort import Wording, questions_of
from reinstate._run.folder import Arrays
from reinstate._runner.job import Job
from reinstate._runner.study import Study
from reinstate._text import Document

SHOWN = ["segment_a", "segment_b", "position_a", "position_b"]
_VARIANTS_PER_JOB = 32  # they share the pass below their layers; more would make a single trial slow on a CPU


class Variant(NamedTuple):
    """Edits that act together."""

    name: str  # among the saved chunks
    edits: Sequence[Edit] = ()
    columns: Mapping[str, Any] = {}  # what tells its rows from those of other variants


UNEDITED = (Variant("unedited"),)

Request = tuple[pd.DataFrame, Sequence[Variant]]  # trials, and the variants under which to ask them


def ask(
    study: Study,
    title: str,
    read: Document | Sequence[Document] | None,
    trials: pd.DataFrame,
    variants: Sequence[Variant] = UNEDITED,
) -> Iterator[pd.DataFrame]:
    """The answered trials, some variants at a time. Store each table before asking for the next.

    Of a list of documents, each trial is asked after the one that its column `document` names.
    """
    return _ask_all(study, title, read, [[(trials, group)] for group in _in_groups(variants)])


def ask_missing(
    study: Study, title: str, read: Sequence[Document], shares: Sequence[Request], stored: pd.DataFrame | None
) -> Iterator[pd.DataFrame]:
    """As `ask`, leaving out each answer that `stored` holds under a variant's columns.

    Each share of the trials has its own form of every variant. All shares come in one table, so that a stopped run
    never gives a verdict on some of the pairs.
    """
    done = _answered_already(stored, [variant for _, variants in shares for variant in variants])
    sets: dict[int, list[Request]] = {}
    for trials, variants in shares:
        for number, group in enumerate(_in_groups(variants)):
            sets.setdefault(number, []).extend(_missing(trials, group, done))
    return _ask_all(study, title, read, list(sets.values()))


def _in_groups(variants: Sequence[Variant]) -> list[Sequence[Variant]]:
    return [variants[start : start + _VARIANTS_PER_JOB] for start in range(0, len(variants), _VARIANTS_PER_JOB)]


def _answered_already(stored: pd.DataFrame | None, variants: Sequence[Variant]) -> dict[str, frozenset[int]]:
    """The trials, by the variant's name."""
    trials = {}
    if stored is not None and variants:
        trials = {key: frozenset(rows["trial"]) for key, rows in stored.groupby(list(variants[0].columns))}
    return {variant.name: trials.get(tuple(variant.columns.values()), frozenset()) for variant in variants}


def _missing(trials: pd.DataFrame, variants: Sequence[Variant], done: Mapping[str, frozenset[int]]) -> list[Request]:
    by_need: dict[frozenset[int], list[Variant]] = {}
    for variant in variants:
        if needed := frozenset(trials["trial"]) - done[variant.name]:
            by_need.setdefault(needed, []).append(variant)
    return [(trials[trials["trial"].isin(needed)], group) for needed, group in by_need.items()]


def _ask_all(
    study: Study, title: str, read: Document | Sequence[Document] | None, sets: Sequence[Sequence[Request]]
) -> Iterator[pd.DataFrame]:
    """A table for each set of requests, once it is answered in every text."""
    asked = [
        [(document, rows, variants) for trials, variants in requests for document, rows in _by_text(read, trials)]
        for requests in sets
    ]
    jobs = [[asking_job(study, *part) for part in parts] for parts in asked]
    for number, results in study.each_set(title, jobs):
        parts = zip(asked[number], results, strict=True)
        yield pd.concat(answered(rows, result, variants) for (_, rows, variants), result in parts)


def _by_text(
    read: Document | Sequence[Document] | None, trials: pd.DataFrame
) -> Sequence[tuple[Document | None, pd.DataFrame]]:
    return split_by_text(read, trials) if isinstance(read, Sequence) else [(read, trials)]


def split_by_text(documents: Sequence[Document], trials: pd.DataFrame) -> list[tuple[Document, pd.DataFrame]]:
    """Each document that has trials, with them."""
    named = {document.name: document for document in documents}
    return [(named[str(name)], rows) for name, rows in trials.groupby("document", sort=False)]


def asking_job(
    study: Study, document: Document | None, trials: pd.DataFrame, variants: Sequence[Variant] = UNEDITED
) -> Job:
    arguments = {"wording": study.wording, "edits": [variant.edits for variant in variants]}
    name = f"ask {[variant.name for variant in variants]}"
    passes = passes_of(study, variants)
    return Job(name, study.source(document), ask_pairs, trials[SHOWN], arguments, passes, len(variants))


def answered(trials: pd.DataFrame, result: Arrays, variants: Sequence[Variant] = UNEDITED) -> pd.DataFrame:
    """The trials once for each variant, with its columns, `logp_a` and `logp_b`."""
    logp = result["logp"].astype(np.float64)
    return pd.concat(
        trials.assign(**variant.columns, logp_a=logp[:, number, 0], logp_b=logp[:, number, 1])
        for number, variant in enumerate(variants)
    )


def passes_of(study: Study, variants: Sequence[Variant]) -> float:
    """Several variants share one pass, from which each starts at its lowest edit."""
    layers = study.manifest.model.layers
    lowest = [min((parse_site(edit.head).layer for edit in variant.edits), default=layers) for variant in variants]
    return 1 if len(variants) == 1 else 1 + sum(1 - layer / layers for layer in lowest)


def log_probabilities(memory: Memory, questions: Sequence[Question], edits: Sequence[Sequence[Edit]]) -> Arrays:
    """logp: [questions, variants, labels]."""
    table = memory.ask_each(questions, dict(enumerate(edits)))
    return {"logp": table.to_numpy(np.float32).reshape(len(edits), len(questions), 2).swapaxes(0, 1)}


def ask_pairs(memory: Memory, trials: pd.DataFrame, wording: Wording, edits: Sequence[Sequence[Edit]]) -> Arrays:
    return log_probabilities(memory, questions_of(trials, memory.document, wording), edits)
