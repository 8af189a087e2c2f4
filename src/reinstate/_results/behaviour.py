"""How well the unedited model, and the top head's projection alone, order the pairs."""

import numpy as np
import pandas as pd

from reinstate._results.sample import Sample, Section
from reinstate._stats import mean_interval, paired_difference, score

CONDITIONS = ("intact", "shuffled", "no_document")
_THIRDS = ("early", "middle", "late")


def behaviour_section(samples: dict[str, Sample]) -> Section | None:
    if not samples:
        return None
    section: Section = dict.fromkeys(CONDITIONS) | {name: _condition(pairs) for name, pairs in samples.items()}
    if "no_document" in samples:
        section["no_document"]["document_gain"] = _document_gain(samples.get("intact"), samples["no_document"])
    return section


def readout_section(readout: pd.DataFrame | None, samples: dict[str, Sample]) -> Section | None:
    if readout is None or readout.empty:
        return None
    if readout["head"].nunique() > 1:
        raise ValueError("readout.parquet must hold one head.")
    rise = (readout["projection_later"] - readout["projection_earlier"]).to_numpy(dtype=np.float64)
    if not np.isfinite(rise).all():
        raise ValueError("readout.parquet holds projections that are not finite.")
    for condition, sample in samples.items():
        scores = pd.Series(score(rise), readout["pair"]).reindex(sample.rows.index).to_numpy()
        if condition == "no_document" or np.isnan(scores).all():
            continue
        pairs = sample.assign(readout=scores).where(~np.isnan(scores))
        return {
            "head": str(readout["head"].iloc[0]),
            "condition": condition,
            "pairs": len(pairs),
            "accuracy": pairs.share("readout"),
            "model_accuracy": pairs.share("accuracy"),
            "minus_model": paired_difference(pairs["readout"], pairs["accuracy"], pairs.dependence, shares=True),
            "trend": pairs.trend("readout"),
            "by_distance": [
                limits | {"pairs": len(part), "accuracy": part.share("readout")} for limits, part in pairs.by_distance()
            ],
        }
    return None


def answering(items: Sample) -> Section:
    """How the model answers, whether or not it is right."""
    probability = mean_interval(items["label_probability"], items.dependence)
    return {
        "share_a": items.share("share_a"),
        "label_probability": {key: x if x is None else min(max(x, 0.0), 1.0) for key, x in probability.items()},
        "mean_margin": mean_interval(items["margin"], items.dependence),
    }


def _condition(pairs: Sample) -> Section:
    # Where each segment's middle stands, from 0 to 1.
    earlier, later = (
        (pairs[column] + pairs["segment_words"] / 2) / pairs["document_words"]
        for column in ("position_earlier", "position_later")
    )
    pairs = pairs.assign(
        # The baseline knows where one segment stood, either at random, and calls it first if that is the first half.
        baseline=(score(0.5 - earlier) + score(later - 0.5)) / 2,
        third=np.minimum(3 * (earlier + later) / 2, 2).astype(int),
    )
    same_half = pairs.where(pairs["baseline"] == 0.5)
    return {
        "documents": int(pairs.rows["document"].nunique()),
        **_accuracies(pairs),
        **answering(pairs),
        "trend": pairs.trend("accuracy"),
        "minus_baseline": paired_difference(pairs["accuracy"], pairs["baseline"], pairs.dependence, shares=True),
        "same_half": _accuracies(same_half) | {"trend": same_half.trend("accuracy")} if len(same_half) else None,
        "by_distance": [limits | _accuracies(part) for limits, part in pairs.by_distance()],
        "by_distance_and_position": [
            limits | {"position": _THIRDS[third]} | _accuracies(part.where(part["third"] == third))
            for limits, part in pairs.by_distance()
            for third in np.unique(part["third"])
        ],
    }


def _accuracies(pairs: Sample) -> Section:
    return {
        "pairs": len(pairs),
        "accuracy": pairs.share("accuracy"),
        "trial_accuracy": pairs.share("trial_accuracy"),
        "position_baseline": pairs.share("baseline"),
    }


def _document_gain(intact: Sample | None, without: Sample) -> Section | None:
    """Accuracy with the text minus accuracy without. Pairs are matched by place, as their numbers differ."""
    if intact is None:
        return None
    place = ["position_earlier", "position_later"] + ["document"] * (intact.rows["document"].nunique() > 1)
    with_text = intact.rows.groupby(place, as_index=False, observed=True)["accuracy"].mean()
    scores = without.rows[place].merge(with_text, on=place, how="left")["accuracy"].to_numpy()
    if np.isnan(scores).all():
        return None
    pairs = without.assign(with_text=scores).where(~np.isnan(scores))
    return paired_difference(pairs["with_text"], pairs["accuracy"], pairs.dependence, shares=True)
