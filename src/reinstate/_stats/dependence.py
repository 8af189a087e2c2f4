"""Which items of a task depend on each other, because their segments overlap or they share a group."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from reinstate._seeds import stream

_PROBES = 64


class Dependence:
    """A graph over items. `links` [items, items] is 1 where two may be correlated, the diagonal included."""

    def __init__(self, links: sparse.sparray) -> None:
        self.links = sparse.csr_array(links).astype(bool).astype(np.float64)
        self._subsets: dict[bytes, Dependence] = {}

    @classmethod
    def of_segments(
        cls, starts: ArrayLike, lengths: ArrayLike, document: ArrayLike | None = None, groups: Sequence[ArrayLike] = ()
    ) -> "Dependence":
        """Link items whose segments overlap in one document, or that share a label in one of `groups`.

        `starts` is [items] or [items, segments]; `lengths` is a number, [items] or shaped as `starts`; `document` and
        each of `groups` (participants, say) are [items].
        """
        start = np.asarray(starts, dtype=np.int64)
        start = start[:, None] if start.ndim == 1 else start
        length = np.asarray(lengths, dtype=np.int64)
        end = start + np.maximum(length[:, None] if length.ndim == 1 else length, 1)
        if document is not None:  # lay the documents end to end
            offset = _codes(document)[:, None] * (end.max(initial=0) + 1)
            start, end = start + offset, end + offset
        # Two segments overlap exactly when both cover a point at which some segment starts.
        points = np.unique(start)
        first, last = np.searchsorted(points, start).ravel(), np.searchsorted(points, end).ravel()
        counts = last - first
        items = np.repeat(np.arange(start.size) // start.shape[1], counts)
        covered = np.arange(counts.sum()) + np.repeat(first - (counts.cumsum() - counts), counts)
        links = _sharing(items, covered, len(start))
        for labels in groups:
            links = links + _sharing(np.arange(len(start)), _codes(labels), len(start))
        return cls(links)

    @classmethod
    def of_passages(cls, starts: Iterable[ArrayLike], stops: Iterable[ArrayLike], group: ArrayLike) -> "Dependence":
        """As `of_segments` in one document, for items with any number of passages. A null `group` links nothing."""
        spans = [np.array(pair, dtype=np.int64) for pair in zip(starts, stops, strict=True)]  # each [2, passages]
        alone = -1 - np.arange(len(spans))  # a place and a label that no other item has
        padded = np.tile(alone[:, None, None], (1, 2, max(1, *(each.shape[1] for each in spans))))
        for row, each in zip(padded, spans, strict=True):
            row[:, : each.shape[1]] = each
        labels = pd.factorize(np.asarray(group))[0]
        return cls.of_segments(padded[:, 0], padded[:, 1] - padded[:, 0], groups=[np.where(labels < 0, alone, labels)])

    def __len__(self) -> int:
        return self.links.shape[0]

    def subset(self, rows: ArrayLike) -> "Dependence":
        """The graph over some items, given as a mask or as row numbers. It is kept, as many edits share their bins."""
        chosen = np.arange(len(self))[np.asarray(rows)]
        if np.array_equal(chosen, np.arange(len(self))):
            return self
        key = chosen.tobytes()
        if key not in self._subsets:
            self._subsets[key] = Dependence(self.links[chosen][:, chosen])
        return self._subsets[key]

    def design_effect(self, residuals: np.ndarray) -> np.ndarray:
        """How many times dependence multiplies the variance of each column's mean: [items, columns] -> [columns].

        This is the dyadic-robust variance (Aronow, Samii and Assenova) over the usual one, and never below 1.
        """
        items = len(self)
        unlinked = 1 - self.links.nnz / items**2  # centring removes the rest of the variance
        if unlinked == 0:
            return np.ones(residuals.shape[1])
        linked = np.einsum("ic,ic->c", residuals, self.links @ residuals) / unlinked
        alone = np.einsum("ic,ic->c", residuals, residuals) / (1 - 1 / items)
        return np.clip(linked / np.where(alone > 0, alone, 1), 1, items)

    @cached_property
    def freedom(self) -> float:
        """Satterthwaite's degrees of freedom of that variance, were linked items equally correlated.

        With L the centred links it is tr(L²)² / tr(L⁴): about the number of separate segments or groups.
        """
        items = len(self)
        if self.links.nnz == items:
            return max(items - 1, 1)
        if items <= 4 * _PROBES:
            probes = np.eye(items)
        else:  # Hutchinson's estimate of the traces
            probes = stream(0, "trace probes").choice([-1.0, 1.0], (items, _PROBES)) / np.sqrt(_PROBES)
        once = _centred(self.links @ _centred(probes))
        twice = _centred(self.links @ once)
        return float(np.clip((once**2).sum() ** 2 / max((twice**2).sum(), 1e-9), 1, items - 1))


def _centred(columns: np.ndarray) -> np.ndarray:
    return columns - columns.mean(axis=0)


def _codes(labels: ArrayLike) -> np.ndarray:
    return pd.factorize(np.asarray(labels), use_na_sentinel=False)[0].astype(np.int64)


def _sharing(items: np.ndarray, things: np.ndarray, count: int) -> sparse.sparray:
    holds = sparse.csr_array((np.ones(len(items)), (items, things)), shape=(count, things.max(initial=0) + 1))
    return holds @ holds.T
