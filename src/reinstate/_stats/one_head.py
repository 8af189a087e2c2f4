"""One head's order along a direction that was fitted elsewhere."""

from collections.abc import Iterable

import numpy as np

from reinstate._errors import InputError
from reinstate._seeds import stream
from reinstate._stats.dominance import Phases, percentile_interval, reinstatement_score, resample_scores
from reinstate._stats.heldout import NO_DOCUMENTS, Representations, check_representations
from reinstate._stats.intervals import Estimate
from reinstate._stats.kendall import kendall_tau
from reinstate._stats.probes import project


def tau_with_direction(
    heldout: Iterable[Representations], layer: int, head: int, direction: np.ndarray
) -> tuple[float, float]:
    """One head's (τ_enc, τ_ret) along `direction` [head_dim], averaged over the documents."""
    tau_enc, tau_ret = _mean_tau(_project_head(heldout, layer, head, direction))
    return float(tau_enc), float(tau_ret)


def scores_with_direction(
    heldout: Iterable[Representations], layer: int, head: int, direction: np.ndarray, seed: int
) -> dict[str, Estimate]:
    """As `tau_with_direction`, as `tau_enc`, `tau_ret` and `trs` with bootstrap intervals."""
    documents = _project_head(heldout, layer, head, direction)
    tau_enc, tau_ret = _mean_tau(documents)
    values = {"tau_enc": tau_enc, "tau_ret": tau_ret, "trs": reinstatement_score(tau_enc, tau_ret)}
    resampled = resample_scores(documents, stream(seed, "localize resamples"))
    segments = sum(len(position) for _, position in documents)
    return {key: percentile_interval(float(values[key]), draws[0], segments) for key, draws in resampled.items()}


def _project_head(heldout: Iterable[Representations], layer: int, head: int, direction: np.ndarray) -> list[Phases]:
    documents = []
    for arrays in heldout:
        phases = {phase: arrays[phase][:, layer, head].copy()[:, None, None] for phase in ("encoding", "retrieval")}
        position = arrays["position"].copy()
        del arrays  # before the next one loads
        check_representations(phases | {"position": position}, (1, 1, len(direction)))
        documents.append((np.stack([project(v, direction[None, None])[0] for v in phases.values()]), position))
    if not documents:
        raise InputError(NO_DOCUMENTS)
    return documents


def _mean_tau(documents: list[Phases]) -> np.ndarray:
    return np.mean([kendall_tau(projections[:, 0], position) for projections, position in documents], axis=0)
