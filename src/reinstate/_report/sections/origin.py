"""The trained model beside itself with RoPE off, and with random weights."""

from typing import Any

import pandas as pd

from reinstate._report import charts, maps
from reinstate._report.parts import Figure, Section, Table
from reinstate._report.rows import cell, with_tips
from reinstate._report.run import Run
from reinstate._report.style import looks_for

_MODELS = {"trained": "Trained", "no_rope": "RoPE off", "random_init": "Random weights"}
_SCORES = {"tau_enc": maps.TAU_ENC, "tau_ret": maps.TAU_RET, "trs": "TRS"}


def origin_section(run: Run) -> Section | None:
    origin = run.summary["origin"]
    if not origin or run.summary["variant"]:  # a variant alone is what the other sections show
        return None
    models = {key: origin[key] for key in _MODELS if origin[key]}
    names = _MODELS | ({"trained": "Original"} if run.never_trained else {})
    parts = [_all_heads(run, models, names), _table(models, names), _original_head(models)]
    return Section("origin", "Where the code comes from", [part for part in parts if part])


def _all_heads(run: Run, models: dict[str, Any], names: dict[str, str]) -> Figure | None:
    folders = {key: run.folder if key == "trained" else run.folder.child(key.replace("_", "-")) for key in models}
    tables = {key: heads for key, folder in folders.items() if folder and (heads := folder.table("heads")) is not None}
    if not tables:
        return None
    columns = ["head", *_SCORES, "significant", "reinstates"]
    data = pd.concat([heads[columns].assign(model=names[key]) for key, heads in tables.items()], ignore_index=True)
    panels = []
    for key, heads in tables.items():
        rows = maps.with_standing(heads)
        # A click opens the trained model's plots, so only its heads' tips are bare names.
        tips = [
            row.head if key == "trained" else f"{names[key]}, {row.head}: τ {row.tau_enc:z.2f} and {row.tau_ret:z.2f}"
            for row in rows.itertuples()
        ]
        extent = data[["tau_enc", "tau_ret"]]
        marks = maps.tau_layers(rows.assign(tip=tips), models[key]["thresholds"], models[key]["top_head"], extent)
        panels.append(charts.panel(names[key], marks, 205, 205))
    caption = "Localisation repeated on the same segments, with directions fitted anew. Each panel names its top head."
    return Figure("origin", "RoPE off and random weights", caption, data, charts.side_by_side(panels))


def _table(models: dict[str, Any], names: dict[str, str]) -> Table:
    rows = [
        [
            names[key],
            found["top_head"],
            *(cell(found[score], level=0) for score in _SCORES),
            *(f"{found[heads]:,}" for heads in ("significant_heads", "reinstating_heads")),
        ]
        for key, found in models.items()
    ]
    columns = ("Model", "Top head", *_SCORES.values(), "Significant heads", "Reinstating heads")
    return Table("Each model's top head", columns, rows, "Brackets hold 95% intervals.")


def _original_head(models: dict[str, Any]) -> Figure | None:
    if not (original := models.get("no_rope", {}).get("original_head")):
        return None
    versions = {
        "With RoPE": models["trained"],
        "RoPE off, frozen direction": original["frozen"],
        "RoPE off, refitted direction": original["refitted"],
    }
    data = pd.DataFrame(
        {"head": original["head"], "series": name, "measure": score} | found[score]
        for name, found in versions.items()
        if found
        for score in _SCORES
    )
    rows = with_tips(data, [f"{r.series}, {_SCORES[str(r.measure)]}" for r in data.itertuples()])
    rows = rows.assign(label=rows["measure"].map(_SCORES))
    y = maps.tau_axis("value", "Score", data[["value", "low"]].astype(float))
    x = charts.category("label", f"Measure of order in {original['head']}", _SCORES.values(), 420)
    marks = charts.estimates(rows, x, y, looks_for(data["series"]), linked=False, dodge=14)
    caption = (
        "The original model's top head, along the direction that was fitted with RoPE (frozen) and along one fitted "
        "without it. Bars are 95% intervals."
    )
    if not original["frozen"]:
        caption += " The frozen direction and the intervals with RoPE off need no-rope/representations/, which is gone."
    chart = charts.panel(None, [*charts.level(0, "chance"), *marks], 420, 190)
    return Figure("origin-top-head", f"{original['head']} with RoPE off", caption, data, chart)
