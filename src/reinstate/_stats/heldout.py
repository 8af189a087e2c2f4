"""Reduce a held-out document to its projections, so that its vectors need not stay in memory."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from reinstate._errors import InputError
from reinstate._stats.probes import Probes, project

Representations = Mapping[str, np.ndarray]  # the keys of representations/NAME.safetensors
NO_DOCUMENTS = "Localisation needs at least one held-out document. Name one with --heldout."


@dataclass(frozen=True)
class HeldOut:
    position: np.ndarray  # [segments]
    projections: dict[str, np.ndarray]  # by the column of heads.parquet that each gives: [heads, segments]
    attention_mass: np.ndarray  # [heads, segments]
    uniform_mass: float
    mean_projection: np.ndarray  # [heads]


def reduce_document(document: Representations, encoding: Probes, retrieval: Probes) -> HeldOut:
    check_representations(document, retrieval.direction.shape)
    direction = retrieval.direction
    enc, enc_own, ridge_enc = project(document["encoding"], direction, encoding.direction, encoding.ridge)
    ret, ridge_ret = project(document["retrieval"], direction, retrieval.ridge)
    drawn = project(document["retrieval_document"], direction)[0]
    # If the document's part is below the fp32 rounding of the head's output, its order is noise: set it to 0.
    drawn *= (np.ptp(drawn, axis=1) > np.finfo(np.float32).eps * np.ptp(ret, axis=1))[:, None]
    return HeldOut(
        position=document["position"].copy(),
        projections={
            "tau_enc": enc,
            "tau_ret": ret,
            "tau_enc_own": enc_own,
            "tau_document": drawn,
            "ridge_enc": ridge_enc,
            "ridge_ret": ridge_ret,
        },
        attention_mass=document["attention_mass"].reshape(enc.shape[1], -1).T.astype(np.float64),
        uniform_mass=float(document["uniform_mass"].mean(dtype=np.float64)),
        mean_projection=(document["retrieval"].mean(axis=0, dtype=np.float64) * direction).sum(axis=2).ravel(),
    )


def check_representations(document: Representations, shape: tuple[int, ...]) -> None:
    """Refuse arrays that are not finite, or not of the model's [layers, heads, head_dim]."""
    segments = len(document["position"])
    if len(np.unique(document["position"])) < 3:
        raise InputError("Localisation needs at least 3 segments in each document. Use a longer document.")
    shapes = dict.fromkeys(("encoding", "retrieval", "retrieval_document"), shape)
    for key, tail in (shapes | {"attention_mass": shape[:2], "uniform_mass": (), "position": ()}).items():
        if key not in document:
            continue
        if document[key].shape != (segments, *tail):
            raise ValueError(f"{key} has shape {document[key].shape}; expected {(segments, *tail)}.")
        if not all(np.isfinite(segment).all() for segment in document[key]):
            raise InputError(
                f"The recorded {key} holds values that are not finite. Run the model in bfloat16 or float32."
            )
