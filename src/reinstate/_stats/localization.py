"""Find the heads that carry order.

1. Fit each head's direction and ridge probe, in each phase, on the fitting document.
2. Project each held-out document on them, and average Kendall's τ over the documents.
3. Permute the segments' order; the maximum over heads gives thresholds that hold for all heads together.
4. Resample the segments to see whether the top head stays first.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from reinstate._errors import InputError
from reinstate._heads import head_names
from reinstate._seeds import stream
from reinstate._stats.dominance import Dominance, dominance, reinstatement_score
from reinstate._stats.intervals import rank_agreement
from reinstate._stats.kendall import kendall_tau, permutation_thresholds
from reinstate._stats.probes import (
    NO_DOCUMENTS,
    HeldOut,
    Representations,
    check_representations,
    fit_probes,
    reduce_document,
)
from reinstate._stats.threads import map_in_threads

PERMUTATIONS = 1000
MASS_RATIO = 5  # a reinstating head puts at least this many times the uniform share of attention on the source
_TESTED = ("tau_enc", "tau_ret", "tau_document")


class LocalizationInfo(Dominance):
    """localization.json: what concerns all heads together."""

    heads: int
    segments: list[int]  # in each held-out document
    permutations: int
    thresholds: dict[str, float]
    significant_heads: list[str]  # highest TRS first
    reinstating_heads: list[str]
    ridge_agreement: dict[str, float | None]  # by phase


@dataclass(frozen=True)
class HeadScores:
    heads: pd.DataFrame  # heads.parquet
    directions: dict[str, np.ndarray]  # "encoding" and "retrieval": fp32 [layers, heads, head_dim], unit length
    info: LocalizationInfo


def localize(
    fit: Representations, heldout: Iterable[Representations], seed: int, present: np.ndarray | None = None
) -> HeadScores:
    """Score every head. Only one held-out document is held at a time.

    `present`, [layers, heads], says which heads exist, if not all do.
    """
    shape = fit["retrieval"].shape[1:]
    check_representations(fit, shape)
    present = np.ones(shape[:2], bool) if present is None else present
    fit = _without_padding(fit, present)
    encoding, retrieval = (fit_probes(fit[phase], fit["position"]) for phase in ("encoding", "retrieval"))
    documents = []
    for arrays in heldout:
        documents.append(reduce_document(_without_padding(arrays, present), encoding, retrieval))
        del arrays  # before the next one loads
    if not documents:
        raise InputError(NO_DOCUMENTS)
    thresholds = _thresholds(documents, stream(seed, "localize permutations"))
    heads = _heads_table(documents, thresholds, present)
    info = LocalizationInfo(
        heads=len(heads),
        segments=[len(document.position) for document in documents],
        permutations=PERMUTATIONS,
        thresholds=thresholds,
        significant_heads=_names_by_score(heads, "significant"),
        reinstating_heads=_names_by_score(heads, "reinstates"),
        ridge_agreement={
            "encoding": rank_agreement(heads["tau_enc_own"], heads["ridge_enc"]),
            "retrieval": rank_agreement(heads["tau_ret"], heads["ridge_ret"]),
        },
        **dict(dominance(heads, documents, stream(seed, "localize resamples"))),
    )
    directions = {"encoding": encoding.direction, "retrieval": retrieval.direction}
    by_phase = {phase: padded(each.reshape(len(heads), -1), present, 0) for phase, each in directions.items()}
    return HeadScores(heads, by_phase, info)


def padded(values: np.ndarray, present: np.ndarray, axis: int) -> np.ndarray:
    """Turns an axis of the heads that exist into [layers, heads], with zeros for the others."""
    shape = (*values.shape[:axis], *present.shape, *values.shape[axis + 1 :])
    if present.all():
        return values.reshape(shape)
    result = np.zeros(shape, values.dtype)
    np.moveaxis(result, (axis, axis + 1), (0, 1))[present] = np.moveaxis(values, axis, 0)
    return result


def _without_padding(arrays: Representations, present: np.ndarray) -> Representations:
    """Each head that exists counts as a layer of one head."""
    if present.all():
        return arrays
    return {key: array[:, present][:, :, None] if array.ndim > 2 else array for key, array in arrays.items()}


def _thresholds(documents: list[HeldOut], rng: np.random.Generator) -> dict[str, float]:
    """For each tested τ, the value that its maximum over heads exceeds in 5% of permutations."""
    orders = [rng.permuted(np.tile(document.position, (PERMUTATIONS, 1)), axis=1) for document in documents]
    values = [np.stack([document.projections[key] for key in _TESTED]) for document in documents]
    rank = (PERMUTATIONS + 1) // 20  # the observed order counts as one more permutation
    return dict(zip(_TESTED, permutation_thresholds(values, orders, rank), strict=True))


def _heads_table(documents: list[HeldOut], thresholds: dict[str, float], present: np.ndarray) -> pd.DataFrame:
    taus = map_in_threads(_observed_tau, documents)
    tau = {key: np.mean([document[key] for document in taus], axis=0) for key in taus[0]}
    # τ is discrete: one that equals its threshold must not pass it by rounding.
    passes = {key: tau[key] > threshold + 1e-12 for key, threshold in thresholds.items()}
    mass = np.mean([document.attention_mass.mean(axis=1) for document in documents], axis=0)
    uniform = np.mean([document.uniform_mass for document in documents])
    significant = passes["tau_enc"] & passes["tau_ret"]
    table = pd.DataFrame(
        {
            "head": head_names(present.sum(axis=1).tolist()),
            "layer": present.nonzero()[0],
            "index": present.nonzero()[1],
            **tau,
            "significant": significant,
            "reinstates": significant & (mass >= MASS_RATIO * uniform) & passes["tau_document"],
            "attention_mass": mass,
            "uniform_mass": uniform,
            "mean_projection": np.mean([document.mean_projection for document in documents], axis=0),
        }
    )
    table.insert(5, "trs", reinstatement_score(tau["tau_enc"], tau["tau_ret"]))
    return table


def _observed_tau(document: HeldOut) -> dict[str, np.ndarray]:
    return {key: kendall_tau(values, document.position) for key, values in document.projections.items()}


def _names_by_score(heads: pd.DataFrame, flag: str) -> list[str]:
    order = np.argsort(-heads["trs"].to_numpy(), kind="stable")
    return heads["head"].to_numpy()[order[heads[flag].to_numpy()[order]]].tolist()
