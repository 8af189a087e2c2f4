"""The further tasks, each asked unedited, with heads' temporal directions scaled, and with random ones."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from reinstate._api.edits import Scale
from reinstate._api.memory import Memory
from reinstate._battery import Task, Trials, draw_trials
from reinstate._engine.rope import check_one_regime
from reinstate._errors import InputError
from reinstate._heads import parse_head
from reinstate._prompts.prompt import Prompter
from reinstate._prompts.question import Question
from reinstate._results.tasks import UNEDITED
from reinstate._store.partial import Arrays
from reinstate._study.steps import interventions, localization
from reinstate._study.steps.asking import answers, ask_variants, extra_passes
from reinstate._study.study import Study
from reinstate._study.work.job import Job


class Variant(NamedTuple):
    heads: str
    direction: str
    alpha: float


class Prepared(NamedTuple):
    name: str
    trials: Trials
    entry: dict[str, Any]  # for tasks.json


def run(study: Study, tasks: Sequence[Task], heads: Sequence[str], alphas: Sequence[float], items: int | None) -> None:
    """Named heads are edited together. Without `items` a task keeps its size, or takes the run's number of pairs."""
    named, table = study.checked_heads(heads), study.folder.table("tasks")
    done = set() if table is None else set(table[["task", *Variant._fields]].itertuples(index=False, name=None))
    finished = {name: entry for name, entry in _entries(study).items() if name in {row[0] for row in done}}
    if table is not None and (lost := set(table["task"]) - finished.keys()):
        raise InputError(f"{study.folder.path}/tasks.json has lost {min(lost)}. Restore it, or delete tasks.parquet.")
    prepared = [_prepared(study, task, items, finished.get(task.name)) for task in tasks]  # before any weight loads
    edited = ",".join(named or [localization.top_head(study)])
    variants = [Variant("", UNEDITED, 1.0)]
    variants += [Variant(edited, each, alpha + 0.0) for alpha in sorted(set(alphas)) for each in ("temporal", "random")]
    directions, jobs = localization.retrieval_directions(study), {}
    for task in prepared:
        if wanted := [variant for variant in variants if (task.name, *variant) not in done]:
            jobs[_job(study, task, wanted, directions)] = task, wanted
    for job, result in study.each(f"Asking {', '.join(task.name for task, _ in jobs.values())}", list(jobs)):
        _store(study, *jobs[job], result["logp"])


def _entries(study: Study) -> dict[str, Any]:
    return study.folder.json("tasks") or {}


def _prepared(study: Study, task: Task, items: int | None, before: dict[str, Any] | None) -> Prepared:
    settings, spec, test = study.settings, study.spec, study.document(study.only("test"))
    count = items or (before["requested"] if before else settings.pairs or 1)
    wording, intro = task.wording or study.wording, task.intro or study.intro
    prompter, sizes = (
        Prompter(spec.tokenizer, intro, settings.chat),
        (count, settings.segment_words, settings.seed),
    )
    trials = draw_trials(task, test, sizes, wording, prompter, spec.context)
    check_one_regime(spec.text_config, trials.prefix_tokens, trials.prompt_tokens)
    digest = hashlib.sha256(f"{trials.sha256}{intro}{task.edit_at}".encode()).hexdigest()
    if before and before["sha256"] != digest:
        raise InputError(
            f"{study.folder.path} holds {before['requested']:,} items of the task {task.name}. "
            "Leave out --items, or work in a copy of the folder without tasks.parquet."
            if count != before["requested"]
            else f"The task {task.name} now draws other trials than those in {study.folder.path}. "
            "Give a changed task a new name, and draw all that is random from `seed`."
        )
    entry = {"title": task.title, "intro": intro, **asdict(wording), "edit_at": task.edit_at, "requested": count}
    document = test.name if trials.document.text == test.text else f"tasks/{task.name}"
    return Prepared(task.name, trials, entry | {"document": document, "sha256": digest})


def _job(study: Study, task: Prepared, variants: list[Variant], directions: np.ndarray) -> Job:
    edits = [_edits(variant, directions, task.entry["edit_at"], study.settings.seed) for variant in variants]
    # The scheduler batches trials by the length of these two columns.
    shown = task.trials.table[["option_a", "option_b"]].set_axis(["segment_a", "segment_b"], axis="columns")
    passes = 1 + extra_passes(study, edits)
    arguments = {"questions": task.trials.questions, "variants": edits}
    name, source = (
        f"task {task.name} {task.entry['sha256']} {variants}",
        study.source(task.trials.document, task.entry["intro"]),
    )
    return Job(name, source, _ask, shown.assign(trial=range(len(shown))), arguments, passes, len(variants))


def _edits(variant: Variant, directions: np.ndarray, at: str | None, seed: int) -> list[Scale]:
    edits = []
    for head in filter(None, variant.heads.split(",")):
        direction = directions[parse_head(head)]
        if variant.direction == "random":
            direction = interventions.random_direction(seed, head, len(direction))
        edits.append(Scale(head, direction, variant.alpha, at=at))
    return edits


def _ask(memory: Memory, trials: pd.DataFrame, questions: list[Question], variants: list[list[Scale]]) -> Arrays:
    return ask_variants(memory, [questions[trial] for trial in trials["trial"]], variants)


def _store(study: Study, task: Prepared, variants: list[Variant], logp: np.ndarray) -> None:
    trials, test = task.trials, study.document(study.only("test"))
    if task.entry["document"] != test.name:
        study.folder.write_text(f"documents/{task.entry['document']}", trials.document.text)
    if trials.words_used < len(test):
        study.note(f"To fit the context, the task {task.name} uses the first {trials.words_used:,} {test.unit}.")
    if (items := len(trials.table) // 2) < task.entry["requested"]:
        study.note(f"The task {task.name} has room for {items:,} of the {task.entry['requested']:,} items.")
    study.folder.write_json("tasks", _entries(study) | {task.name: task.entry})
    rows = pd.concat(
        trials.table.assign(**variant._asdict(), **answers(logp[:, number])) for number, variant in enumerate(variants)
    )
    rows.insert(0, "task", task.name)
    study.append("tasks", rows, ["task", *Variant._fields, "item"])  # last: it marks the work as done
