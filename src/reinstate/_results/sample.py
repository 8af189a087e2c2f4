"""Rows of a table together with their dependence, so that every subset gets the right interval."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from reinstate._stats import Dependence, Estimate, pair_dependence, pairs_table, share_interval, slope_test

Section = dict[str, Any]  # a JSON-ready part of the summary


@dataclass(frozen=True)
class Sample:
    rows: pd.DataFrame
    dependence: Dependence

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, column: str) -> np.ndarray:
        return self.rows[column].to_numpy()

    def where(self, mask: np.ndarray) -> "Sample":
        return Sample(self.rows[mask], self.dependence.subset(mask))

    def assign(self, **columns: np.ndarray) -> "Sample":
        return Sample(self.rows.assign(**columns), self.dependence)

    def share(self, column: str) -> Estimate:
        return share_interval(self[column], self.dependence)

    def trend(self, column: str) -> Estimate | None:
        """The change in a score with each doubling of distance."""
        return slope_test(self[column], np.log2(np.maximum(self["distance_words"].astype(float), 1)), self.dependence)

    def by_distance(self) -> Iterator[tuple[Section, "Sample"]]:
        """Each distance bin that holds a row, nearest first, with its description."""
        edges = self.rows[["bin_low", "bin_high"]].to_numpy(dtype=np.float64, na_value=np.inf)
        for low, high in np.unique(edges, axis=0):
            part = self.where((edges == (low, high)).all(axis=1))
            yield bin_limits(low, high) | {"median_distance": float(np.median(part["distance_words"]))}, part


def bin_limits(low: float, high: float) -> Section:
    return {key: int(edge) if np.isfinite(edge) else None for key, edge in (("bin_low", low), ("bin_high", high))}


def pairs_by_condition(trials: pd.DataFrame | None) -> dict[str, Sample]:
    if trials is None or trials.empty:
        return {}
    conditions = pairs_table(trials).groupby("condition", observed=True)
    return {str(condition): Sample(pairs, pair_dependence(pairs)) for condition, pairs in conditions}
