"""Kendall's τ-b of many heads at once, as observed, permuted and resampled.

τ-b is the cosine between two vectors that hold the sign of every difference between two segments. So τ of every head
under every permutation is one matrix product, whose entries are whole numbers and hence exact.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.stats import rankdata

_BLOCK = 4096  # segment pairs in one product: bounds memory, and keeps fp32 sums exact


def kendall_tau(values: np.ndarray, position: np.ndarray) -> np.ndarray:
    """τ-b of values [heads, segments] with position [segments] -> [heads]. A constant head gives 0."""
    order = np.argsort(position, kind="stable")
    ranks, position = _ranks(values[:, order]), position[order]
    concordance = np.zeros(len(values))
    for rank, first_later in zip(ranks, np.searchsorted(position, position, side="right"), strict=True):
        later = ranks[first_later:]
        concordance += ((later > rank).view(np.int8) - (later < rank).view(np.int8)).sum(axis=0, dtype=np.int32)
    return _cosine(concordance, _untied(ranks), _untied(_ranks(position[None])))


def permuted_tau(values: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """τ-b of values [heads, segments] with each of orders [orders, segments] -> [heads, orders]."""
    value_ranks, order_ranks = _ranks(values), _ranks(orders)
    concordance = np.zeros((len(values), len(orders)))
    for value_signs, order_signs in zip(_pairwise(_sign, value_ranks), _pairwise(_sign, order_ranks), strict=True):
        concordance += value_signs.T @ order_signs
    return _cosine(concordance, _untied(value_ranks)[:, None], _untied(order_ranks))


def resampled_tau(values: np.ndarray, position: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """τ-b of values [heads, segments] with each drawn counts [resamples, segments] times -> [heads, resamples]."""
    ranks = _ranks(np.vstack([values, position]))  # position rides along as the last row
    repeats = np.ascontiguousarray(counts.T, dtype=np.float32)  # [segments, resamples]
    has_ties = _untied(ranks) < len(position) * (len(position) - 1) // 2
    concordance, untied = np.zeros((2, len(values) + 1, len(counts)))
    for signs, weights in zip(_pairwise(_sign, ranks), _pairwise(np.multiply, repeats), strict=True):
        concordance += (signs * signs[:, -1:]).T @ weights
        untied[has_ties] += np.abs(signs[:, has_ties]).T @ weights
        untied[~has_ties] += weights.sum(axis=0)
    return _cosine(concordance[:-1], untied[:-1], untied[-1])


def _ranks(rows: np.ndarray) -> np.ndarray:
    """How many of its row's values each value exceeds: [rows, segments] -> fp32 [segments, rows]."""
    if not np.isfinite(rows).all():
        raise ValueError("Kendall's τ needs finite values.")
    return np.ascontiguousarray(rankdata(rows, method="min", axis=1).T - 1, dtype=np.float32)


def _untied(ranks: np.ndarray) -> np.ndarray:
    """The number of segment pairs whose values differ: [rows]."""
    return ranks.sum(axis=0, dtype=np.float64)


def _pairwise(combine: Callable[..., object], columns: np.ndarray) -> Iterator[np.ndarray]:
    """combine(later, earlier) for every two segments of [segments, rows], in blocks [pairs, rows] of one buffer."""
    segments = len(columns)
    block, filled = np.empty((max(_BLOCK, segments), columns.shape[1]), np.float32), 0
    for index in range(segments - 1):
        later = columns[index + 1 :]
        if filled + len(later) > len(block):
            yield block[:filled]
            filled = 0
        combine(later, columns[index], out=block[filled : filled + len(later)])
        filled += len(later)
    yield block[:filled]


def _sign(later: np.ndarray, earlier: np.ndarray, out: np.ndarray) -> None:
    np.subtract((later > earlier).view(np.int8), (later < earlier).view(np.int8), out=out)


def _cosine(product: np.ndarray, squared_a: np.ndarray, squared_b: np.ndarray) -> np.ndarray:
    # Counts are whole, so the floor of 1 only turns 0 / 0 into 0.
    return product / np.sqrt(np.maximum(squared_a * squared_b, 1))
