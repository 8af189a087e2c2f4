"""Contiguity and forward asymmetry, as contrasts among the lags of one segment."""

import numpy as np

from reinstate._stats.dependence import Dependence
from reinstate._stats.intervals import Estimate, estimate, mean_limits

LAGS = np.arange(-5, 6)

_FAR = (4, 5)
# A head that attends a token or two off its match spills into lag ±1, and cannot reach lag ±2.
_NEAR = {"": (1, 2), "_at_2": (2,)}
_RESOLUTION = 1e-6  # fp32 rounding of a share of attention or a cosine


def lag_dependence(positions: np.ndarray, segment_words: int) -> Dependence:
    """Link the segments that have any passage in common among their lags."""
    return Dependence.of_segments(positions, len(LAGS) * segment_words)


def lag_curve(values: np.ndarray, dependence: Dependence) -> list[Estimate]:
    """values: [segments, lags]. The mean at each lag."""
    limits = mean_limits(values, dependence, resolution=_RESOLUTION)
    return [{"lag": int(lag)} | estimate(*column) for lag, column in zip(LAGS, limits.T, strict=True)]


def lag_effects(values: np.ndarray, dependence: Dependence) -> dict[str, Estimate]:
    """values: [segments, lags]. Neither the source nor any straight gradient along the text moves an effect."""
    weights = {}
    for suffix, near in _NEAR.items():
        weights[f"contiguity{suffix}"] = _either_way(near) - _either_way(_FAR)
        weights[f"asymmetry{suffix}"] = _forward(near) - _forward(_FAR) * np.mean(near) / np.mean(_FAR)
    limits = mean_limits(values @ np.stack(list(weights.values()), 1), dependence, resolution=_RESOLUTION)
    return {name: estimate(*column) for name, column in zip(weights, limits.T, strict=True)}


def _either_way(distances: tuple[int, ...]) -> np.ndarray:
    return np.isin(np.abs(LAGS), distances) / (2 * len(distances))


def _forward(distances: tuple[int, ...]) -> np.ndarray:
    return 2 * np.sign(LAGS) * _either_way(distances)
