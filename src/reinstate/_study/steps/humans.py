"""Runs the model on the pairs that people judged, in the order that they saw."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

from reinstate._errors import InputError
from reinstate._prompts.segments import bin_columns, bin_edges
from reinstate._stats import score
from reinstate._study.steps.asking import SHOWN, answers, asking_job
from reinstate._study.stimuli import Stimuli
from reinstate._study.study import Study
from reinstate._tables import read_judgments
from reinstate._text import Document, load_source

_OURS = ["participant", "pair", "position_a", "position_b", "segment_words", "distance_words", "bin_low", "bin_high"]


def run(
    study: Study, file: Path, text: str | None, columns: dict[str, str], encoding: str | None, replace: bool
) -> None:
    whole, read = _texts(study, load_source(text, encoding=encoding) if text else None)
    judgments = read_judgments(file, whole, columns=columns, encoding=encoding)
    table = judgments.table
    digest = hashlib.sha256((whole.sha256 + table.to_json(orient="values")).encode()).hexdigest()
    before = study.folder.json("humans") if study.folder.has("humans.parquet") else None
    if before and before.get("sha256") != digest and not replace:
        raise InputError(
            f"{study.folder.path} already holds other judgments, from {before['file']}. "
            "Put all judgments in one file and pass --replace, or use another run folder."
        )
    words = table[["words_a", "words_b"]].max(axis="columns")
    document = _within_context(study, read, int(words.max()))
    distance = (table["position_a"] - table["position_b"]).abs()
    bins = bin_columns(distance.to_numpy(), bin_edges(len(whole), int(words.min())))
    table = table.assign(segment_words=words, distance_words=distance, **bins)
    seen = np.maximum(table["position_a"] + table["words_a"], table["position_b"] + table["words_b"]) <= len(document)
    if not seen.any():
        raise InputError(
            f"Every judged pair reaches beyond the {len(document):,} {whole.unit} that the model reads in this run. "
            "Use a run with a higher --max-tokens or --max-words, or a model with a longer context."
        )
    beyond = table[~seen].groupby(["bin_low", "bin_high"]).size().reset_index(name="judgments")
    table = _with_pairs(table[seen], whole)
    trials = table[SHOWN].drop_duplicates()
    with study.all_of("Ordering people's pairs", [asking_job(study, document, trials)]) as [result]:
        table = table.merge(trials.assign(**answers(result["logp"][:, 0])), on=SHOWN, how="left")
        (study.folder.path / "humans.parquet").unlink(missing_ok=True)  # never beside another file's counts
        counts = {
            "words_read": len(document),
            "judgments": judgments.rows_read,
            "unusable": judgments.unusable,
            "beyond_context": beyond.to_dict("records"),
        }
        study.folder.write_json("humans", {"file": file.name, "sha256": digest, "document": whole.name, **counts})
        extent = f"{len(document):,} of the {len(whole):,} {whole.unit} of {whole.name}"
        study.note(f"For the pairs in {file.name}, the model read {extent}.")
        study.folder.write_table("humans", _with_model_answers(table))


def _texts(study: Study, given: Document | None) -> tuple[Document, Document]:
    """The text to look segments up in, and the model's part of it: for the run's own text, what its trials saw."""
    if study.settings.steps == ("shuffled",) and given is None:
        return (study.document(study.only("shuffled")),) * 2
    for name in study.names("test"):
        read, uncut = study.document(name), study.folder.text(f"documents/uncut/{name}")
        whole = Document.from_text(uncut, name) if uncut else read
        if given is None or given.text == whole.text:
            return whole, read
    if given is None:
        raise InputError(f"{study.folder.path} has no test document. Name the text that people read with --text.")
    return given, given


def _within_context(study: Study, text: Document, segment_words: int) -> Document:
    """As much of the text as the run's token limit and the model's context allow beside these segments."""
    limit = study.settings.max_tokens or study.spec.context
    changes = {"max_tokens": limit, "max_words": None, "segment_words": segment_words}
    return Stimuli(study.settings.model_copy(update=changes), study.spec).fitted(text, shuffle=False)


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
        model_correct=score(np.where(table["a_is_first"], preference, -preference)),
    )
    first = [*_OURS, "a_is_first", "response", "correct", "logp_a", "logp_b", "model_answer", "model_correct"]
    return table[[*first, *(column for column in table if column not in first)]]
