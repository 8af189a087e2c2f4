"""Which heads carry order? Records R_enc and R_ret on each document, then scores every head."""

import numpy as np
import pandas as pd

from reinstate._api.memory import Memory
from reinstate._prompts.segments import disjoint_starts, partners, segments
from reinstate._prompts.sort import Wording, questions_of
from reinstate._seeds import stream
from reinstate._stats import localize
from reinstate._store.partial import Arrays
from reinstate._study.study import Study
from reinstate._study.work.job import Job


def run(study: Study) -> pd.DataFrame:
    """Returns the heads, best first."""
    folder = study.folder
    if not folder.has("heads.parquet"):
        names = [study.only("fit"), *study.names("heldout")]
        if not folder.has("segments.parquet"):
            folder.write_table("segments", pd.concat([_draw(study, name) for name in names]))
        arguments = {"wording": study.wording, "layers": study.layers}
        jobs = {
            Job("record", study.source(study.document(name)), _record, trials_on(study, name), arguments, 1.2): name
            for name in names
            if not folder.has(f"representations/{name}.safetensors")
        }
        title = "Localising" + ", RoPE off" * study.settings.no_rope + ", random weights" * study.settings.random_init
        for job, arrays in study.each(title, list(jobs)):
            for key in ("retrieval", "retrieval_document", "attention_mass", "uniform_mass"):
                arrays[key] = mean_over_slots(arrays[key], job.items)
            position = job.items["position_a"].to_numpy(np.int64)
            folder.write_tensors(f"representations/{jobs[job]}", arrays | {"position": position})
            arrays.clear()  # gigabytes, at the size of a large model
        heldout = (folder.representations(name) for name in names[1:])
        found = localize(folder.representations(names[0]), heldout, study.settings.seed)
        folder.write_tensors("directions", found.directions)
        folder.write_json("localization", found.info)
        folder.write_table("heads", found.heads)  # last: it marks the step as done
    return study.table("heads").sort_values("trs", ascending=False, kind="stable")


def top_head(study: Study) -> str:
    run(study)
    return (study.folder.json("localization") or {})["top"]["head"]


def retrieval_directions(study: Study) -> np.ndarray:
    """[layers, heads, head_dim]."""
    run(study)
    return (study.folder.directions() or {})["retrieval"]


def trials_on(study: Study, name: str) -> pd.DataFrame:
    """Trial i shows segment i as A and its `partner` as B, so each segment is shown once in each slot."""
    table = study.table("segments")
    table = table[table["document"] == name]
    partner = partners(len(table), stream(study.settings.seed, f"partners {study.document(name).sha256}"))
    texts, positions = table["text"].to_numpy(), table["position"].to_numpy()
    return pd.DataFrame(
        {
            "segment_a": texts,
            "segment_b": texts[partner],
            "position_a": positions,
            "position_b": positions[partner],
            "partner": partner,
        }
    )


def mean_over_slots(values: np.ndarray, trials: pd.DataFrame) -> np.ndarray:
    """[trials, (A, B), ...] to [segments, ...]."""
    mean = values[np.argsort(trials["partner"].to_numpy()), 1]
    mean += values[:, 0]
    mean /= 2
    return mean


def _draw(study: Study, name: str) -> pd.DataFrame:
    settings, document = study.settings, study.document(name)
    count = min(settings.segments, len(disjoint_starts(document, settings.segment_words)))
    drawn = segments(document, count, settings.segment_words, settings.seed)
    return pd.DataFrame(
        {
            "document": name,
            "role": study.manifest["documents"][name]["role"],
            "segment": range(count),
            "position": [passage.start for passage in drawn],
            "text": [passage.text for passage in drawn],
        }
    )


def _record(memory: Memory, trials: pd.DataFrame, wording: Wording, layers: int) -> Arrays:
    questions = questions_of(trials, memory.document, wording)
    recording = memory.record(questions, spans=["a", "b"])
    passages = [question.fields["a"] for question in questions]
    return {
        "encoding": memory.values(passages).unflatten(1, (layers, -1)).numpy(),  # type: ignore[arg-type]
        "retrieval": recording.output.unflatten(2, (layers, -1)).numpy(),
        "retrieval_document": recording.from_document.unflatten(2, (layers, -1)).numpy(),
        "attention_mass": recording.attention_mass.unflatten(2, (layers, -1)).numpy(),
        "uniform_mass": recording.uniform_mass.numpy(),
    }
