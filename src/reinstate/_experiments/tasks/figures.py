"""The further tasks, unedited and with the temporal direction scaled."""

from collections.abc import Iterator

import pandas as pd

from reinstate._experiments.tasks.results import TaskResult, tasks
from reinstate._figures import charts
from reinstate._figures.charts import BLUE, GREY, INK, Look
from reinstate._figures.parts import Figure, Section, Table, cell, change_rows, forest_panel, row
from reinstate._figures.wording import name_heads
from reinstate._run.folder import RunFolder

_SERIES = {"none": "Unedited", "temporal": "Temporal direction", "random": "Random direction"}
_LOOKS = dict(zip(_SERIES.values(), (Look(INK, "square"), Look(BLUE), Look(GREY, "diamond")), strict=True))


def sections(run: RunFolder) -> Iterator[Section]:
    if results := list(tasks(run).values()):
        edits = dict.fromkeys((edit.heads, edit.alpha) for task in results for edit in task.edits)
        figures = [_figure(results, *edit, f"-{number}" if number > 1 else "") for number, edit in enumerate(edits, 1)]
        yield Section("tasks", "Further tasks", [_table(results), *figures])


def _figure(results: list[TaskResult], heads: str, alpha: float, suffix: str) -> Figure:
    rows = []
    for task in results:
        about = {"task": task.task, "items": task.items}
        if edits := [edit for edit in task.edits if (edit.heads, edit.alpha) == (heads, alpha)]:
            rows.append(row(task.accuracy, **about, heads="", alpha=1, direction="none", measure="accuracy"))
        for edit in edits:
            labels = about | {"heads": heads, "alpha": alpha, "direction": edit.direction}
            rows += [row(edit.accuracy, **labels, measure="accuracy"), *change_rows(edit, **labels)]
    data = pd.DataFrame(rows)
    drawn = data.assign(label=data["task"], series=data["direction"].map(_SERIES)).groupby("measure", sort=False)
    panels = [forest_panel(rows, _LOOKS, 180, 42, named=measure == "accuracy") for measure, rows in drawn]
    caption = (
        "Accuracy over both label orders, and edited minus unedited, with 95% intervals. Where the unedited model is "
        "at chance, an edit cannot show what the head does. The task presence is the content control: damage that it "
        "shares is damage to retrieval, and not only to order."
    )
    action = "Removing" if alpha == 0 else f"Scaling by {alpha:g}"
    title = f"{action} the temporal direction of {name_heads(heads)}"
    return Figure(f"tasks{suffix}", title, caption, data, charts.side_by_side(panels))


def _table(results: list[TaskResult]) -> Table:
    rows = [
        [each.task, each.title, f"{each.items:,}", cell(each.accuracy), cell(each.trial_accuracy)] for each in results
    ]
    columns = ("Task", "Question", "Items", "Accuracy by item", "by trial")
    return Table("The unedited model", columns, rows, "Chance is 0.5. Brackets hold 95% intervals.")
