"""Asks each task unedited, with heads' temporal directions scaled, and with random ones."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import pandas as pd

from reinstate._api.edits import Scale
from reinstate._api.memory import Memory
from reinstate._engine.rope import check_one_regime
from reinstate._errors import InputError
from reinstate._experiments.intervene.measure import random_direction
from reinstate._experiments.tasks.catalogue import Task
from reinstate._experiments.tasks.results import UNEDITED
from reinstate._experiments.tasks.trials import Trials, draw_trials
from reinstate._prompts.question import Question
from reinstate._run.folder import Arrays
from reinstate._runner.asking import Variant, answered, log_probabilities, passes_of
from reinstate._runner.job import Job
from reinstate._runner.stimuli import source_of
from reinstate._runner.study import Study

_KEYS = ["task", "heads", "direction", "alpha"]


class _Prepared(NamedTuple):
    name: str
    trials: Trials
    entry: dict[str, Any]  # for tasks.json


def tasks(study: Study, chosen: Sequence[Task], heads: Sequence[str], items: int | None) -> None:
    """Named heads are edited together. Without `items` a task keeps its size, or takes the run's number of pairs."""
    edited, table = ",".join(study.checked_heads(heads or [study.top_head])), study.table_if_any("tasks")
    # Without its entry in tasks.json nothing says what a task's rows were asked, so they are made again.
    rows = [] if table is None else table[_KEYS].drop_duplicates().itertuples(index=False, name=None)
    done = {row for row in rows if row[0] in _entries(study)}
    finished = {name: _entries(study)[name] for name, *_ in done}
    edits = [("", UNEDITED, 1.0)]
    edits += [
        (edited, kind, alpha + 0.0) for alpha in sorted(set(study.settings.alphas)) for kind in ("temporal", "random")
    ]
    jobs = {}
    for task in [_prepared(study, each, items, finished.get(each.name)) for each in chosen]:
        if variants := [_variant(study, task, *edit) for edit in edits if (task.name, *edit) not in done]:
            jobs[_job(study, task, variants)] = task, variants
    for job, result in study.each(f"Asking {', '.join(task.name for task, _ in jobs.values())}", list(jobs)):
        task, variants = jobs[job]
        _store(study, task, answered(task.trials.table, result, variants))


def check(study: Study, chosen: Sequence[Task], heads: Sequence[str], items: int | None) -> None:
    study.checked_heads(heads)
    for task in chosen:
        _prepared(study, task, items, None)


def _entries(study: Study) -> dict[str, Any]:
    return study.json("tasks") if study.has("tasks.json") else {}


def _prepared(study: Study, task: Task, items: int | None, before: dict[str, Any] | None) -> _Prepared:
    settings, spec, test = study.settings, study.spec, study.only("test")
    count = items or (before["requested"] if before else settings.pairs or 1)
    wording, intro = task.wording or study.wording, task.intro or study.source(test).intro
    sizes = (count, settings.segment_words, settings.seed)
    prompter = spec.prompters.get(intro, settings.chat, settings.system, settings.think)
    trials = draw_trials(task, test, sizes, wording, prompter, spec.context and spec.context - settings.think)
    check_one_regime(spec.text_config, trials.prefix_tokens, trials.prompt_tokens)
    digest = hashlib.sha256(f"{trials.sha256}{intro}{task.edit_at}".encode()).hexdigest()
    if before and before["sha256"] != digest:
        raise InputError(
            f"{study.path} holds {before['requested']:,} items of the task {task.name}. "
            "Leave out --items, or work in a copy of the folder without tasks.parquet."
            if count != before["requested"]
            else f"The task {task.name} now draws other trials than those in {study.path}. "
            "Give a changed task a new name, and draw all that is random from `seed`."
        )
    entry = {"title": task.title, "intro": intro, **asdict(wording), "edit_at": task.edit_at, "requested": count}
    document = test.name if trials.document.text == test.text else f"tasks/{task.name}"
    return _Prepared(task.name, trials, entry | {"document": document, "sha256": digest})


def _variant(study: Study, task: _Prepared, heads: str, direction: str, alpha: float) -> Variant:
    edits = []
    for head in filter(None, heads.split(",")):
        along = random_direction(study, head) if direction == "random" else study.direction(head)
        edits.append(Scale(head, along, alpha, at=task.entry["edit_at"]))
    name = f"Variant(heads={heads!r}, direction={direction!r}, alpha={alpha!r})"
    return Variant(name, edits, {"heads": heads, "direction": direction, "alpha": alpha})


def _job(study: Study, task: _Prepared, variants: list[Variant]) -> Job:
    name = f"task {task.name} {task.entry['sha256']} [{', '.join(variant.name for variant in variants)}]"
    source = source_of(
        study.settings.model_copy(update={"intro": task.entry["intro"], "shots": 0}), task.trials.document
    )
    items = task.trials.table[["option_a", "option_b"]].assign(trial=range(len(task.trials.table)))
    arguments = {"questions": task.trials.questions, "edits": [variant.edits for variant in variants]}
    return Job(name, source, _ask, items, arguments, passes_of(study, variants), len(variants))


def _ask(memory: Memory, trials: pd.DataFrame, questions: list[Question], edits: list[list[Scale]]) -> Arrays:
    return log_probabilities(memory, [questions[trial] for trial in trials["trial"]], edits)


def _store(study: Study, task: _Prepared, rows: pd.DataFrame) -> None:
    trials, test = task.trials, study.only("test")
    if task.entry["document"] != test.name:
        study.write_document(task.entry["document"], trials.document)
    if study.settings.shots:
        study.note("The further tasks are asked without worked examples, which show the answers to another question.")
    if test.turns and not trials.document.turns:
        study.note(f"The task {task.name} rewrites the chat, and the model reads the result as one plain text.")
    if trials.words_used < len(test):
        study.note(f"To fit the context, the task {task.name} uses the first {trials.words_used:,} {test.unit}.")
    if (items := len(trials.table) // 2) < task.entry["requested"]:
        study.note(f"The task {task.name} has room for {items:,} of the {task.entry['requested']:,} items.")
    if task.name not in _entries(study) and (table := study.table_if_any("tasks")) is not None:
        study.write_table("tasks", table[table["task"] != task.name])
    study.write_json("tasks", _entries(study) | {task.name: task.entry})
    rows.insert(0, "task", task.name)
    study.append("tasks", rows, [*_KEYS, "item"])  # last: it marks the work as done
