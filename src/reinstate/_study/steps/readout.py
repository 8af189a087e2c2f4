"""Orders the test pairs by the top head's projection alone."""

import numpy as np
import pandas as pd

from reinstate._api.memory import Memory
from reinstate._heads import parse_head
from reinstate._prompts.sort import Wording, questions_of
from reinstate._store.partial import Arrays
from reinstate._study.steps import behaviour, localization
from reinstate._study.steps.asking import SHOWN
from reinstate._study.study import Study
from reinstate._study.work.job import Job


def run(study: Study) -> None:
    if study.folder.has("readout.parquet"):
        return
    head = localization.top_head(study)
    direction = localization.retrieval_directions(study)[parse_head(head)]
    trials = behaviour.run(study, "intact")
    source = study.source(behaviour.document_of(study, "intact"))
    arguments = {"wording": study.wording, "head": head, "direction": direction}
    passes = 1 - study.passes_from(head) + 1 / study.layers  # the pass ends at the head's layer
    with study.all_of("Reading out", [Job(f"readout {head}", source, _project, trials[SHOWN], arguments, passes)]) as [
        result
    ]:
        in_order = np.where(trials[["a_is_first"]], result["projection"], result["projection"][:, ::-1])
        table = pd.DataFrame(in_order, columns=["projection_earlier", "projection_later"], dtype=np.float64)
        table = table.groupby(trials["pair"]).mean().reset_index()
        table.insert(1, "head", head)
        study.folder.write_table("readout", table)


def _project(memory: Memory, trials: pd.DataFrame, wording: Wording, head: str, direction: np.ndarray) -> Arrays:
    recording = memory.record(questions_of(trials, memory.document, wording), head, ["a", "b"])
    return {"projection": recording.output[:, :, 0].numpy() @ direction}
