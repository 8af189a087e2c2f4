"""Reads each text alone, with no instruction or template, and scores its values as completions of the statement.

A cue's *time* is the head's mean projection over the cue's tokens. The edits are built from a text's six times, and act
on the cue's tokens, or on all tokens where there is no cue. Each text has its own random directions.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from reinstate._api.edits import Add, Edit, Scale
from reinstate._api.memory import Memory
from reinstate._experiments.recall import STEPS
from reinstate._experiments.recall.results import LOGP, completes_the_statement
from reinstate._experiments.recall.texts import VALUES, Text, fitting_text, shortest_nouns
from reinstate._prompts.continuation import Continuation
from reinstate._prompts.encoder import Encoder
from reinstate._prompts.question import escaped
from reinstate._prompts.template import leading_tokens
from reinstate._run.folder import Arrays
from reinstate._runner.job import Job
from reinstate._runner.study import Study
from reinstate._seeds import stream

_FIRST_TEXTS = 2  # the step ends after these if the model gives no stated value at all
_DIAL_CUES = 2
_TABLES = [file.removesuffix(".parquet") for file in STEPS[0].files]


class Condition(NamedTuple):
    heads: str  # joined by commas
    edit: str
    forged: int | None = None  # the statement whose time is forged


class Block(NamedTuple):
    """Each of the cues is asked under each of the conditions."""

    cues: Sequence[int | None]  # None asks with no cue
    conditions: list[Condition]


_UNEDITED = Condition("", "unedited")


def recall(study: Study) -> None:
    """The first texts are stored with the rest, so that a stopped run gives no verdict on them alone."""
    has_run = STEPS[0].is_done(study)
    with ExitStack() as resumable:
        if has_run:
            tables = {name: study.table(name) for name in _TABLES}
        else:
            tables = resumable.enter_context(_measured(study, range(_FIRST_TEXTS)))
        numbers = range(len(tables["recall_texts"]), study.settings.recall_texts)
        if numbers and completes_the_statement(tables["recall"]):
            more = resumable.enter_context(_measured(study, numbers))
            tables = {name: pd.concat([tables[name], more[name]]) for name in _TABLES}
        elif has_run:
            return
        with study.together():
            for name, table in tables.items():
                study.write_table(name, table)


def nouns_for(tokenizer: Any) -> list[str]:
    return shortest_nouns(lambda nouns: list(map(len, tokenizer(nouns, add_special_tokens=False)["input_ids"])))


@contextmanager
def _measured(study: Study, numbers: range) -> Iterator[dict[str, pd.DataFrame]]:
    texts = _draw(study, numbers)
    reinstating = study.checked_heads(study.table("heads").query("reinstates")["head"])
    groups = [study.top_head, ",".join(reinstating)] if len(reinstating) > 1 else [study.top_head]
    arguments = {
        "groups": groups,
        "directions": {head: study.direction(head) for head in groups[-1].split(",")},
        "seed": study.settings.seed,
        "rope": not study.settings.no_rope,
    }
    passes = STEPS[0].passes(study.manifest) / study.manifest.settings.recall_texts
    trials = len(_trials(0, groups))
    job = Job("recall", study.source(None), _measure, texts, arguments, passes, trials)
    with study.all_of("Cueing recall", job) as [result]:
        answers = pd.DataFrame([trial for number in numbers for trial in _trials(number, groups)])
        answers[LOGP] = result["answers"].reshape(-1, VALUES)
        costs = pd.DataFrame([{"text": text, **each._asdict()} for text in numbers for each in _costed(text, groups)])
        costs["loss"] = result["losses"].ravel()
        yield {
            "recall": answers.astype({"cue": "Int64", "forged": "Int64"}),
            "recall_cost": costs.astype({"forged": "Int64"}),
            "recall_texts": texts,
        }


def _draw(study: Study, numbers: range) -> pd.DataFrame:
    encoder = Encoder(study.spec.tokenizer)
    nouns = nouns_for(study.spec.tokenizer)
    room = study.spec.context or math.inf

    def tokens_in(text: str) -> int:
        return len(encoder.encode([text]).ids)

    return pd.DataFrame([fitting_text(number, study.settings.seed, nouns, tokens_in, room) for number in numbers])


def _blocks(number: int, groups: list[str]) -> list[Block]:
    """The dial has twelve conditions, so it gets only some of the cues, which change from text to text."""

    def conditions(*edits: str, times: Sequence[int | None] = (None,)) -> list[Condition]:
        return [Condition(heads, edit, time) for heads in groups for edit in edits for time in times]

    step = VALUES // _DIAL_CUES
    return [
        Block(range(VALUES), [_UNEDITED, *conditions("levelled", "reversed", "random")]),
        Block(range(number % step, VALUES, step), conditions("forged", "forged_random", times=range(VALUES))),
        Block([None], [_UNEDITED, *conditions("forward", "forward_random")]),
    ]


def _trials(number: int, groups: list[str]) -> list[dict[str, Any]]:
    """What each of a text's answers belongs to, in the order of `_measure`."""
    return [
        {"text": number, "cue": cue, **condition._asdict()}
        for block in _blocks(number, groups)
        for condition in block.conditions
        for cue in block.cues
    ]


