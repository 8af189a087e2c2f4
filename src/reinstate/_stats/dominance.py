"""The temporal reinstatement score, and how sure its winner is when segments are resampled."""

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy.special import stdtrit

from reinstate._stats.intervals import Estimate
from reinstate._stats.kendall import kendall_tau, resampled_tau
from reinstate._stats.probes import HeldOut

RESAMPLES = 1000
CONTENDERS = 512  # only the leading heads are resampled: the rest are too far behind to unseat a dominant one
DOMINANT_RATIO = 1.5
DOMINANT_SHARE = 0.95

Phases = tuple[np.ndarray, np.ndarray]  # one document's projections [phases, heads, segments] and position [segments]


class Scores(BaseModel):
    tau_enc: Estimate
    tau_ret: Estimate
    trs: Estimate


class TopHead(Scores):
    head: str
    attention_mass: Estimate
    uniform_mass: float
    tau_document: float
    significant: bool
    reinstates: bool


class RunnerUp(BaseModel):
    head: str
    trs: float


class Dominance(BaseModel):
    top: TopHead
    runner_up: RunnerUp | None
    ratio: float | None  # of their TRS, if the runner-up's is positive
    first_share: float  # of the resamples
    resamples: int
    dominant: bool
    first_share_among_reinstating: float | None = None  # of the best such head; the first release did not keep it


def reinstatement_score(tau_enc: np.ndarray, tau_ret: np.ndarray) -> np.ndarray:
    return np.sign(np.minimum(tau_enc, tau_ret)) * np.abs(tau_enc * tau_ret) + 0.0  # the sum turns -0.0 into 0.0


def dominance(heads: pd.DataFrame, documents: list[HeldOut], rng: np.random.Generator) -> Dominance:
    """The top head by TRS with its intervals, its runner-up, and whether it dominates."""
    leading = np.argsort(-heads["trs"].to_numpy(), kind="stable")[:CONTENDERS]
    top = heads.iloc[leading[0]].to_dict()
    runner_up = RunnerUp(**heads.iloc[leading[1]].to_dict()) if len(leading) > 1 else None
    resampled = resample_scores([_phases(document, leading) for document in documents], rng)
    scores = resampled["trs"]  # [contenders, resamples]
    first_share, reinstating = _first_share(scores), scores[heads["reinstates"].to_numpy()[leading]]
    far_ahead = runner_up is None or top["trs"] >= DOMINANT_RATIO * runner_up.trs
    segments = sum(len(document.position) for document in documents)
    intervals = {key: _percentile_interval(top[key], draws[0], segments) for key, draws in resampled.items()}
    intervals["attention_mass"] = _mass_interval([document.attention_mass[leading[0]] for document in documents])
    return Dominance(
        top=TopHead(**top | intervals),
        runner_up=runner_up,
        ratio=top["trs"] / runner_up.trs if runner_up and runner_up.trs > 0 else None,
        first_share=first_share,
        resamples=RESAMPLES,
        dominant=bool(top["reinstates"] and far_ahead and first_share >= DOMINANT_SHARE),
        first_share_among_reinstating=_first_share(reinstating) if len(reinstating) else None,
    )


def _first_share(scores: np.ndarray) -> float:
    """How often the first of [heads, resamples] beats all the others."""
    return (scores[0] > scores[1:].max(axis=0, initial=-np.inf)).mean()


def scores_of_one_head(documents: list[Phases], rng: np.random.Generator) -> Scores:
    """Averaged over the documents, whose projections are [phases, 1, segments]."""
    tau_enc, tau_ret = np.mean([kendall_tau(projections[:, 0], position) for projections, position in documents], 0)
    values = {"tau_enc": tau_enc, "tau_ret": tau_ret, "trs": float(reinstatement_score(tau_enc, tau_ret))}
    resampled, segments = resample_scores(documents, rng), sum(len(position) for _, position in documents)
    return Scores(**{key: _percentile_interval(values[key], draws[0], segments) for key, draws in resampled.items()})


def resample_scores(documents: list[Phases], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """τ in each phase and TRS, each [heads, resamples], with segments redrawn within each document."""
    taus = []
    for projections, position in documents:
        counts = rng.multinomial(len(position), np.full(len(position), 1 / len(position)), RESAMPLES)
        taus.append(resampled_tau(projections.reshape(-1, len(position)), position, counts))
    tau_enc, tau_ret = np.split(np.mean(taus, axis=0), 2)
    return {"tau_enc": tau_enc, "tau_ret": tau_ret, "trs": reinstatement_score(tau_enc, tau_ret)}


def _percentile_interval(value: float, draws: np.ndarray, segments: int) -> Estimate:
    low, high = np.quantile(draws, [0.025, 0.975])
    # Every resample of a perfect order is perfect too, so allow at least for two segments out of place.
    with_strays = value * max(1 - 4 / segments, 0)
    return Estimate(value, min(low, value, with_strays), max(high, value, with_strays))


def _phases(document: HeldOut, heads: np.ndarray) -> Phases:
    return np.stack([document.projections[key][heads] for key in ("tau_enc", "tau_ret")]), document.position


def _mass_interval(masses: list[np.ndarray]) -> Estimate:
    value = float(np.mean([mass.mean() for mass in masses]))
    error = np.sqrt(sum(mass.var(ddof=1) / len(mass) for mass in masses)) / len(masses)
    half = stdtrit(sum(len(mass) - 1 for mass in masses), 0.975) * error
    return Estimate(value, max(value - half, 0), max(min(value + half, 1), value))
