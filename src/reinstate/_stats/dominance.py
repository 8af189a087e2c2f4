"""The temporal reinstatement score, and how sure its winner is when segments are resampled."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from reinstate._stats.heldout import HeldOut
from reinstate._stats.intervals import Estimate, estimate
from reinstate._stats.kendall import resampled_tau

RESAMPLES = 1000
CONTENDERS = 512  # only the leading heads are resampled: the rest are too far behind to unseat a dominant one
DOMINANT_RATIO = 1.5
DOMINANT_SHARE = 0.95

Phases = tuple[np.ndarray, np.ndarray]  # one document's projections [phases, heads, segments] and position [segments]


def reinstatement_score(tau_enc: np.ndarray, tau_ret: np.ndarray) -> np.ndarray:
    return np.sign(np.minimum(tau_enc, tau_ret)) * np.abs(tau_enc * tau_ret) + 0.0  # the sum turns -0.0 into 0.0


def dominance(heads: pd.DataFrame, documents: list[HeldOut], rng: np.random.Generator) -> dict[str, Any]:
    """The top head by TRS with its intervals, its runner-up, and whether it dominates."""
    leading = np.argsort(-heads["trs"].to_numpy(), kind="stable")[:CONTENDERS]
    top = heads.iloc[leading[0]]
    runner_up = heads.iloc[leading[1]] if len(leading) > 1 else None
    resampled = resample_scores([_phases(document, leading) for document in documents], rng)
    scores = resampled["trs"]  # [contenders, resamples]
    first_share = float((scores[0] > scores[1:].max(axis=0, initial=-np.inf)).mean())
    far_ahead = runner_up is None or top["trs"] >= DOMINANT_RATIO * runner_up["trs"]
    segments = sum(len(document.position) for document in documents)
    return {
        "top": {
            "head": str(top["head"]),
            **{key: percentile_interval(top[key], draws[0], segments) for key, draws in resampled.items()},
            "attention_mass": _mass_interval([document.attention_mass[leading[0]] for document in documents]),
            "uniform_mass": float(top["uniform_mass"]),
            "tau_document": float(top["tau_document"]),
            "significant": bool(top["significant"]),
            "reinstates": bool(top["reinstates"]),
        },
        "runner_up": None if runner_up is None else {"head": str(runner_up["head"]), "trs": float(runner_up["trs"])},
        "ratio": float(top["trs"] / runner_up["trs"]) if runner_up is not None and runner_up["trs"] > 0 else None,
        "first_share": first_share,
        "resamples": RESAMPLES,
        "dominant": bool(top["reinstates"] and far_ahead and first_share >= DOMINANT_SHARE),
    }


def resample_scores(documents: list[Phases], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """τ in each phase and TRS, each [heads, resamples], with segments redrawn within each document."""
    taus = []
    for projections, position in documents:
        counts = rng.multinomial(len(position), np.full(len(position), 1 / len(position)), RESAMPLES)
        taus.append(resampled_tau(projections.reshape(-1, len(position)), position, counts))
    tau_enc, tau_ret = np.split(np.mean(taus, axis=0), 2)
    return {"tau_enc": tau_enc, "tau_ret": tau_ret, "trs": reinstatement_score(tau_enc, tau_ret)}


def percentile_interval(value: float, draws: np.ndarray, segments: int) -> Estimate:
    low, high = np.quantile(draws, [0.025, 0.975])
    # Resampling a perfect order only repeats it, so leave room for a few stray segments that were not drawn.
    with_strays = value * max(1 - 4 / segments, 0)
    return estimate(value, min(low, value, with_strays), max(high, value, with_strays))


def _phases(document: HeldOut, heads: np.ndarray) -> Phases:
    return np.stack([document.projections[key][heads] for key in ("tau_enc", "tau_ret")]), document.position


def _mass_interval(masses: list[np.ndarray]) -> Estimate:
    value = float(np.mean([mass.mean() for mass in masses]))
    error = np.sqrt(sum(mass.var(ddof=1) / len(mass) for mass in masses)) / len(masses)
    half = stdtrit(sum(len(mass) - 1 for mass in masses), 0.975) * error
    return estimate(value, max(value - half, 0), max(min(value + half, 1), value))
