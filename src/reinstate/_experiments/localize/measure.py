"""Records R_enc and R_ret on each document, then scores every head."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from reinstate._api.memory import Memory
from reinstate._prompts.segments import disjoint_starts, partners, segments
from reinstate._prompts.sort import Wording, questions_of
from reinstate._run.folder import Arrays
from reinstate._runner.job import Job
from reinstate._runner.study import Study
from reinstate._seeds import stream
from reinstate._stats import localization


def localize(study: Study) -> None:
    names = [study.only("fit").name, *study.manifest.names("heldout")]
    if not study.has("heads.parquet", "directions.safetensors", "localization.json"):
        record(study, names)
        vectors = (study.tensors(f"representations/{name}") for name in names)  # one at a time: each may be gigabytes
        found = localization.localize(next(vectors), vectors, study.settings.seed, study.manifest.model.present)
        study.write_tensors("directions", found.directions)
        study.write_json("localization", found.info)
        study.write_table("heads", found.heads)
    study.write_table("segments", pd.concat(_segments_of(study, name) for name in names))


def record(study: Study, names: Iterable[str]) -> None:
    """Writes the representations of those of these documents that have none."""
    arguments = {"wording": study.wording, "present": study.manifest.model.present}
    jobs = {
        Job("record", study.source(study.document(name)), _record, trials_on(study, name), arguments, 1.2): name
        for name in names
        if not study.has(f"representations/{name}.safetensors")
    }
    for job, arrays in study.each(", ".join(["Localising", *study.settings.changes]), list(jobs)):
        for key in ("retrieval", "retrieval_document", "attention_mass", "uniform_mass"):
            arrays[key] = mean_over_slots(arrays[key], job.items)
        position = job.items["position_a"].to_numpy(np.int64)
        study.write_tensors(f"representations/{jobs[job]}", arrays | {"position": position})
        arrays.clear()  # gigabytes, at the size of a large model


def trials_on(study: Study, name: str) -> pd.DataFrame:
    """Trial i shows segment i as A and its `partner` as B, so each segment is shown once in each slot."""
    table = _segments_of(study, name)
    partner = partners(len(table), stream(study.settings.seed, f"partners {study.document(name).sha256}"))
    texts, positions = table["text"].to_numpy(), table["position"].to_numpy()
    shown = {"segment_a": texts, "segment_b": texts[partner], "position_a": positions, "position_b": positions[partner]}
    return pd.DataFrame(shown).assign(partner=partner)


def mean_over_slots(values: np.ndarray, trials: pd.DataFrame) -> np.ndarray:
    """[trials, (A, B), ...] to [segments, ...]."""
    mean = values[np.argsort(trials["partner"].to_numpy()), 1]
    mean += values[:, 0]
    mean /= 2
    return mean


def _segments_of(study: Study, name: str) -> pd.DataFrame:
    if (stored := study.table_if_any("segments")) is not None:
        return stored[stored["document"] == name]
    settings, document = study.settings, study.document(name)
    count = min(settings.segments, len(disjoint_starts(document, settings.segment_words)))
    drawn = segments(document, count, settings.segment_words, settings.seed)
    return pd.DataFrame(
        {
            "document": name,
            "role": study.manifest.documents[name].role,
            "segment": range(count),
            "position": [passage.start for passage in drawn],
            "text": [passage.text for passage in drawn],
        }
    )


def _record(memory: Memory, trials: pd.DataFrame, wording: Wording, present: np.ndarray) -> Arrays:
    questions = questions_of(trials, memory.document, wording)
    recording = memory.record(questions, spans=["a", "b"])
    passages = [question.fields["a"] for question in questions]
    return {
        "encoding": localization.padded(memory.values(passages).numpy(), present, 1),  # type: ignore[arg-type]
        "retrieval": localization.padded(recording.output.numpy(), present, 2),
        "retrieval_document": localization.padded(recording.from_document.numpy(), present, 2),
        "attention_mass": localization.padded(recording.attention_mass.numpy(), present, 2),
        "uniform_mass": recording.uniform_mass.numpy(),
    }
