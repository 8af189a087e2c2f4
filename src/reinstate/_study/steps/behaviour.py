"""Can the unedited model order the test pairs: in the intact text, in the shuffled one, and without a text?"""

import pandas as pd

from reinstate._prompts.segments import pairs
from reinstate._prompts.sort import trials_of
from reinstate._study.steps.asking import answers, asking_job
from reinstate._study.study import Study
from reinstate._text import Document

_TITLES = {"intact": "Ordering", "shuffled": "Ordering, shuffled", "no_document": "Ordering, no document"}


def has_run(study: Study, condition: str) -> bool:
    trials = study.folder.table("trials")
    return trials is not None and bool((trials["condition"] == condition).any())


def document_of(study: Study, condition: str) -> Document:
    return study.document(study.only("shuffled" if condition == "shuffled" else "test"))


def run(study: Study, condition: str) -> pd.DataFrame:
    """Returns the condition's trials."""
    if not has_run(study, condition):
        settings, document = study.settings, document_of(study, condition)
        count = settings.pairs or 0
        if condition == "no_document":  # the very pairs that were asked with the text
            trials = run(study, "intact")
        else:
            trials = trials_of(pairs(document, count, settings.segment_words, settings.seed))
        first = count * list(_TITLES).index(condition)
        trials = trials.assign(pair=trials["pair"] + first, trial=trials["trial"] + 2 * first, condition=condition)
        job = asking_job(study, None if condition == "no_document" else document, trials)
        with study.all_of(_TITLES[condition], [job]) as [result]:
            study.append("trials", trials.assign(**answers(result["logp"][:, 0])), ["trial"])
    trials = study.table("trials")
    return trials[trials["condition"] == condition].reset_index(drop=True)
