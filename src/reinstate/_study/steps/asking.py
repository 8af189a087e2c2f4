"""Jobs that put trials to the model, with or without edits."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from reinstate._api.edits import Edit
from reinstate._api.memory import Memory
from reinstate._prompts.question import Question
from reinstate._prompts.sort import Wording, questions_of
from reinstate._store.partial import Arrays
from reinstate._study.study import Study
from reinstate._study.work.job import Job
from reinstate._text import Document

SHOWN = ["segment_a", "segment_b", "position_a", "position_b"]
VARIANTS_PER_JOB = 32  # they share the pass below their layers; more would make a single trial slow on a CPU

Variants = Mapping[str, Sequence[Edit]]


def asking_job(study: Study, document: Document | None, trials: pd.DataFrame, variants: Variants | None = None) -> Job:
    """Its result is `logp`, [trials, variants, labels]. A variant's name must say all that its edits do."""
    variants = variants or {"unedited": []}
    arguments = {"wording": study.wording, "variants": variants}
    passes = 1 + extra_passes(study, variants.values()) * (len(variants) > 1)
    return Job(f"ask {list(variants)}", study.source(document), _ask, trials[SHOWN], arguments, passes, len(variants))


def answers(logp: np.ndarray) -> dict[str, np.ndarray]:
    """The columns for one variant's [trials, labels]."""
    return {"logp_a": logp[:, 0].astype(np.float64), "logp_b": logp[:, 1].astype(np.float64)}


def extra_passes(study: Study, variants: Iterable[Sequence[Edit]]) -> float:
    """Beyond the pass that they share: each variant starts at its lowest edit."""
    return sum(max((study.passes_from(edit.head) for edit in edits), default=0) for edits in variants)


def ask_variants(memory: Memory, questions: Sequence[Question], variants: Collection[Sequence[Edit]]) -> Arrays:
    """logp: [questions, variants, labels]."""
    table = memory.ask_each(questions, dict(enumerate(variants)))
    return {"logp": table.to_numpy(np.float32).reshape(len(variants), len(questions), 2).swapaxes(0, 1)}


def _ask(memory: Memory, trials: pd.DataFrame, wording: Wording, variants: Variants) -> Arrays:
    return ask_variants(memory, questions_of(trials, memory.document, wording), variants.values())
