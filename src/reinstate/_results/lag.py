"""Attention and similarity by signed lag from the source, for the leading heads beside the control heads."""

import numpy as np
import pandas as pd

from reinstate._results.sample import Section
from reinstate._stats import LAGS, Dependence, lag_curve, lag_dependence, lag_effects

MEASURES = ("mass", "similarity")


def lag_section(table: pd.DataFrame | None, top_head: str | None, settings: Section) -> Section | None:
    if table is None or top_head not in set(table["head"]):
        return None
    # Only segments that have every lag, so that the text's two ends cannot tilt a curve.
    lags_held = table[table["head"] == top_head].groupby("position").size()
    positions = lags_held.index[lags_held == len(LAGS)].to_numpy()
    if len(positions) < 2:
        return None
    roles = table.drop_duplicates("head").set_index("head")["role"]
    leading = [head for head in roles.index[roles == "top"] if head != top_head]
    controls = list(roles.index[roles == "control"])
    dependence = lag_dependence(positions, settings["segment_words"])
    section = {
        "document": str(table["document"].iloc[0]),
        "segments": len(positions),
        "segment_words": settings["segment_words"],
        "control_heads": controls,
    }
    cells = pd.MultiIndex.from_product([roles.index, positions, LAGS])
    for measure in MEASURES:
        values = table.set_index(["head", "position", "lag"])[measure].reindex(cells).to_numpy(np.float64)
        by_head = dict(zip(roles.index, values.reshape(len(roles), len(positions), len(LAGS)), strict=True))
        control = np.mean([by_head[head] for head in controls], axis=0) if controls else None
        section[measure] = {
            "top": {"head": top_head} | _profile(by_head[top_head], dependence),
            "leading": [{"head": head} | _profile(by_head[head], dependence) for head in leading],
            "controls": None if control is None else _profile(control, dependence),
            "top_minus_controls": None if control is None else _profile(by_head[top_head] - control, dependence),
        }
    return section


def _profile(values: np.ndarray, dependence: Dependence) -> Section:
    """values: [segments, lags]."""
    return lag_effects(values, dependence) | {"by_lag": lag_curve(values, dependence)}