def _costed(number: int, groups: list[str]) -> list[Condition]:
    """The edits whose cost is measured. The forged time changes from text to text."""
    edits = {"levelled": None, "reversed": None, "random": None, "forged": number % VALUES, "forward": None}
    return [_UNEDITED, *(Condition(heads, edit, forged) for heads in groups for edit, forged in edits.items())]


def _measure(
    idle: Memory, texts: pd.DataFrame, groups: list[str], directions: dict[str, np.ndarray], seed: int, rope: bool
) -> Arrays:
    """answers: [texts, trials, values] log probabilities; losses: [texts, edits], in nats a token."""
    tokenizer = idle.lm.tokenizer
    encoder = Encoder(tokenizer)
    answers = []
    losses = []
    for text in map(Text._make, texts.itertuples(index=False)):
        memory = idle.lm.read(leading_tokens(tokenizer) + encoder.encode([text.content]).ids, rope=rope)
        codes = _codes(memory, text, directions, seed)
        scored = []
        for block in _blocks(text.text, groups):
            questions = [_question(text, cue) for cue in block.cues]
            scored.append(memory.ask_each(questions, _variants(block.conditions, codes)).to_numpy())
        answers.append(np.concatenate(scored))
        tokens = memory.likelihood_each(f" {text.ordinary}", _variants(_costed(text.text, groups), codes))
        losses.append(-tokens.groupby("variant")["logp"].mean().to_numpy())
    return {"answers": np.stack(answers), "losses": np.stack(losses)}


def _question(text: Text, cue: int | None) -> Continuation:
    labels = [f" {value}" for value in text.stated]
    opening = escaped(text.opening)
    if cue is None:
        return Continuation(f" {opening}", labels)
    return Continuation(f" {{cue}} {opening}", labels, cue=text.cues[cue])


class _Code(NamedTuple):
    """One head's time code in one text."""

    head: str
    direction: np.ndarray  # [head_dim]
    control: np.ndarray  # [head_dim], random and of unit length
    times: np.ndarray  # [cues]

    def edit(self, name: str, forged: int | None) -> Edit:
        """A name that ends in "random" makes the same change along the control direction."""
        along = self.control if name.endswith("random") else self.direction
        middle = float(self.times.mean())
        if name.startswith("forward"):
            return Add(self.head, (self.times[-1] - middle) * along)
        centre = middle if forged is None else float(self.times[forged])
        return Scale(self.head, self.direction, -1 if name == "reversed" else 0, centre=centre, along=along)


def _codes(memory: Memory, text: Text, directions: dict[str, np.ndarray], seed: int) -> dict[str, _Code]:
    recording = memory.record([_question(text, cue) for cue in range(VALUES)], list(directions))
    codes = {}
    for head, padded in directions.items():
        outputs = recording[head][:, 0].numpy()  # [cues, head_dim]
        direction = padded[: outputs.shape[1]]
        control = stream(seed, f"recall control {head} {text.text}").normal(size=len(direction))
        codes[head] = _Code(head, direction, control / np.linalg.norm(control), outputs @ direction)
    return codes


def _variants(conditions: list[Condition], codes: dict[str, _Code]) -> dict[Any, list[Edit]]:
    """By their place in `conditions`."""
    return {
        place: [codes[head].edit(edit, forged) for head in heads.split(",") if head]
        for place, (heads, edit, forged) in enumerate(conditions)
    }
