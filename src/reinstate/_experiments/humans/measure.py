"""Runs the model on the pairs that people judged, in the order that they saw."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from reinstate._errors import InputError
from reinstate._experiments.behaviour.results import main_condition
from reinstate._progress import tell
from reinstate._prompts.fitting import prompt_tokens
from reinstate._prompts.segments import bin_columns, bin_edges
from reinstate._runner.asking import SHOWN, ask
from reinstate._runner.stimuli import fit_text, prompter_of
from reinstate._runner.study import Study
from reinstate._stats.sample import correctness
from reinstate._tables import Judgments, read_judgments
from reinstate._text import Document, load_source

_OURS = ["participant", "pair", "position_a", "position_b", "segment_words", "distance_words", "bin_low", "bin_high"]
_ROWS_SHOWN = 20


def humans(
    study: Study, file: Path, text: str | None, columns: dict[str, str], encoding: str | None, replace: bool
) -> None:
    look_up = partial(read_judgments, file, columns=columns, encoding=encoding)
    whole, read = _texts(study, load_source(text, encoding=encoding) if text else None)
    if text is None and main_condition(study) == "shuffled":
        shuffled = study.only("shuffled")
        if _usable(look_up, shuffled) > _usable(look_up, whole):
            whole = read = shuffled
    judgments = look_up(whole)
    digest = hashlib.sha256((whole.sha256 + judgments.table.to_json(orient="values")).encode()).hexdigest()
    before = study.json("humans") if study.has("humans.parquet", "humans.json") else None
    if before and before.get("sha256") != digest and not replace:
        raise InputError(
            f"{study.path} already holds other judgments, from {before['file']}. "
            "Put all judgments in one file and pass --replace, or use another run folder."
        )
    table = judgments.table.assign(segment_words=lambda rows: rows[["words_a", "words_b"]].max(axis="columns"))
    table["distance_words"] = (table["position_a"] - table["position_b"]).abs()
    document = _within_context(study, read, int(table["segment_words"].max()))
    seen = np.maximum(table["position_a"] + table["words_a"], table["position_b"] + table["words_b"]) <= len(document)
    if not seen.any():
        raise InputError(
            f"Every judged pair reaches beyond the {len(document):,} {whole.unit} that the model reads in this run. "
            "Use a run with a higher --max-tokens or --max-words, or a model with a longer context."
        )
    beyond = _binned(study, table[~seen], whole).groupby(["bin_low", "bin_high"]).size().reset_index(name="judgments")
    table = _with_pairs(_binned(study, table[seen], read), whole)
    for rows in ask(study, "Ordering people's pairs", document, table[SHOWN].drop_duplicates()):
        (study.path / "humans.parquet").unlink(missing_ok=True)  # never beside another file's counts
        counts = {
            "words_read": len(document),
            "judgments": judgments.rows_read,
            "unusable": judgments.unusable,
            "beyond_context": beyond.to_dict("records"),
        }
        study.write_json("humans", {"file": file.name, "sha256": digest, "document": whole.name, **counts})
        extent = f"{len(document):,} of its {len(whole):,} {whole.unit}"
        study.note(f"The judgments in {file.name} are scored against {whole.name}, and the model read {extent}.")
        study.write_table("humans", _with_model_answers(table.merge(rows, on=SHOWN, how="left")))
    for fault in judgments.unusable[:_ROWS_SHOWN]:
        tell(f"Row {fault['row']} was not used: {fault['reason']}")
    if rest := [str(fault["row"]) for fault in judgments.unusable[_ROWS_SHOWN:]]:
        tell(f"Nor were rows {', '.join(rest)}; humans.json gives each reason.")


def _texts(study: Study, given: Document | None) -> tuple[Document, Document]:
    """The text to look segments up in, and the model's part of it: for the run's own text, what its trials saw."""
    for name in study.manifest.names("test"):
        whole = read = study.document(name)
        if study.has(f"documents/uncut/{name}.txt"):
            uncut = study.stored_document(f"uncut/{name}")
            whole = uncut if uncut.sha256 == study.manifest.documents[name].source_sha256 else read
        if given is None or given.text == whole.text:
            return whole, read
    if given is None:
        raise InputError(f"{study.path} has no test document. Name the text that people read with --text.")
    return given, given


def _usable(look_up: Callable[[Document], Judgments], text: Document) -> int:
    """Segments that cross the edge of a shuffled block stand in only one order of the text, and so tell which."""
    with suppress(InputError):
        return len(look_up(text).table)
    return 0


def _binned(study: Study, table: pd.DataFrame, text: Document) -> pd.DataFrame:
    """In the bins that the run's own pairs of this text have."""
    edges = bin_edges(len(text), study.settings.segment_words)
    return table.assign(**bin_columns(table["distance_words"].to_numpy(), edges))


def _within_context(study: Study, text: Document, segment_words: int) -> Document:
    """As much of the text as the run's token limit and the model's context allow beside these segments."""
    needs = partial(prompt_tokens, wording=study.wording, segment_words=segment_words)
    prompter, limit = prompter_of(study.settings, study.spec), study.settings.max_tokens or study.spec.context
    return fit_text(text, study.spec, prompter, needs, limit, "give shorter segments")[0]


def _with_pairs(table: pd.DataFrame, document: Document) -> pd.DataFrame:
    texts = {}
    for slot in "ab":
        places = zip(table[f"position_{slot}"], table[f"words_{slot}"], strict=True)
        texts[f"segment_{slot}"] = [document.passage(start, start + words) for start, words in places]
    positions = np.sort(table[["position_a", "position_b"]].to_numpy())
    return table.assign(**texts, pair=np.unique(positions, axis=0, return_inverse=True)[1].ravel())


def _with_model_answers(table: pd.DataFrame) -> pd.DataFrame:
    preference = (table["logp_a"] - table["logp_b"]).to_numpy()
    table = table.assign(
        model_answer=np.select([preference > 0, preference < 0], ["A", "B"], "tie"),
        model_correct=correctness(np.where(table["a_is_first"], preference, -preference)),
    )
    first = [*_OURS, "a_is_first", "response", "correct", "logp_a", "logp_b", "model_answer", "model_correct"]
    return table[[*first, *(column for column in table if column not in first)]]
