"""Opens run folders, and scores trials."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from reinstate._errors import InputError
from reinstate._heads import parse_head
from reinstate._stats import mean_interval, pair_dependence, paired_difference, pairs_table, share_interval
from reinstate._store import RunFolder
from reinstate._text import Document


class Run:
    """A run folder, opened for reading.

    Attributes:
        path: The folder.
        manifest: The contents of manifest.json.
    """

    def __init__(self, path: str | Path) -> None:
        self._folder = RunFolder(path)
        self.path, self.manifest = self._folder.path, self._folder.manifest

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of summary.json."""
        return self._present(self._folder.json("summary"), "summary.json")

    def table(self, name: str) -> pd.DataFrame:
        """A Parquet file by its name: "trials", "heads", "interventions", "sweep", and so on."""
        return self._present(self._folder.table(name), f"{name}.parquet")

    def document(self, name: str | None = None) -> Document:
        """A document as the model read it; by default the test document."""
        tests = [each for each, entry in self.manifest["documents"].items() if entry["role"] == "test"]
        name = name or self._present(next(iter(tests), None), "test document")
        return Document.from_text(self._present(self._folder.text(f"documents/{name}"), f"document {name!r}"), name)

    def direction(self, head: str, phase: str = "retrieval") -> np.ndarray:
        """[head_dim]: a head's unit direction in the phase "retrieval" or "encoding"."""
        directions = self._present(self._folder.directions(), "directions.safetensors")
        if phase not in directions:
            raise InputError(f"There is no phase {phase!r}. Choose 'retrieval' or 'encoding'.")
        return directions[phase][parse_head(head, directions[phase].shape[:2])]

    def representations(self, document: str) -> dict[str, np.ndarray]:
        """The arrays of one localisation document."""
        return self._folder.representations(document)

    def _present(self, found: Any, what: str) -> Any:
        if found is None:
            raise InputError(f"{self.path} has no {what}. Check the name, or run the step that writes it.")
        return found


def score(trials: pd.DataFrame, baseline: pd.DataFrame | None = None) -> pd.DataFrame:
    """Accuracy and mean margin of `Memory.judge`'s trials: a row each, with `value`, `low` and `high`.

    The 95% intervals allow for shared segments. With a `baseline` on the same pairs, both are paired differences.
    """
    pairs = pairs_table(trials)
    dependence = pair_dependence(pairs)
    if baseline is None:
        found = {
            "accuracy": share_interval(pairs["accuracy"], dependence),
            "margin": mean_interval(pairs["margin"], dependence),
        }
    else:
        before, identity = pairs_table(baseline), ["position_earlier", "position_later"]
        if not before[identity].equals(pairs[identity]):
            raise InputError("The baseline holds other pairs than the trials. Judge the same pairs in both.")
        found = {
            name: paired_difference(pairs[name], before[name], dependence, shares=name == "accuracy")
            for name in ("accuracy", "margin")
        }
    return pd.DataFrame(found).T[["value", "low", "high"]]
