"""People beside the model, trial for trial in the label order that each person saw."""

import numpy as np
import pandas as pd

from reinstate._results.sample import Sample, Section
from reinstate._stats import Dependence, paired_difference


def humans_section(table: pd.DataFrame | None, info: Section | None) -> Section | None:
    if table is None or table.empty:
        return None
    table = table.astype({"correct": np.float64, "model_correct": np.float64})
    starts, lengths = table[["position_a", "position_b"]], table["segment_words"]
    # With one participant there is no variation between people to allow for: the intervals are that person's.
    groups = [table["participant"]] if table["participant"].nunique() > 1 else []
    people = Sample(table, Dependence.of_segments(starts, lengths, groups=groups))
    model = Sample(table, Dependence.of_segments(starts, lengths))
    bins = zip(people.by_distance(), model.by_distance(), strict=True)
    return {
        **_comparison(people, model),
        "people_trend": people.trend("correct"),
        "model_trend": model.trend("model_correct"),
        "by_distance": [limits | _comparison(theirs, its) for (limits, theirs), (_, its) in bins],
        "unusable": len(info["unusable"]) if info else None,
        "beyond_context": sum(part["judgments"] for part in info["beyond_context"]) if info else None,
    }


def _comparison(people: Sample, model: Sample) -> Section:
    return {
        "judgments": len(people),
        "participants": int(people.rows["participant"].nunique()),
        "pairs": int(people.rows["pair"].nunique()),
        "people": people.share("correct"),
        "model": model.share("model_correct"),
        "model_minus_people": paired_difference(
            people["model_correct"], people["correct"], people.dependence, shares=True
        ),
    }
