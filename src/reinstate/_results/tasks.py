"""The further tasks: each one unedited, and what each edit did to it."""

import numpy as np
import pandas as pd

from reinstate._results.behaviour import answering
from reinstate._results.sample import Sample, Section
from reinstate._results.wording import CHANCE
from reinstate._stats import Dependence, choice_scores, difference_of_independent, paired_difference

REFERENCE, CONTENT_CONTROL = "sort", "presence"
UNEDITED = "none"


def tasks_section(table: pd.DataFrame | None, described: Section | None) -> list[Section] | None:
    """`described` is tasks.json. SORT comes first, and the content control last."""
    if table is None or table.empty:
        return None
    names = sorted(table["task"].unique(), key=lambda name: (name != REFERENCE, name == CONTENT_CONTROL, name))
    titles = {name: entry["title"] for name, entry in (described or {}).items()}
    entries = {
        name: {"task": name, "title": titles.get(name, name)} | _entry(table[table["task"] == name]) for name in names
    }
    for name, entry in entries.items():
        for edit in entry["edits"]:
            content = find_task_edit(entries.get(CONTENT_CONTROL), edit["heads"], edit["alpha"], edit["direction"])
            edit["minus_content"] = (
                difference_of_independent(edit["delta_accuracy"], content["delta_accuracy"])
                if content and name != CONTENT_CONTROL
                else None
            )
    return list(entries.values())


def find_task_edit(task: Section | None, heads: str, alpha: float, direction: str = "temporal") -> Section | None:
    wanted, edits = (heads, alpha, direction), task["edits"] if task else []
    return next((edit for edit in edits if (edit["heads"], edit["alpha"], edit["direction"]) == wanted), None)


def _entry(rows: pd.DataFrame) -> Section:
    plain = rows[rows["direction"] == UNEDITED]
    items = plain[plain["a_is_right"]].sort_values("item")
    dependence = Dependence.of_passages(items["starts"], items["stops"], items["group"])
    unedited = Sample(_scores(plain, items["item"]), dependence)
    edited = {
        (str(heads), float(alpha), str(direction)): Sample(_scores(part, items["item"]), dependence)
        for (heads, alpha, direction), part in rows[rows["direction"] != UNEDITED].groupby(
            ["heads", "alpha", "direction"]
        )
    }
    edits = []
    for (heads, alpha, direction), sample in edited.items():
        random = edited.get((heads, alpha, "random")) if direction == "temporal" else None
        edits.append(
            {"heads": heads, "alpha": alpha, "direction": direction, "accuracy": sample.share("accuracy")}
            | _differences(sample, unedited)
            | {"minus_random": _differences(sample, random) if random else None}
        )
    return {
        "items": len(unedited),
        "chance": CHANCE,
        "accuracy": unedited.share("accuracy"),
        "trial_accuracy": unedited.share("trial_accuracy"),
        **answering(unedited),
        "edits": edits,
    }


def _scores(rows: pd.DataFrame, items: pd.Series) -> pd.DataFrame:
    """A row for each of `items`, from one variant's trials."""
    a_is_right = rows["a_is_right"].to_numpy(np.bool_)
    as_a, as_b = (rows[side].set_index("item").loc[items] for side in (a_is_right, ~a_is_right))
    return pd.DataFrame(choice_scores(as_a, as_b))


def _differences(after: Sample, before: Sample) -> Section:
    return {
        f"delta_{key}": paired_difference(after[key], before[key], after.dependence, shares=key == "accuracy")
        for key in ("accuracy", "margin")
    }
